"""Any env that an experiment names: built and checked, and for one agent, in the form that a module takes."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rllib_envs.adapters.space_maps import ActionMap, Layout, SpaceMap, mask_in
from rllib_envs.core.compiled import Array
from rllib_envs.core.lifecycle import is_past_limit
from rllib_envs.core.outcomes import check_outcome
from rllib_envs.core.policy import Batch, Memoryless
from rllib_envs.core.task import RETURN
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.imports import cause_of, import_named

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def own_env(config: Mapping[str, Any]) -> Any:
    """An `OwnEnv` or, for several agents, an `OwnAgents`.

    `config` has the env's `name`, the `folder` of its module, its `arguments`, and perhaps `wrappers`,
    `max_episode_steps`, and `paths`, which lists the arguments that are files.
    """
    name = config["name"]
    try:
        env = _build(name, config)
    except (gym.error.Error, TypeError) as error:
        raise InputError(f"cannot make {name}: {error}") from None
    if hasattr(getattr(env, "unwrapped", env), "possible_agents"):
        from rllib_envs.adapters.user_agents import OwnAgents  # which needs Ray

        if config.get("wrappers"):
            raise InputError(f"wrappers are for a single agent, and {name} has several")
        return OwnAgents(env, config)
    if not isinstance(env, gym.Env):
        raise InputError(f"{name} gave a {type(env).__name__}: not a Gymnasium, PettingZoo or RLlib env")
    return OwnEnv(env, config)


def _build(name: str, config: Mapping[str, Any]) -> Any:
    (module, _, short_name), folder, arguments = name.rpartition(":"), config["folder"], config["arguments"]
    for key in config.get("paths", ()):
        if storage.is_uri(arguments.get(key)):
            arguments = {**arguments, key: str(storage.local(arguments[key], once=True))}
    if not module or not short_name.isidentifier():
        if module:
            import_named(module, folder)  # which registers the id
        return gym.make(short_name, **arguments)
    creator = import_named(name, folder)
    if list(inspect.signature(creator).parameters)[:1] not in (["config"], ["env_config"]):
        return creator(**arguments)
    from ray.rllib.env.env_context import EnvContext

    place = ("worker_index", "vector_index", "num_workers")
    return creator(EnvContext(dict(arguments), **{key: getattr(config, key, 0) or 0 for key in place}))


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


class OwnEnv(gym.Wrapper[Any, Any, Any, Any]):
    """A single agent's env with its own spaces, behind the experiment's wrappers."""

    def __init__(self, env: gym.Env[Any, Any], config: Mapping[str, Any]) -> None:
        self._paid = env = _Paid(env) if config.get("wrappers") else env
        for wrapper in config.get("wrappers", ()):
            env = _wrapped(env, wrapper, config["folder"])
        super().__init__(env)
        self._name, self._schema = config["name"], getattr(env.unwrapped, "outcome_schema", None)
        self._limit, self._steps = config.get("max_episode_steps"), 0
        method = "action_mask" if getattr(env.unwrapped, "mask_size", 0) else "action_masks"
        self._ask = env.get_wrapper_attr(method) if env.has_wrapper_attr(method) else None

    def spaces_of(self, agent: None) -> tuple[Any, Any]:
        return self.observation_space, self.action_space

    def mask_of(self, agent: None) -> Any:
        """From the observation, the `info` or the env's `action_masks()`, whichever has one."""
        mask = mask_in(*self._latest)
        return self._ask() if mask is None and callable(self._ask) else mask

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps, self._latest = 0, self.env.reset(**options)
        require_finite(self._latest[0], self._name, "an observation")
        return self._latest

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        require_finite(observation, self._name, "an observation")
        require_finite(reward, self._name, "a reward")
        self._steps, self._latest = self._steps + 1, (observation, info)
        truncated = truncated or (not terminated and is_past_limit(self._steps, self._limit))
        if self._schema and (terminated or (truncated and "outcome" in info)):  # a time limit gives none
            check_outcome(info.get("outcome", {}), self._schema)
        if isinstance(self._paid, _Paid) and (terminated or truncated):
            info = info | {"outcome": {RETURN: self._paid.total, **info.get("outcome", {})}}
        return observation, reward, terminated, truncated, info


class UserEnv(gym.Wrapper[Any, Any, Any, Any]):
    """What RLlib trains on. `config` is `own_env`'s, with each agent's `maps`, which version 0.1.0 lacked."""

    env: OwnEnv

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(own_env(config))
        maps = dict(config.get("maps", ()))
        self._map = maps.get(None) or SpaceMap(*self.env.spaces_of(None), Layout(flatten=True))
        self.observation_space, self.action_space = self._map.observation_space, self._map.action_space
        self._seen: Array | None = None

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._seen, (observation, info) = None, self.env.reset(**options)
        return self._observe(observation), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(self._map.actions.decode(action))
        return self._observe(observation), reward, terminated, truncated, info

    def _observe(self, observation: Any) -> Array:
        mask = self.env.mask_of(None) if self._map.needs_mask else None
        self._seen = self._map.stacked(self._seen, self._map.features(observation, mask))
        return self._seen


class RandomLegal(Memoryless):
    """Uniform over the actions that the mask allows. An episode seeds its env's action spaces."""

    def __init__(self, env: Any) -> None:
        spaces = {agent: env.spaces_of(agent)[1] for agent in getattr(env, "possible_agents", [None])}
        self._maps = {
            agent: None if isinstance(space, gym.spaces.Text) else ActionMap(space, Layout())
            for agent, space in spaces.items()
        }

    def act(self, batch: Batch) -> list[Any]:
        actions, log_probs = zip(*map(self.draw, batch.source, batch.agents), strict=True)
        batch.note(log_probs)
        return list(actions)

    def allows(self, env: Any, agent: Any, action: Any) -> bool:
        """Whether the action is sure to be legal now."""
        mask, space = env.mask_of(agent), env.spaces_of(agent)[1]
        is_one = isinstance(space, gym.spaces.Discrete) and np.shape(mask) == (space.n,)
        return mask is None or bool(is_one and mask[action - space.start])

    def draw(self, env: Any, agent: Any) -> tuple[Any, float]:
        """An action, and the log of its probability or density."""
        space, actions = env.spaces_of(agent)[1], self._maps[agent]
        if not actions or not actions.sizes:
            is_even = isinstance(space, gym.spaces.Box) and space.is_bounded()
            return space.sample(), -float(np.log(space.high - space.low).sum()) if is_even else math.nan
        mask = env.mask_of(agent)
        if mask is None or (not isinstance(mask, tuple) and np.size(mask) != sum(actions.sizes)):
            return space.sample(), -float(np.log(actions.sizes).sum())
        legal = [np.flatnonzero(flags) for flags in actions.by_part(mask)]
        chosen = np.reshape([space.np_random.choice(each) for each in legal], actions.space.shape)[()]
        return actions.decode(chosen), -float(np.log([*map(len, legal)]).sum())


def _random(env: Any) -> Any:
    return RandomLegal(env) if hasattr(env, "mask_of") else lambda env: env.action_space.sample()


BASELINES = {"random": _random}
