"""Checking that every node of a cluster can run its part of an experiment."""

import contextlib
import hashlib
import importlib.metadata
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rllib_envs.experiments.runs.inputs import Inputs
from rllib_envs.rllib.compat.cluster import available_resources
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import writing

_SECONDS = 300


class TooFewResources(InputError):
    pass


def _resources_by_node() -> list[Mapping[str, float]]:
    return (
        [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if ray.is_initialized()
        else [available_resources()]
    )


def cpus_beside(gpus: float) -> int:
    """The most CPUs that one process can have together with this many GPUs."""
    return int(
        max((node.get("CPU", 0) for node in _resources_by_node() if node.get("GPU", 0) >= gpus), default=0)
    )


def require_room(bundles: Sequence[Mapping[str, float]]) -> None:
    """A bundle is what one of a trial's processes needs, so it has to fit in one node."""
    available, nodes = available_resources(), _resources_by_node()
    fix = "so Tune would wait forever; lower env_runners.num_env_runners or the [learners] settings"
    for resource in dict.fromkeys(name for bundle in bundles for name in bundle):
        if (amount := sum(bundle.get(resource, 0) for bundle in bundles)) > available.get(resource, 0):
            raise TooFewResources(
                f"each trial needs {amount:g} {resource}(s) and Ray has {available.get(resource, 0):g}, {fix}"
            )
    for bundle in bundles:
        if not any(all(node.get(name, 0) >= amount for name, amount in bundle.items()) for node in nodes):
            needs = " and ".join(f"{amount:g} {name}(s)" for name, amount in bundle.items())
            raise TooFewResources(f"one of a trial's processes needs {needs}, which no one node has, {fix}")


def _digests(groups: list[list[Path]]) -> list[str | None]:
    """For each group of files, one of their sizes."""
    return [
        hashlib.sha256(repr([file.stat().st_size for file in files]).encode()).hexdigest()
        if all(file.is_file() for file in files)
        else None
        for files in groups
    ]


def _survey(groups: list[list[Path]], uri: str | None) -> tuple[str, str | None, list[str | None]]:
    """The installed version, why this node cannot use the storage, and what it sees of the files."""
    problem = None
    try:
        if uri and (mirror := storage.mirror_of(storage.place_of(uri))):
            mirror.wait_until_reachable()
    except InputError as error:
        problem = str(error)
    return importlib.metadata.version("rllib-envs"), problem, _digests(groups)


def inputs_to_copy(inputs: Inputs, run: Path) -> Inputs:
    """Those that some node cannot see; or all, for a run in storage, which any machine may go on with."""
    mirror, nodes = storage.mirror_of(run), _other_nodes()
    if not nodes:
        return inputs if mirror else {}
    with contextlib.ExitStack() as stack:
        groups = []
        if not mirror:
            stack.enter_context(writing(run))
            nearest = next(folder for folder in (run, *run.parents) if folder.is_dir())
            marker = stack.enter_context(tempfile.NamedTemporaryFile(dir=nearest, prefix="."))
            groups = [[Path(marker.name)], *inputs.values()]
        task = ray.remote(num_cpus=0, max_retries=0)(_survey)
        pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
        pending = [
            task.options(scheduling_strategy=each).remote(groups, mirror and mirror.uri) for each in pinned
        ]
        surveys = [(node, _answer(node, answer)) for node, answer in zip(nodes, pending, strict=True)]
    version, expected, unseen = importlib.metadata.version("rllib-envs"), _digests(groups[1:]), set[Path]()
    for node, survey in surveys:
        if survey is None:
            continue
        theirs, problem, digests = survey
        if theirs != version:
            raise InputError(f"{_name(node)} has rllib-envs {theirs}, and this one {version}")
        if problem:
            raise InputError(f"{_name(node)} {problem}; every node needs the store's address and keys")
        if not mirror and digests[0] is None:
            raise InputError(
                f"{_name(node)} cannot see the run's folder {run}; "
                "give --out a URI such as s3://BUCKET/NAME, or a folder that every node shares"
            )
        unseen |= {
            path for path, ours, seen in zip(inputs, expected, digests[1:], strict=False) if seen != ours
        }
    return {path: files for path, files in inputs.items() if mirror or path in unseen}


def _other_nodes() -> list[dict[str, Any]]:
    if not ray.is_initialized():
        return []
    here = ray.get_runtime_context().get_node_id()
    return [
        node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here
    ]


def _answer(node: dict[str, Any], pending: Any) -> Any:
    try:
        return ray.get(pending, timeout=_SECONDS)
    except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
        return None  # Ray lists a lost node as alive for some seconds
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"{_name(node)} cannot run rllib-envs; is it installed there? {cause}") from None


def _name(node: dict[str, Any]) -> str:
    return f"node {node['NodeManagerAddress']} ({node['NodeID'][:8]})"
