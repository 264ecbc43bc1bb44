"""Experiments that train a language model."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from rllib_envs import registry
from rllib_envs.core.policy import Policy
from rllib_envs.experiments.algorithms.configs import (
    add_extras,
    add_metrics,
    apply_settings,
    metrics_callback,
)
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.evaluation.policies import resolve
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.spec.loading import tuned_settings
from rllib_envs.grpo import settings
from rllib_envs.grpo.adapter import trainable_config
from rllib_envs.grpo.loading import fetch
from rllib_envs.grpo.policy import valid_replies
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import add_to_path
from rllib_envs.utils.storage import as_given

RUNNER_SETTINGS = (
    *("num_env_runners", "num_envs_per_env_runner", "num_cpus_per_env_runner", "num_gpus_per_env_runner"),
    "custom_resources_per_env_runner",
)


def language_config(experiment: Experiment) -> Any:
    spec = experiment.spec
    if not spec.is_declared or not EnvSetup(experiment).is_text:
        ids = ", ".join(each.id for each in registry.specs().values() if each.is_text)
        raise InputError(
            f"{experiment.algorithm} trains on a text env, such as {ids}, and {spec.id} is not one"
        )
    for key in ("wrappers", "module"):
        if getattr(experiment, key):
            raise InputError(f"{key} has no effect on {experiment.algorithm}")
    config = experiment.algorithm_row.new_config()
    config.environment(registry.importing_id(spec.id), env_config=spec.frozen(experiment.env_config))
    config.language_model(**experiment.model).prompting(**experiment.prompt.model_dump())
    config.module_folder = as_given(experiment.module_folder)
    if "split" in spec.final_arguments:
        spec.parse(experiment.env_config | {"split": "validation"})  # refuses an empty one before Ray starts
        config.evaluation(evaluation_config={"env_config": {"split": "validation"}})
    callback = metrics_callback(spec)
    config.callbacks(functools.partial(callback, headline=spec.headline) if experiment.opponent else callback)
    apply_settings(add_metrics(config), experiment)
    config.model_settings()
    return add_extras(config, experiment)


def idle_settings(experiment: Experiment, config: Any) -> dict[str, str]:
    """Without those that it only inherits from a preset."""
    inherited = tuned_settings(experiment)
    idle = settings.idle_settings(config.model_settings(), config.training_settings())
    return {
        dotted: need
        for dotted, need in idle.items()
        for section, key in [dotted.split(".")]
        if getattr(experiment, section)[key] != inherited.get(section, {}).get(key)
    }


def rehearse(experiment: Experiment, config: Any) -> None:
    """Meets any mistake in the model's name, the grammar, the teacher or the opponent, before Ray starts."""
    setup, training = EnvSetup(experiment), config.training_settings()
    trainable_config(config.model_settings())
    seats = training.seats(setup.agents, setup.spec.roles)
    if training.warm_start:
        resolve(training.warm_start, setup, seats)
    if training.opponent:
        resolve(training.opponent, setup, [agent for agent in setup.agents if agent not in seats])
    if training.constrain or training.constrain_evaluation:
        with contextlib.closing(setup.make_env()) as env:
            env.reset(seed=0)
            valid_replies(env)


def with_fetched_model(experiment: Experiment) -> Experiment:
    """With the commit in place of a branch, so that the adapter always meets the weights that it was trained on."""
    if "name" not in experiment.model or {"model.name", "model.revision"} & experiment.search.space.keys():
        return experiment
    model = settings.Model.parse(experiment.model, "model")
    trainable_config(model)
    commit = fetch(model.name, model.revision)
    return experiment.overridden({"model.revision": commit}) if commit else experiment


def policy_in_training(name: str, config: Any, agents: Sequence[Any]) -> Policy:
    """A teacher or an opponent, for `GRPOConfig`."""
    add_to_path(getattr(config, "module_folder", None))
    if not (spec := registry.find_spec(config.env)):
        raise InputError(
            f"warm_start and opponent need the id of an installed task's env, and not {config.env}"
        )
    return resolve(name, EnvSetup(Experiment(env=spec.id, env_config=dict(config.env_config))), agents)
