"""Any env that an experiment names: built, checked, and for one agent in the form that a module takes."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, Protocol, TypedDict

import gymnasium as gym
import numpy as np

from rllib_envs import registry
from rllib_envs.adapters.space_maps import ActionMap, Layout, SpaceMap, maps_from_data
from rllib_envs.adapters.wrappers import Observed, Spaces, Step, WrapperStack, WrapperState
from rllib_envs.core.compiled import Array
from rllib_envs.core.lifecycle import is_past_limit
from rllib_envs.core.outcomes import check_outcome, schema_declared_by
from rllib_envs.core.policy import Agent, Batch, Memoryless
from rllib_envs.core.task import RETURN
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.imports import import_named


class EnvSource(TypedDict):
    """How to build an env, as data. It is the `env_config` of `FlatEnv` and `FlatMultiAgentEnv`."""

    name: str
    folder: str | None  # where its module is looked for
    arguments: dict[str, Any]
    paths: NotRequired[list[str]]  # the arguments that are files
    max_episode_steps: NotRequired[int]
    wrappers: NotRequired[list[str]]
    maps: NotRequired[Sequence[tuple[Agent, Mapping[str, Any]]]]


class NumericEnv(Protocol):
    """What a policy may ask of the env that it plays in, whether that has one agent or several."""

    def spaces_of(self, agent: Any) -> Spaces: ...

    def mask_of(self, agent: Any) -> Any: ...


def checked_env(source: EnvSource) -> Any:
    """A `CheckedEnv` or, for several agents, a `CheckedMultiAgentEnv`. It has none of the wrappers."""
    name = source["name"]
    try:
        env = _build(name, source)
    except (gym.error.Error, TypeError) as error:
        raise InputError(f"cannot make {name}: {error}") from None
    if hasattr(getattr(env, "unwrapped", env), "possible_agents"):
        from rllib_envs.adapters.user_agents import CheckedMultiAgentEnv  # which needs Ray

        if source.get("wrappers"):
            raise InputError(f"wrappers are for a single agent, and {name} has several")
        return CheckedMultiAgentEnv(env, source)
    if not isinstance(env, gym.Env):
        raise InputError(f"{name} gave a {type(env).__name__}: not a Gymnasium, PettingZoo or RLlib env")
    return CheckedEnv(env, source)


def _build(name: str, source: EnvSource) -> Any:
    (module, _, short_name), folder, arguments = name.rpartition(":"), source["folder"], source["arguments"]
    if registry.find_spec(name):
        return registry.make(name, **arguments)
    for key in source.get("paths", ()):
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
    return creator(EnvContext(dict(arguments), **{key: getattr(source, key, 0) or 0 for key in place}))


class CheckedEnv(Observed):
    """A single agent's env with its own spaces, which refuses bad values and keeps to the time limit."""

    def __init__(self, env: gym.Env[Any, Any], source: EnvSource) -> None:
        super().__init__(env)
        self._name, self._schema = source["name"], schema_declared_by(env)
        self._limit, self._steps = source.get("max_episode_steps"), 0
        self.is_over = False

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps, (observation, info) = 0, super().reset(**options)
        require_finite(observation, self._name, "an observation")
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = super().step(action)
        require_finite(observation, self._name, "an observation")
        require_finite(reward, self._name, "a reward")
        self._steps += 1
        truncated = truncated or (not terminated and is_past_limit(self._steps, self._limit))
        if self._schema and (terminated or (truncated and "outcome" in info)):  # a time limit gives none
            check_outcome(info.get("outcome", {}), self._schema)
        self.is_over = bool(terminated or truncated)
        return observation, reward, terminated, truncated, info


class UserTextEnv(CheckedEnv):
    """What GRPO trains on, where no task declares the env."""

    def __init__(self, source: EnvSource) -> None:
        super().__init__(_build(source["name"], source), source)


class _Scored(gym.Wrapper[Any, Any, Any, Any]):
    """Sits under the wrappers and keeps the env's own return and outcome, so that no wrapper can change the score."""

    is_over = True
    holds = False  # while this is set, a reset leaves the episode running

    def reset(self, **options: Any) -> Any:
        if not self.holds:
            self._latest, self.is_over = super().reset(**options), False
            self._total, self._outcome = 0.0, dict[str, Any]()
        return self._latest

    def step(self, action: Any) -> Any:
        result = observation, reward, terminated, truncated, info = super().step(action)
        self._latest, self.is_over = (observation, info), bool(terminated or truncated)
        self._total += float(reward)
        self._outcome = dict(info.get("outcome", {}))
        return result

    def outcome(self) -> dict[str, Any]:
        return {RETURN: self._total, **self._outcome}


