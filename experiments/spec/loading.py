"""Experiments from presets, files and `--set`. What a file leaves out comes from the nearest preset."""

import contextlib
import functools
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rllib_envs import registry
from rllib_envs.core.settings import lower_keys
from rllib_envs.experiments.runs.store import open_run
from rllib_envs.experiments.spec.experiment import BATCH_SIZES, DATA_ARGUMENTS, Experiment, Overrides, Source
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import read_toml

PRESETS = {path.stem: path for path in sorted(Path(registry.__file__).parent.glob("tasks/*/presets/*.toml"))}

STOCK_EVALUATION_EPISODES = 100  # it evaluates with one env, at a few hundred steps a second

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
    loaded = with_training_defaults(with_tuned_settings(experiment, own).overridden(overrides))
    # A preset's settings are suggestions, where a user's own are not.
    chosen = _dotted(own if path else {}) | _dotted(overrides)
    if (not loaded.fast or "fast" in loaded.search.space) and "evaluation.episodes" not in chosen:
        loaded = loaded.overridden(
            {"evaluation.episodes": min(loaded.evaluation.episodes, STOCK_EVALUATION_EPISODES)}
        )
    if loaded.start_from:
        loaded = _with_starting_model(loaded, chosen)
    if path is None and loaded.description == written.description:
        loaded = _described(loaded, written.resolved())
    return loaded


def _dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """To the depth of a section's keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = prefix + key.lower()
        flat |= (
            _dotted(value, f"{name}.") if isinstance(value, Mapping) and "." not in name else {name: value}
        )
    return flat


def _with_starting_model(experiment: Experiment, chosen: Mapping[str, Any]) -> Experiment:
    model = open_run(experiment.start_from or "").experiment.model
    for key, value in experiment.model.items():
        if f"model.{key}" in chosen and value != model.get(key):
            raise InputError(
                f"model.{key} is {value}, but the weights in start_from were trained with {model.get(key, 'the default')}"
            )
    return experiment.model_copy(update={"model": model})


def _described(experiment: Experiment, preset: Experiment) -> Experiment:
    """A preset's description is of its own task, so it goes once that is changed."""
    before, after = preset.env_config, experiment.env_config
    if experiment.env == preset.env and all(after.get(key) == value for key, value in before.items()):
        return experiment
    changes = "".join(
        f", with {key} {_in_brief(value)}" for key, value in after.items() if value != before.get(key)
    )
    return experiment.model_copy(
        update={"description": f"{experiment.entry.summary or experiment.env}{changes}"}
    )


def _in_brief(argument: Any) -> Any:
    return argument.get("name", "of its own") if isinstance(argument, dict) else argument


def with_training_defaults(experiment: Experiment) -> Experiment:
    if not experiment.entry.game:
        return experiment
    defaults = experiment.entry.parse(experiment.env_config).training_defaults()
    return experiment.model_copy(update={"env_config": defaults | lower_keys(experiment.env_config)})


def with_tuned_settings(experiment: Experiment, own: dict[str, Any]) -> Experiment:
    tuned = tuned_settings(experiment)
    if own.get("training", {}).keys() & BATCH_SIZES:
        tuned["training"] = {
            key: value for key, value in tuned.get("training", {}).items() if key not in BATCH_SIZES
        }
    merged = tuned | {
        name: tuned.get(name, {}) | value if isinstance(value, dict) else value for name, value in own.items()
    }
    return Experiment.parse(dict(experiment) | {name: {} for name in _TUNED[1:]} | merged, "experiment")


def tuned_settings(experiment: Experiment) -> dict[str, Any]:
    defaults = read_toml(Path(__file__).parents[1] / "algorithms/defaults.toml")
    if not experiment.is_offline and not experiment.is_foreign and not experiment.entry.game:
        return {}  # nothing trains on it
    tuned_for = experiment.algorithm if experiment.is_offline else "PPO"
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
    if (entry := registry.find_entry(name)) and not (name := entry.default_preset):
        return {"env": entry.id}, None
    if name.lower() in PRESETS:
        return read_toml(PRESETS[name.lower()]), None
    path = Path(source).expanduser()
    if path.suffix.lower() == ".toml" or path.is_file():
        return read_toml(path), path
    if registry.is_foreign(name):
        return {"env": name}, None
    raise registry.unknown_env("preset", name, [*PRESETS, *registry.ENV_IDS])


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
    if experiment.live().is_foreign or experiment.is_offline:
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
