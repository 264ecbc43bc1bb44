"""Experiments from presets, files and `--set`. What a file leaves out comes from the nearest preset."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rllib_envs import registry
from rllib_envs.core.settings import lower_keys
from rllib_envs.core.task import USER_TASK
from rllib_envs.experiments.algorithms.base import tuned_part
from rllib_envs.experiments.plan import algorithm_class
from rllib_envs.experiments.runs.store import is_run, open_run
from rllib_envs.experiments.spec.experiment import (
    BATCH_SIZES,
    MAYBE_FOLDERS,
    TUNED,
    Experiment,
    Overrides,
    Source,
)
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.files import read_toml

STOCK_EVALUATION_EPISODES = 100  # it evaluates with one env, at a few hundred steps a second


def load_experiment(source: Source, overrides: Overrides | None = None) -> Experiment:
    loaded = _load(source, dict(overrides or {}))
    names = loaded.search.algorithms
    for name in loaded.by_algorithm.keys() - {*names}:
        raise InputError(f"by_algorithm.{name} has no effect unless search.space.algorithm lists it")
    if not names:
        return loaded
    variants = {}
    for name in names:
        refuse_unknown(f"key of by_algorithm.{name}", table := loaded.by_algorithm.get(name, {}), TUNED)
        variants[name] = _load(
            source, {**(overrides or {}), "algorithm": name, **_dotted(table)}, is_variant=True
        )
    if len({algorithm_class(each).family for each in variants.values()}) > 1:
        raise InputError(
            f"{', '.join(names)} learn from different kinds of env, so one search cannot compare them"
        )
    if loaded.search.scheduler == "asha" and len({each.steps for each in variants.values()}) > 1:
        raise InputError("asha compares trials at shares of steps, so give every algorithm the same steps")
    tables = {name: each.model_dump(include={*TUNED}) for name, each in variants.items()}
    return variants[names[0]].model_copy(update={"by_algorithm": tables})


def env_experiment(source: Source, overrides: Overrides | None = None) -> Experiment:
    """The experiment whose env a preset, a file, an id or a run stands for."""
    return open_run(source).experiment.live() if is_run(source) else load_experiment(source, overrides)


def _load(source: Source, overrides: dict[str, Any], is_variant: bool = False) -> Experiment:
    fields, path = _fields_of(source)
    later = Experiment.model_fields.keys() - {"env", "env_config", "algorithm", "module_folder"}
    # These decide which preset is nearest.
    first = {key: value for key, value in overrides.items() if key.partition(".")[0].lower() not in later}
    with contextlib.chdir(path.parent if path else "."):  # paths in a file are relative to it
        written = _with_absolute_paths(Experiment.parse(fields, str(path or source)))
    experiment, given = written.overridden(first), tuned_part(written)
    algorithm, before = algorithm_class(experiment), algorithm_class(written)
    if algorithm.name != before.name and not (is_variant and path):  # the file's settings were for another
        given = {name: given[name] for name in given.keys() & {"model"} if algorithm.has_network_of(before)}
    if registry.find_spec(str(source)) and _kind_of(experiment) != _kind_of(written):
        given = {}  # the env's default preset is for another kind, so the nearest one gives the settings
    if not experiment.search.algorithms:  # choosing the defaults is slower
        sections = {name: given.get(name, {}) for name in ("training", "env_runners", "model")}
        algorithm.refuse_misspelt(experiment.model_copy(update=sections).overridden(overrides))
    loaded = with_default_arguments(with_defaults(experiment, given).overridden(overrides))
    # A preset's settings are suggestions, where a user's own are not.
    chosen = _dotted(given if path else {}) | _dotted(overrides)
    if (not loaded.fast or "fast" in loaded.search.space) and "evaluation.episodes" not in chosen:
        loaded = loaded.overridden(
            {"evaluation.episodes": min(loaded.evaluation.episodes, STOCK_EVALUATION_EPISODES)}
        )
    if loaded.names_code and not loaded.module_folder:  # a hook that came with `--set`
        loaded = loaded.overridden({"module_folder": Path.cwd()})
    if loaded.start_from:
        loaded = _with_starting_model(loaded, chosen)
    if path is None and loaded.description == written.description:
        loaded = _described(loaded, written.resolved() if written.env_config else written)
    return loaded


def _kind_of(experiment: Experiment) -> str | None:
    return (
        experiment.declared.parse(experiment.env_config).preset_kind() if experiment.declared.game else None
    )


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
        update={"description": f"{experiment.declared.summary or experiment.env}{changes}"}
    )


def _in_brief(argument: Any) -> Any:
    if isinstance(argument, list):
        return " and ".join(map(str, argument))
    return argument.get("name", "of its own") if isinstance(argument, dict) else argument


def with_default_arguments(experiment: Experiment, defaults: Mapping[str, Any] | None = None) -> Experiment:
    """By default, with those that its algorithm adds for its env."""
    defaults = algorithm_class(experiment).default_arguments(experiment) if defaults is None else defaults
    return (
        experiment.model_copy(update={"env_config": {**defaults, **lower_keys(experiment.env_config)}})
        if defaults
        else experiment
    )


def with_defaults(experiment: Experiment, given: dict[str, Any]) -> Experiment:
    """With its algorithm's `steps`, `training` and so on, under those that are `given`."""
    tuned = algorithm_class(experiment).defaults(experiment)
    if given.get("training", {}).keys() & BATCH_SIZES:
        tuned["training"] = {
            key: value for key, value in tuned.get("training", {}).items() if key not in BATCH_SIZES
        }
    merged = tuned | {
        name: tuned.get(name, {}) | value if isinstance(value, dict) else value
        for name, value in given.items()
    }
    return Experiment.parse(dict(experiment) | {name: {} for name in TUNED[1:]} | merged, "experiment")