class FlatEnv(gym.Wrapper[Any, Any, Any, Any]):
    """What RLlib trains on: the env behind its wrappers and its space map. By default, spaces are flattened."""

    env: Observed

    def __init__(self, source: EnvSource) -> None:
        env, self._stack = checked_env(source), None
        if wrappers := source.get("wrappers"):
            self._scored = _Scored(env)
            env = self._stack = WrapperStack(self._scored, wrappers, source["folder"])
        super().__init__(env)
        stored = maps_from_data(source.get("maps", ())).get(None)
        observations, actions = self.env.spaces_of(None)
        self._map = stored or SpaceMap.of(observations, actions, Layout(flatten=True))
        self.observation_space, self.action_space = self._map.observation_space, self._map.action_space
        self._frames: Array | None = None

    def wrapper_state(self) -> WrapperState | None:
        return self._stack.state() if self._stack else None

    def set_wrapper_state(self, state: WrapperState, is_frozen: bool) -> None:
        if self._stack:
            self._stack.start_from(state, is_frozen)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._frames, (observation, info) = None, self.env.reset(**options)
        return self._observe(observation, False), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(self._map.actions.decode(action))
        if self._stack:
            scored = self._scored
            if (terminated or truncated) and self._stack.is_frozen and not scored.is_over:
                scored.holds = True  # an evaluation plays the env's whole episode
                observation, info = self._stack.reset_within_episode()
                scored.holds = terminated = truncated = False
            truncated = truncated or (scored.is_over and not terminated)
            if terminated or truncated:
                info = info | {"outcome": scored.outcome()}
        return self._observe(observation, terminated or truncated), reward, terminated, truncated, info

    def _observe(self, observation: Any, is_last: bool) -> Array:
        if self._stack:
            require_finite(observation, "the wrappers", "an observation")
        mask = self.env.mask_of(None) if self._map.needs_mask else None
        self._frames = self._map.stacked(self._frames, self._map.features(observation, mask, is_last))
        return self._frames


class RandomLegal(Memoryless):
    """Uniform over the actions that the mask allows. An episode seeds its env's action spaces."""

    def __init__(self) -> None:
        self._maps: dict[Agent, ActionMap] = {}

    def act(self, batch: Batch) -> list[Any]:
        actions, log_probs = zip(*map(self.draw, batch.source, batch.agents), strict=True)
        batch.note(log_probs)
        return list(actions)

    def allows(self, env: NumericEnv, agent: Agent, action: Any) -> bool:
        """Whether the action is sure to be legal now."""
        mask, space = env.mask_of(agent), env.spaces_of(agent)[1]
        if mask is None:
            return True
        if not isinstance(space, gym.spaces.Discrete) or np.shape(mask) != (space.n,):
            return False
        return bool(mask[action - space.start])

    def draw(self, env: NumericEnv, agent: Agent) -> tuple[Any, float]:
        """An action, and the log of its probability or density."""
        space = env.spaces_of(agent)[1]
        if isinstance(space, gym.spaces.Text):
            return space.sample(), math.nan
        if agent not in self._maps:
            self._maps[agent] = ActionMap.of(space, Layout())
        if not (actions := self._maps[agent]).sizes:
            if isinstance(space, gym.spaces.Box) and space.is_bounded():
                return space.sample(), -float(np.log(space.high - space.low).sum())
            return space.sample(), math.nan
        mask = env.mask_of(agent)
        if mask is None or (not isinstance(mask, tuple) and np.size(mask) != sum(actions.sizes)):
            return space.sample(), -float(np.log(actions.sizes).sum())
        legal = [np.flatnonzero(flags) for flags in actions.by_part(mask)]
        chosen = np.reshape([space.np_random.choice(each) for each in legal], actions.space.shape)[()]
        return actions.decode(chosen), -float(np.log([*map(len, legal)]).sum())


# A text env that wraps someone else's has no baseline but this.
BASELINES = {"random": lambda _: lambda env: env.action_space.sample()}
