"""Any single-agent Gymnasium env that an experiment names, in the flat form that RLlib's modules take."""

import inspect
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rllib_envs.core.outcomes import check_outcome
from rllib_envs.core.task import RETURN
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.imports import cause_of, import_named


def _build(name: str, folder: object, arguments: Mapping[str, Any]) -> Any:
    module, _, short_name = name.rpartition(":")
    if not module or not short_name.isidentifier():
        if module:
            import_named(module, folder)  # which registers the id
        return gym.make(short_name, **arguments)
    creator = import_named(name, folder)
    takes_config = list(inspect.signature(creator).parameters)[:1] in (["config"], ["env_config"])
    return creator(dict(arguments)) if takes_config else creator(**arguments)


class _Paid(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the env's own return, so that a wrapper that shapes rewards cannot raise the score."""

    def reset(self, **options: Any) -> Any:
        self.total = 0.0
        return super().reset(**options)

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self.total += float(result[1])
        return result


def _wrapped(env: gym.Env[Any, Any], name: str, folder: object) -> gym.Env[Any, Any]:
    wrapper = import_named(name, folder, "the wrapper")
    try:
        wrapped = wrapper(env)
    except Exception as error:  # it is the user's code
        raise InputError(f"the wrapper {name} failed, given the env alone: {cause_of(error)}") from None
    if not isinstance(wrapped, gym.Env):
        raise InputError(f"the wrapper {name} gave a {type(wrapped).__name__}, and not a gymnasium.Env")
    return wrapped


class UserEnv(gym.ObservationWrapper[Any, Any, Any]):
    """`config` has the env's `name`, the `folder` of its module, its `arguments`, and perhaps `wrappers`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        name = config["name"]
        try:
            env = _build(name, config["folder"], config["arguments"])
        except (gym.error.Error, TypeError) as error:
            raise InputError(f"cannot make {name}: {error}") from None
        if not isinstance(env, gym.Env) or hasattr(env, "possible_agents"):
            raise InputError(f"{name} is not a single-agent gymnasium.Env; train it from your own PPOConfig")
        self._paid = env = _Paid(env) if config.get("wrappers") else env
        for wrapper in config.get("wrappers", ()):
            env = _wrapped(env, wrapper, config["folder"])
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
        self.own_observation = observation
        return np.asarray(gym.spaces.flatten(self.env.observation_space, observation), np.float32)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        require_finite(reward, self._name, "a reward")
        if self._schema and (terminated or (truncated and "outcome" in info)):  # a time limit gives none
            check_outcome(info.get("outcome", {}), self._schema)
        if isinstance(self._paid, _Paid) and (terminated or truncated):
            info = info | {"outcome": {RETURN: self._paid.total, **info.get("outcome", {})}}
        return observation, reward, terminated, truncated, info


def _random_action(env: Any) -> Any:
    """An episode seeds its env's action space."""
    mask = env.unwrapped.action_mask() if getattr(env.unwrapped, "mask_size", 0) else None
    return env.action_space.sample() if mask is None else env.action_space.sample(mask)


BASELINES = {"random": lambda _: _random_action}
