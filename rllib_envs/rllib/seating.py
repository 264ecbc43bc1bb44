"""Which module plays each agent. Each of these is a `policy_mapping_fn` that reads nothing of the episode."""

import dataclasses
from typing import Any

from rllib_envs.core.task import role_of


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
