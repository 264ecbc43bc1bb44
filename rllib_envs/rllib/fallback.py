"""The reasons why a config has to be sampled by the stock runner."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.utils import force_list

from rllib_envs.registry import find_entry
from rllib_envs.rllib.learner import ArrayLearner
from rllib_envs.rllib.private import changed_hook

_EPISODE_HOOKS = (
    "on_episode_created",
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
)
_ACTION_SPACES = (gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.Box)


@dataclasses.dataclass
class EpisodeStub:
    """All that a `policy_mapping_fn` can learn of an episode on the fast path."""

    id_: str
    custom_data: dict[str, Any] = dataclasses.field(default_factory=dict)


def config_obstacle(config: Any) -> str | None:
    """What can be told before anything is built."""
    if hook := changed_hook():
        return f"this Ray has changed {hook}"
    callbacks = [cls() for cls in force_list(config.callbacks_class)]
    for hook in _EPISODE_HOOKS:
        for callback in callbacks:
            method = getattr(getattr(callback, hook), "__func__", None)
            if method is not getattr(RLlibCallback, hook) and not getattr(
                method, "served_by_on_outcomes", False
            ):
                return f"{type(callback).__name__}.{hook} needs episodes"
        if force_list(getattr(config, f"callbacks_{hook}")):
            return f"the {hook} function needs episodes"
    for pipeline in ("env_to_module", "module_to_env", "learner"):
        if getattr(config, f"_{pipeline}_connector") or not getattr(
            config, f"add_default_connectors_to_{pipeline}_pipeline"
        ):
            return f"the custom {pipeline} connectors need episodes"
    if not config.in_evaluation and (obstacle := _learning_obstacle(config)):
        return obstacle
    if config.in_evaluation and config.custom_evaluation_function:
        return "the custom evaluation function needs episodes"
    entry = find_entry(config.env)
    if config.is_multi_agent and not (entry and entry.multi_agent and entry.game):
        return "this multi-agent env has no batched form"
    return None


def _learning_obstacle(config: Any) -> str | None:
    if getattr(config.algo_class, "training_step", PPO.training_step) is not PPO.training_step:
        return f"{config.algo_class.__name__} has a training_step of its own"
    if not issubclass(config.learner_class, ArrayLearner):
        return f"{config.learner_class.__name__} is not a subclass of ArrayLearner"
    if config.num_learners > 1 or config.num_aggregator_actors_per_learner:
        return "several learners, or aggregators, divide a batch by episode"
    return None


def built_obstacle(runner: Any) -> str | None:
    """What shows only once the runner has its env and modules."""
    if runner.module is None:
        return "the runner has no module"
    if runner.config.is_multi_agent and type(runner.module) is not MultiRLModule:
        return f"{type(runner.module).__name__} runs its modules together"
    for module in runner.module.values() if runner.config.is_multi_agent else [runner.module]:
        if module.is_stateful():
            return f"{type(module).__name__} is recurrent"
        space = module.observation_space
        if not isinstance(space, gym.spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            return "observations are not a Box of floats"
        if not isinstance(module.action_space, _ACTION_SPACES):
            return "actions are not Discrete, MultiDiscrete or a Box"
    if runner.config.is_multi_agent:
        try:
            for agent in runner.get_spaces()["__env_single__"][0]:
                runner.config.policy_mapping_fn(agent, EpisodeStub("0" * 32))
        except AttributeError:
            return "policy_mapping_fn reads more of an episode than id_ and custom_data"
    return None
