"""A user's own Gymnasium env, named in an experiment, in the flat form that RLlib's modules take."""

import inspect
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rllib_envs.core.outcomes import check_outcome
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.imports import import_named


def _build(name: str, folder: object, arguments: Mapping[str, Any]) -> Any:
    module, _, short_name = name.rpartition(":")
    if not module or not short_name.isidentifier():
        if module:
            import_named(module, folder)  # which registers the id
        return gym.make(short_name, **arguments)
    creator = import_named(name, folder)
    takes_config = list(inspect.signature(creator).parameters)[:1] in (["config"], ["env_config"])
    return creator(dict(arguments)) if takes_config else creator(**arguments)


class UserEnv(gym.ObservationWrapper[Any, Any, Any]):
    """`config` has the env's `name`, the `folder` of its module, and its `arguments`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        name = config["name"]
        try:
            env = _build(name, config["folder"], config["arguments"])
        except (gym.error.Error, TypeError) as error:
            raise InputError(f"cannot make {name}: {error}") from None
        if not isinstance(env, gym.Env) or hasattr(env, "possible_agents"):
            raise InputError(f"{name} is not a single-agent gymnasium.Env; train it from your own PPOConfig")
        if not env.observation_space.is_np_flattenable:
            raise InputError(
                f"{name}'s observations, {env.observation_space}, are not a fixed set of numbers"
            )
        super().__init__(env)
        size = gym.spaces.flatdim(env.observation_space)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self._name, self._schema = name, getattr(env.unwrapped, "outcome_schema", None)

    def observation(self, observation: Any) -> Any:
        require_finite(observation, self._name, "an observation")
        self.last_observation = np.asarray(
            gym.spaces.flatten(self.env.observation_space, observation), np.float32
        )
        return self.last_observation

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        _, reward, terminated, truncated, info = result = super().step(action)
        require_finite(reward, self._name, "a reward")
        if self._schema and (terminated or (truncated and "outcome" in info)):  # a time limit gives none
            check_outcome(info.get("outcome", {}), self._schema)
        return result


# An episode seeds its env's action space.
BASELINES = {"random": lambda _: lambda env: env.action_space.sample()}
