"""Which module plays each agent. Each of these is a `policy_mapping_fn` that reads nothing of the episode."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from rllib_envs.core.task import role_of
from rllib_envs.rllib.hooks import add_hook


@dataclasses.dataclass
class EpisodeStub:
    """All that a `policy_mapping_fn` can learn of an episode where there is none."""

    id_: str = "0" * 32
    custom_data: dict[str, Any] = dataclasses.field(default_factory=dict)


def agent_to_own_module(agent_id: str, episode: Any, **_: Any) -> str:
    return agent_id


@dataclasses.dataclass(frozen=True)
class ByRole:
    """Agents that share a role share its module."""

    roles: tuple[str, ...]

    def __call__(self, agent_id: str, episode: Any, **_: Any) -> str:
        return role_of(agent_id, self.roles)


@dataclasses.dataclass(frozen=True)
class ByTable:
    seats: tuple[tuple[str, str], ...]  # each agent, with its module

    def __call__(self, agent_id: str, episode: Any, **_: Any) -> str:
        return dict(self.seats)[agent_id]


def add_policies(config: AlgorithmConfig, roles: Iterable[str]) -> AlgorithmConfig:
    """Gives each role a module, named after it."""
    config.multi_agent(policies=set(roles), policy_mapping_fn=ByRole(tuple(roles)))
    add_hook(config, "separate_streams")
    return config
