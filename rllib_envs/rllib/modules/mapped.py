"""A trained policy on the env's own observations and actions."""

import dataclasses
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import gymnasium as gym
import numpy as np
import tree
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_envs.adapters.space_maps import MAPS, MASK, SpaceMap, mask_in
from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch, MultiAgentPolicy, Policy
from rllib_envs.rllib.compat.private import has_connectors
from rllib_envs.rllib.fast.fallback import EpisodeStub
from rllib_envs.rllib.modules.acting import ModulePolicy
from rllib_envs.rllib.modules.states import Memory
from rllib_envs.text.errors import brief
from rllib_envs.utils.errors import InputError


class Mapped:
    """Plays a module's policy behind the map that it was trained behind."""

    def __init__(self, policy: Any, space_map: SpaceMap) -> None:
        self.policy, self.map, self._frames = policy, space_map, Memory()

    def reset(self, slots: Array) -> None:
        self._frames.forget(slots)
        self.policy.reset(slots)

    def act(self, batch: Batch) -> list[Any]:
        masks: list[Any] = [None] * len(batch)
        if self.map.needs_mask:
            masks = [env.mask_of(agent) for env, agent in zip(batch.source, batch.agents, strict=True)]
        return self.play(batch, masks)

    def play(self, batch: Batch, masks: list[Any]) -> list[Any]:
        seen = list(map(self.map.features, batch.observations, masks))
        if self.map.frames > 1:
            seen = list(map(self.map.stacked, self._frames.recall(batch.slots, batch.agents), seen))
            self._frames.keep(batch.slots, batch.agents, seen)
        actions = self.policy.act(dataclasses.replace(batch, observations=np.stack(seen)))
        return list(map(self.map.actions.decode, actions))


class LoadedPolicy:
    """What `load_policy` returns. Call it with an observation, or a batch of them, to get actions."""

    env: str | None = None  # the env that it was trained in, where that has a name, and its arguments
    env_config: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, policy: Any, space_map: SpaceMap | None = None) -> None:
        self._policy, self._mapped = policy, Mapped(policy, space_map) if space_map else None
        self.observation_space = policy.observation_space
        self.action_space = space_map.actions.own if space_map else policy.action_space
        self._rows = 0

    def reset(self, slots: Any = None) -> None:
        """Call this as an episode begins, if the policy has memory. `slots` picks rows of a batch."""
        (self._mapped or self._policy).reset(np.arange(self._rows) if slots is None else np.asarray(slots))

    def act(self, batch: Batch) -> Any:
        return (self._mapped or self._policy).act(batch)

    def __call__(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """`info` is needed only for its `action_mask`, where the policy was trained on one that is not observed."""
        mapped, space = self._mapped, self.observation_space
        if mapped and (count := mapped.map.dimensions_of(observation)) is not None:
            mask = mask_in(observation, info)
            if mapped.map.needs_mask and mask is None:
                raise InputError(f"this policy was trained with a mask; pass info, with its {MASK}")
            rows = _rows(observation, count)
            masks = [None] * len(rows) if mask is None else _rows(mask, count)
            actions = mapped.play(self._batch(rows), masks)
        else:
            count = _dimensions(space, observation)
            given = np.reshape(observation, (-1, *space.shape)) if space.shape else _rows(observation, count)
            actions = self._policy.act(self._batch(given))
            actions = list(map(mapped.map.actions.decode, actions)) if mapped else actions
        if not count:
            return tree.map_structure(np.asarray, actions[0])
        if isinstance(actions, np.ndarray):
            return actions
        return tree.map_structure(lambda *parts: np.stack(parts), *actions)

    def with_value(self, observation: Any, info: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
        """What a call gives, and the return that the critic expects. That is None without a critic of states."""
        values: list[Array] = []
        self._policy.on_values = values.append
        try:
            action = self(observation, info)
        finally:
            self._policy.on_values = None
        return action, values[0].squeeze()[()] if values else None

    def _batch(self, observations: Any) -> Batch:
        size, self._rows = len(observations), max(self._rows, len(observations))
        return Batch(np.arange(size), np.full(size, None), observations, np.zeros(size), None)


def _rows(value: Any, count: tuple[int, ...]) -> list[Any]:
    if not count:
        return [value]
    if isinstance(value, Mapping):
        columns = (_rows(part, count) for part in value.values())
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(value, tuple) and not isinstance(value[0], str):
        return list(zip(*(_rows(part, count) for part in value), strict=True))
    return list(value)


def _dimensions(space: Any, observation: Any) -> tuple[int, ...]:
    """Empty for one observation, and a length for a batch."""
    try:
        while isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
            key: Any = next(iter(space.spaces)) if isinstance(space, gym.spaces.Dict) else 0
            space, observation = space[key], observation[key]
        shape = np.asarray(observation, np.float32).shape
    except (LookupError, TypeError, ValueError):
        raise InputError(f"this policy takes the env's observations, not {brief(observation)}") from None
    if space.shape not in (shape, shape[1:]):
        raise InputError(f"this policy takes observations of shape {space.shape}, not {shape}")
    return () if shape == space.shape else shape[:1]


def live_policy(algorithm: Any, agents: Sequence[str]) -> Policy | None:
    """An algorithm's current modules, greedy and each in its seat. None if they need connectors of their own."""
    config = algorithm.config
    if has_connectors(vars(config)):
        return None
    maps, policies, seats = dict(config.learner_config_dict.get(MAPS, ())), dict[str, Policy](), {}
    for agent in agents:
        name = (
            config.policy_mapping_fn(agent, EpisodeStub("0" * 32))
            if config.is_multi_agent
            else DEFAULT_MODULE_ID
        )
        if name not in policies:
            own = ModulePolicy(algorithm.get_module(name), explore=False)
            policies[name] = Mapped(own, maps[name]) if name in maps else own
        seats[agent] = policies[name]
    return MultiAgentPolicy(seats)
