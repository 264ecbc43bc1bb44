"""Checking that every node of a cluster can run its part of an experiment."""

import hashlib
import importlib.metadata
import re
import tempfile
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rllib_envs.core.task import USER_TASK
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import visible_files, writing

_SECONDS = 300


def _survey(paths: list[Path]) -> list[str | None]:
    """The installed version, then for each path a digest of its files' names and sizes."""

    def digest(path: Path) -> str:
        files = [path] if path.is_file() else list(visible_files(path))
        return hashlib.sha256(repr([(str(file), file.stat().st_size) for file in files]).encode()).hexdigest()

    return [importlib.metadata.version("rllib-envs"), *(digest(p) if p.exists() else None for p in paths)]


def _needed_paths(experiment: Experiment) -> dict[Path, str]:
    spec, arguments = experiment.spec, experiment.env_config
    paths = {Path(path): key for key in spec.load("arguments").path_fields() if (path := arguments.get(key))}
    modules = dict.fromkeys(experiment.wrappers, "wrapper's module")
    if spec.task == USER_TASK:
        modules[str(arguments.get("env_class") or experiment.env)] = "env's module"
    for name, kind in modules.items():
        if (source := Path(experiment.module_folder or "", f"{re.split('[.:]', name)[0]}.py")).is_file():
            paths[source] = kind
    return paths


def check_nodes(variants: list[Experiment], run: Path) -> None:
    if not ray.is_initialized():
        return
    here = ray.get_runtime_context().get_node_id()
    nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU") and n["NodeID"] != here]
    if not nodes:
        return
    needed = {path: kind for variant in variants for path, kind in _needed_paths(variant).items()}
    nearest = next(folder for folder in (run, *run.parents) if folder.is_dir())
    with writing(run), tempfile.NamedTemporaryFile(dir=nearest, prefix=".") as marker:
        paths = [Path(marker.name), *needed]
        version, *expected = _survey(paths)
        task = ray.remote(num_cpus=0, max_retries=0)(_survey)
        pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        pending = [task.options(scheduling_strategy=strategy).remote(paths) for strategy in pinned]
        surveys = [_answer(node, answer) for node, answer in zip(nodes, pending, strict=True)]
    wanted = [f"the run's folder {run}", *(f"the {kind} {path}" for path, kind in needed.items())]
    for node, (theirs, *digests) in zip(nodes, surveys, strict=True):
        if theirs != version:
            raise InputError(f"{_name(node)} has rllib-envs {theirs}, and this one {version}")
        for what, ours, seen in zip(wanted, expected, digests, strict=True):
            if seen != ours:
                problem = "cannot see" if seen is None else "sees other files in"
                raise InputError(f"{_name(node)} {problem} {what}; put it on storage that every node shares")


def _answer(node: dict[str, Any], pending: Any) -> list[str | None]:
    try:
        return list(ray.get(pending, timeout=_SECONDS))
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"{_name(node)} cannot run rllib-envs; is it installed there? {cause}") from None


def _name(node: dict[str, Any]) -> str:
    return f"node {node['NodeManagerAddress']} ({node['NodeID'][:8]})"
