"""Trying a user's module once, so that its mistakes show before Ray starts."""

from typing import Any

import numpy as np

from rllib_envs.experiments.algorithms.honoured import spaces_to_learn
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import cause_of


def rehearse_own_module(experiment: Experiment, config: Any) -> None:
    if not experiment.module:
        return
    needed = config.learner_class.rl_module_required_apis()
    if lacking := [api.__name__ for api in needed if not issubclass(config.rl_module_spec.module_class, api)]:
        raise InputError(
            f"the module {experiment.module} lacks {lacking[0]}, which {experiment.algorithm} needs"
        )
    seen, acted = spaces_to_learn(experiment)
    try:
        with ray_output_to(None):  # RLlib warns about its own deprecated class
            specs = config.get_multi_rl_module_spec(spaces=dict.fromkeys(config.policies, (seen, acted)))
            module = specs[min(config.policies, key=len)].build()
        if module.is_stateful():
            raise InputError("experiments evaluate feed-forward policies only; use ppo_config")
        ModulePolicy(module, explore=True)(np.ones((2, *seen.shape)))
    except Exception as error:  # it is the user's code
        raise InputError(
            f"the module {experiment.module} cannot act in {experiment.env}: {cause_of(error)}"
        ) from None
