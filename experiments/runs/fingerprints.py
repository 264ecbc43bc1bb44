"""What a run learns from, identified by content, so that it never goes on with something else."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rllib_envs.adapters.datasets import opening
from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.runs.checkpoints import weight_files
from rllib_envs.experiments.runs.store import Run, best_checkpoint
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import digest_of, files_in, read_toml
from rllib_envs.utils.storage import is_uri, local


def fingerprint_of(experiment: Experiment) -> str | None:
    """Of the data that its episodes are drawn from, if there is any."""
    if experiment.is_offline:
        return opening.fingerprint(experiment.dataset())
    return experiment.spec.make_game(experiment.env_config, 1).fingerprint() if experiment.spec.game else None


def other_inputs(experiment: Experiment) -> dict[str, str]:
    """A fingerprint of each other file that training reads and `run.json` only names."""
    inputs: dict[str, object] = {}
    if experiment.start_from:
        files = weight_files(best_checkpoint(experiment.start_from))
        inputs[f"the best checkpoint of {experiment.start_from}"] = list(map(digest_of, files.values()))
    if experiment.live_env:
        inputs[f"the data of {experiment.live_env}"] = fingerprint_of(experiment.live())
    for key in (key for key in experiment.env_paths if key in experiment.env_config):
        inputs[f"the data in env_config.{key}"] = _content(experiment.env_config[key])
    for key, name in _searched(experiment):
        try:
            if (path := local(name, once=True)).suffix.lower() == ".toml":
                inputs[name] = read_toml(path)
            elif key.removeprefix("env_config.") in experiment.env_paths:
                inputs[name] = _content(name)
            else:
                inputs[name] = fingerprint_of(experiment.overridden({key: name}))
        except InputError:  # its trials fail, and `resume` tries them once it is put right
            continue
    return {name: f"{derive_seed(content):016x}" for name, content in inputs.items()}


def _content(name: str) -> list[str]:
    if not (path := local(name, once=True)).exists():
        raise InputError(f"{name}, which env_paths names, does not exist")
    return list(map(digest_of, files_in(path)))


def searched_paths(experiment: Experiment) -> list[Path]:
    """The scenario files and data on this machine that a search chooses among."""
    return [
        Path(name)
        for key, name in _searched(experiment)
        if not is_uri(name)
        and (name.lower().endswith(".toml") or key.removeprefix("env_config.") in experiment.path_arguments)
    ]


def require_same_inputs(run: Run) -> None:
    now = other_inputs(run.experiment) if run.other_inputs else {}
    changed = ["the data"] * _data_has_changed(run)
    changed += [
        name for name, then in run.other_inputs.items() if now.get(run.stand_ins.get(name, name)) != then
    ]
    if changed:
        raise InputError(f"{changed[0]} has changed since {run.path} began; put it back, or start a new run")


def warn_if_test_split_is_known(run: Run) -> None:
    experiment = run.experiment
    if _data_has_changed(run):
        cause = "the data has changed since this run"
    elif (
        experiment.is_offline
        and experiment.dataset().episodes_per_group > 1
        and run.fingerprint in _older(experiment)
    ):
        cause = "this run divided its dataset by agent, and not by episode"
    else:
        return
    logging.getLogger("rllib_envs").warning(
        "rllib-envs: %s, so its test split may hold what it trained on.", cause
    )


def _data_has_changed(run: Run) -> bool:
    return run.fingerprint != fingerprint_of(run.experiment) and run.fingerprint not in _older(run.experiment)


def _older(experiment: Experiment) -> list[str]:
    """What version 0.1.0 would have stored. Those covered sizes and prices, and not all of the content."""
    if experiment.is_offline:
        return opening.older_fingerprints(experiment.dataset().path)
    game = experiment.spec.game and experiment.spec.make_game(experiment.env_config, 1)
    return game.older_fingerprints() if game else []


def _searched(experiment: Experiment) -> list[tuple[str, str]]:
    space = experiment.search.space
    return [(key, name) for key, dimension in space.items() for name in _paths_in(list(dimension.values()))]


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for part in value:
            yield from _paths_in(part)
    elif isinstance(value, str) and (
        Path(value).is_absolute() or (is_uri(value) and not value.startswith("http"))
    ):
        yield value
