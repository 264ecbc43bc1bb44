"""Experiments from presets, files and `--set`. What a file leaves out comes from the nearest preset."""

import contextlib
import functools
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rllib_envs import registry
from rllib_envs.experiments.experiment import DATA_ARGUMENTS, Experiment, Overrides, Source
from rllib_envs.validation import InputError, read_toml, unknown

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}

_TUNED = ("steps", "training", "env_runners", "model", "evaluation")


def load_experiment(source: Source, overrides: Overrides | None = None) -> Experiment:
    fields, path = _fields_of(source)
    overrides = dict(overrides or {})
    choosing = ("env", "env_config", "algorithm", "curriculum")  # which preset is nearest
    first = {key: value for key, value in overrides.items() if key.partition(".")[0].lower() in choosing}
    with contextlib.chdir(path.parent if path else "."):  # paths in a file are relative to it
        written = _with_absolute_paths(Experiment.parse(fields, str(path or source)))
    experiment = written.overridden(first)
    own = written.model_dump(include={*_TUNED}, exclude_unset=True)
    if experiment.algorithm != written.algorithm:  # the file's settings were for another
        own = {name: own[name] for name in own.keys() & {"model"}}
    return with_tuned_settings(experiment, own).overridden(overrides)


def with_tuned_settings(experiment: Experiment, own: dict[str, Any]) -> Experiment:
    tuned = _tuned_settings(experiment)
    merged = tuned | {
        name: tuned.get(name, {}) | value if isinstance(value, dict) else value for name, value in own.items()
    }
    return Experiment.parse(dict(experiment) | {name: {} for name in _TUNED[1:]} | merged, "experiment")


def _tuned_settings(experiment: Experiment) -> dict[str, Any]:
    defaults = read_toml(Path(__file__).with_name("defaults.toml"))
    if not experiment.clones and not experiment.is_foreign and not experiment.entry.game:
        return {}  # nothing trains on it
    tuned_for = experiment.algorithm if experiment.clones else "PPO"
    presets = [p for p in _presets_for(experiment.env).values() if p.algorithm == tuned_for]
    if len(presets) > 1:  # the one whose action has the most similar number of parts
        parts = _action_parts(experiment)
        presets.sort(key=lambda preset: abs(_action_parts(preset) - parts))
    tuned = presets[0].model_dump(include={*_TUNED}, exclude_unset=True) if presets else defaults["PPO"]
    if experiment.uses_server:
        tuned["env_runners"] = {"num_envs_per_env_runner": 1}
    if experiment.algorithm != tuned_for:
        return dict({"model": tuned["model"]} | defaults[experiment.algorithm])
    return dict(tuned)


def _action_parts(experiment: Experiment) -> int:
    return len(experiment.entry.make_game(experiment.env_config, 1).choices)


@functools.cache
def _presets_for(env: str) -> dict[str, Experiment]:
    """Without those that build on another."""
    tables = {name: read_toml(path) for name, path in PRESETS.items()}
    plain = {name: table for name, table in tables.items() if not table.keys() & {"curriculum", "league"}}
    return {name: Experiment.parse(table, name) for name, table in plain.items() if table["env"] == env}


def _fields_of(source: Source) -> tuple[dict[str, Any], Path | None]:
    name = str(source)
    if entry := registry.find_entry(name):
        name = next(reversed(_presets_for(entry.id)), "")
        if not name:
            return {"env": entry.id}, None
    if name.lower() in PRESETS:
        return read_toml(PRESETS[name.lower()]), None
    path = Path(source).expanduser()
    if path.suffix.lower() == ".toml" or path.is_file():
        return read_toml(path), path
    if registry.is_foreign(name):
        return {"env": name}, None
    raise unknown("preset", name, [*PRESETS, *registry.ENV_IDS])


def _with_absolute_paths(experiment: Experiment) -> Experiment:
    def placed(value: Any, is_path: bool = False) -> Any:
        is_path = isinstance(value, str) and (is_path or value.lower().endswith(".toml"))
        return os.path.abspath(os.path.expanduser(value)) if is_path else value

    def argument(key: str, value: Any) -> Any:
        name = key.lower().removeprefix("env_config.")
        return value if experiment.is_foreign else placed(value, name in DATA_ARGUMENTS)

    fields = experiment.model_dump(exclude_unset=True)
    fields["env_config"] = {key: argument(key, value) for key, value in experiment.env_config.items()}
    fields.setdefault("search", {})["space"] = {
        key: {kind: [argument(key, value) for value in values] for kind, values in dimension.items()}
        for key, dimension in experiment.search.space.items()
    }
    if experiment.curriculum:
        fields["curriculum"]["tasks"] = [placed(task) for task in experiment.curriculum.tasks]
    if experiment.mlflow and "://" not in experiment.mlflow and experiment.mlflow != "databricks":
        fields["mlflow"] = f"sqlite:///{placed(experiment.mlflow, True)}"
    if experiment.live().is_foreign or experiment.clones:
        fields.setdefault("module_folder", Path.cwd())
    return Experiment.parse(fields, "experiment")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """From `key=value` pairs. A value is TOML, or else a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        if not equals or not key:
            raise InputError(
                f"--set takes KEY=VALUE, such as env_config.task=adversarial, not {assignment!r}"
            )
        try:
            value = tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")
            overrides[key] = value["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides
