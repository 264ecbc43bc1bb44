"""Who plays whom in a league."""

import dataclasses
import zlib
from collections.abc import Iterable
from typing import Protocol

from rllib_envs.tasks.negotiation.duel_rules import AGENTS

SELF_PLAY = "self"


class _Episode(Protocol):
    id_: str


@dataclasses.dataclass(frozen=True)
class Matchmaker:
    """A `policy_mapping_fn`. A learner meets the other, or a frozen copy of it, by the episode's random id."""

    opponents: int
    self_play: float

    def __call__(self, agent_id: str, episode: _Episode, **_: object) -> str:
        pairing, chance = divmod(zlib.crc32(episode.id_.encode()), 1000)
        slot, side = divmod(pairing % (2 * self.opponents), 2)
        return (
            agent_id if chance < 1000 * self.self_play or AGENTS[side] != agent_id else frozen(agent_id, slot)
        )

    def outcome_labels(self, modules: Iterable[str]) -> dict[str, str]:
        """What runners add to the outcome of an episode that these modules played."""
        return {"opponent": next((module for module in modules if module not in AGENTS), SELF_PLAY)}

    def frozen_modules(self) -> list[str]:
        return [frozen(agent, slot) for agent in AGENTS for slot in range(self.opponents)]


def frozen(agent: str, slot: int) -> str:
    return f"{agent}_{slot}"
