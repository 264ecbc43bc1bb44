"""Trying a user's module, or a CNN, once, so that its mistakes show before Ray starts."""

from typing import Any

import numpy as np

from rllib_envs.experiments.algorithms.networks import has_cnn, maps_by_module
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.rllib.modules.mapped import LoadedPolicy
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import cause_of


def rehearse_own_module(experiment: Experiment, config: Any) -> None:
    setup = EnvSetup(experiment)
    if not (experiment.module or has_cnn(setup)):
        return
    needed = config.learner_class.rl_module_required_apis()
    if lacking := [api.__name__ for api in needed if not issubclass(config.rl_module_spec.module_class, api)]:
        raise InputError(
            f"the module {experiment.module} lacks {lacking[0]}, which {experiment.algorithm} needs"
        )
    spaces = {
        name: (each.observation_space, each.action_space) for name, each in maps_by_module(setup).items()
    }
    try:
        for name, (seen, _) in spaces.items():
            with ray_output_to(None):  # RLlib warns about its own deprecated class
                every = {policy: spaces.get(policy, spaces[name]) for policy in config.policies}
                module = config.get_multi_rl_module_spec(spaces=every)[name].build()
            if module.is_stateful() and not experiment.algorithm_row.has_memory:
                raise InputError(f"{experiment.algorithm} trains feed-forward modules only")
            LoadedPolicy(ModulePolicy(module, explore=True))(np.ones((2, *seen.shape)))
    except Exception as error:  # it is the user's code
        raise InputError(
            f"the module {experiment.module or 'with a CNN'} cannot act in {experiment.env}: {cause_of(error)}"
        ) from None
