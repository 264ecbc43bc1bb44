"""What a text policy is given."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias


@dataclasses.dataclass(frozen=True)
class Turn:
    episode_id: str
    agent: str | None  # None in a single-agent env
    observation: str
    history: tuple[tuple[str, Any], ...]  # this agent's earlier observations and replies
    info: Mapping[str, Any]  # the env's public info; `info["observation"]` has the structured fields


TextPolicy: TypeAlias = Callable[[list[Turn]], Sequence[Any]]