def _fields_of(source: Source) -> tuple[dict[str, Any], Path | None]:
    name, presets = str(source), registry.presets()
    if (spec := registry.find_spec(name)) and not (name := spec.default_preset or ""):
        return {"env": spec.id}, None
    if name.lower() in presets:
        return read_toml(presets[name.lower()]), None
    path = Path(source).expanduser()
    if path.suffix.lower() == ".toml" or path.is_file():
        return read_toml(path), path
    if registry.is_user_env(name):
        return {"env": name}, None
    raise registry.unknown_name("preset", name, [*presets, *registry.specs()])


def is_experiment(source: Source) -> bool:
    """Whether this is a preset, a task's env or a TOML file, and so neither a run nor a dataset."""
    return (
        bool(registry.find_spec(source))
        or str(source) in registry.presets()
        or Path(source).suffix.lower() == ".toml"
    )


def _with_absolute_paths(experiment: Experiment) -> Experiment:
    def placed(value: Any, is_path: bool = False) -> Any:
        if isinstance(value, list):
            return [placed(part, is_path) for part in value]
        if isinstance(value, dict):
            return {key: placed(part) for key, part in value.items()}
        is_path = isinstance(value, str) and (is_path or value.lower().endswith(".toml"))
        return storage.absolute(value) if is_path else value

    def argument(key: str, value: Any) -> Any:
        if experiment.task.name == USER_TASK:  # whose other arguments may only look like a file's name
            return placed(value, True) if key.removeprefix("env_config.") in experiment.env_paths else value
        return placed(value, key.lower().removeprefix("env_config.") in experiment.path_arguments)

    fields = experiment.model_dump(exclude_unset=True)
    fields["env_config"] = {key: argument(key, value) for key, value in experiment.env_config.items()}
    fields.setdefault("search", {})["space"] = {
        key: {kind: [argument(key, value) for value in values] for kind, values in dimension.items()}
        for key, dimension in experiment.search.space.items()
    }
    fields |= {name: placed(table) for name, table in (experiment.model_extra or {}).items()}
    for section, key in MAYBE_FOLDERS:
        if isinstance(name := fields.get(section, {}).get(key), str):
            fields[section][key] = placed(name, os.path.isdir(os.path.expanduser(name)))
    if experiment.mlflow and "://" not in experiment.mlflow and experiment.mlflow != "databricks":
        fields["mlflow"] = f"sqlite:///{placed(experiment.mlflow, True)}"
    if experiment.names_code or experiment.declared.offline:  # a live env may come later
        fields.setdefault("module_folder", Path.cwd())
    return Experiment.parse(fields, "experiment")
