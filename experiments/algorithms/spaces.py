"""Refusing an env whose spaces the algorithm cannot take. This needs no Ray."""

import gymnasium as gym

from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.errors import InputError


def refuse_spaces(experiment: Experiment) -> None:
    row = experiment.algorithm_row
    if row.is_text or experiment.spec.is_text or bool(experiment.spec.offline) != row.is_offline:
        return  # building the config says why not
    for space_map in EnvSetup(experiment).maps.values():
        actions, own = space_map.action_space, space_map.actions.own
        source = "the dataset" if row.is_offline else experiment.env
        if not isinstance(actions, row.action_spaces):
            kinds = " or ".join(kind.__name__ for kind in row.action_spaces)
            raise InputError(
                f"{experiment.algorithm} cannot take {source}'s actions, {own}; it takes {kinds}"
            )
        if row.needs_bounds and isinstance(actions, gym.spaces.Box) and not actions.is_bounded():
            raise InputError(f"{experiment.algorithm} cannot take {source}'s actions, {own}; it needs bounds")
        if row.flat_actions and experiment.actions == "factored" and space_map.actions.is_joint:
            raise InputError(f'{experiment.algorithm} cannot take actions = "factored"')
