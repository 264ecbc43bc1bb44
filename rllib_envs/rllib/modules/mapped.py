"""A trained policy on the env's own observations and actions."""

import copy
import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import tree
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_envs.adapters.space_maps import MAPS, MASK, SpaceMap, maps_from_data, parts_of
from rllib_envs.adapters.wrappers import BehindWrappers, Env, Given, Wrappers
from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Agent, Batch, MultiAgentPolicy, Policy
from rllib_envs.rllib.compat.filters import pipelines_of
from rllib_envs.rllib.modules.connected import Network, network_of
from rllib_envs.rllib.modules.states import Memory
from rllib_envs.rllib.policy_mapping import EpisodeStub
from rllib_envs.text.errors import brief
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import NotFinite


class Mapped:
    """Plays a module's policy behind the map that it was trained behind."""

    def __init__(self, policy: Policy, space_map: SpaceMap) -> None:
        self._policy, self._map, self._frames = policy, space_map, Memory()

    def reset(self, slots: Array) -> None:
        self._frames.forget(slots)
        self._policy.reset(slots)

    def act(self, batch: Batch) -> list[Any]:
        masks: list[Any] = [None] * len(batch)
        if self._map.needs_mask:
            masks = [env.mask_of(agent) for env, agent in zip(batch.source, batch.agents, strict=True)]
            if any(mask is None for mask in masks):
                raise InputError(f"this policy was trained with a mask; pass info, with its {MASK}")
        features = list(map(self._map.features, batch.observations, masks))
        if self._map.frames > 1:
            features = list(map(self._map.stacked, self._frames.recall(batch.slots, batch.agents), features))
            self._frames.keep(batch.slots, batch.agents, features)
        actions = self._policy.act(
            dataclasses.replace(batch, observations=np.stack([*map(self._map.with_state, features)]))
        )
        return list(map(self._map.actions.decode, actions))


class LoadedPolicy:
    """What `load_policy` returns. Call it with an observation, or a batch of them, to get actions.

    It is the network with everything that stood between it and the env in training.
    """

    env: str | None = None  # the env that it was trained in, where that has a name, and its arguments
    env_config: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self,
        network: Network,
        space_map: SpaceMap | None = None,
        wrappers: Wrappers | None = None,
        played_in: Env | None = None,
    ) -> None:
        self.network, self.space_map, self.wrappers, self._played_in = network, space_map, wrappers, played_in
        self._policy: Policy = Mapped(network, space_map) if space_map else network
        self.observation_space = network.observation_space
        self.action_space = space_map.actions.env_space if space_map else network.action_space
        if wrappers:
            self._policy = BehindWrappers(self._policy, wrappers)
            self.observation_space, self.action_space = (
                wrappers.like.observation_space,
                wrappers.like.action_space,
            )
        self.reads_envs = bool(wrappers)
        self._returns: dict[int, float] = {}  # of each row's episode so far, as the caller has told them

    def reset(self, slots: Any = None) -> None:
        """Call this as an episode begins. `slots` picks rows of a batch."""
        slots = np.array(list(self._returns), np.int64) if slots is None else np.asarray(slots)
        self._returns = {row: total for row, total in self._returns.items() if row not in slots}
        self._policy.reset(slots)

    def act(self, batch: Batch) -> Any:
        return self._policy.act(batch)

    def __call__(self, observation: Any, info: Mapping[str, Any] | None = None, reward: Any = None) -> Any:
        """`info` is needed only for a mask that is not observed, and `reward` only if the policy reads the last one."""
        policy, space_map = self._policy, None if self.wrappers else self.space_map
        count = space_map.dimensions_of(observation) if space_map else None
        if is_flat := count is None:
            count = _dimensions(self.observation_space, observation)
            shape = self.observation_space.shape
            rows = np.reshape(observation, (-1, *shape)) if shape else _rows(observation, count)
        else:
            rows = _rows(observation, count)
        try:
            batch = self._batch(rows, _infos(info or {}, count), reward)
            if space_map and is_flat:  # it was given what the module sees
                actions = list(map(space_map.actions.decode, self.network.act(batch)))
            else:
                actions = policy.act(batch)
        except NotFinite as error:
            hint = "; if the policy reads the last reward, pass it as reward=" if reward is None else ""
            raise NotFinite(f"{error}{hint}") from None
        if not count:
            return tree.map_structure(np.asarray, actions[0])
        if isinstance(actions, np.ndarray):
            return actions
        return tree.map_structure(lambda *parts: np.stack(parts), *actions)

    def _batch(self, observations: Any, infos: list[Any], reward: Any) -> Batch:
        """A reward that was not given is NaN, so that whatever reads it fails, and does not play on a guess."""
        size = len(observations)
        for row, paid in enumerate(np.broadcast_to(np.nan if reward is None else reward, size).tolist()):
            self._returns[row] = self._returns[row] + paid if row in self._returns else 0.0
        sources = [Given(pair, self._played_in) for pair in zip(observations, infos, strict=True)]
        returns = np.array([self._returns[row] for row in range(size)])
        return Batch(np.arange(size), np.full(size, None), observations, returns, sources)


def _rows(value: Any, count: tuple[int, ...]) -> list[Any]:
    if not count:
        return [value]
    if isinstance(value, Mapping):
        columns = (_rows(part, count) for part in value.values())
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(value, tuple) and not isinstance(value[0], str):
        return list(zip(*(_rows(part, count) for part in value), strict=True))
    return list(value)


def _infos(info: Mapping[str, Any], count: tuple[int, ...]) -> list[Mapping[str, Any]]:
    """Of a batch's `info`, only the mask is sure to have a row for each."""
    if not count:
        return [info]
    return _rows({MASK: info[MASK]}, count) if MASK in info else [{}] * count[0]


def _dimensions(space: Any, observation: Any) -> tuple[int, ...]:
    """Empty for one observation, and a length for a batch."""
    try:
        path, space = next(each for each in parts_of(space) if each[1].shape is not None)
        shape = np.asarray(functools.reduce(operator.getitem, path, observation), np.float32).shape
    except (LookupError, TypeError, ValueError):
        raise InputError(f"this policy takes the env's observations, not {brief(observation)}") from None
    if space.shape not in (shape, shape[1:]):
        raise InputError(f"this policy takes observations of shape {space.shape}, not {shape}")
    return () if shape == space.shape else shape[:1]


def live_network(algorithm: Any, agent: Agent, name: str) -> Network:
    """One of an algorithm's current modules, greedy, behind a frozen copy of its connectors."""
    config, module = algorithm.config, algorithm.get_module(name)
    seat = agent if config.is_multi_agent else None, name
    return network_of(module, vars(config), lambda: copy.deepcopy(pipelines_of(algorithm)), lambda: seat)


def live_policy(algorithm: Any, agents: Sequence[Agent]) -> MultiAgentPolicy:
    """An algorithm's current modules, greedy and each in its seat."""
    config = algorithm.config
    maps, shared = maps_from_data(config.learner_config_dict.get(MAPS, ())), dict[str, LoadedPolicy]()

    def policy_of(agent: Agent) -> LoadedPolicy:
        name = config.policy_mapping_fn(agent, EpisodeStub()) if config.is_multi_agent else DEFAULT_MODULE_ID
        if name not in shared or shared[name].network.connectors:  # which may keep something for each agent
            shared[name] = LoadedPolicy(live_network(algorithm, agent, name), maps.get(name))
        return shared[name]

    return MultiAgentPolicy({agent: policy_of(agent) for agent in agents})
