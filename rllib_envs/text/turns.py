"""What a text policy is given."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from rllib_envs.utils.errors import InputError


@dataclasses.dataclass(frozen=True)
class Turn:
    """One move that a text policy is asked for.

    Args:
        episode_id: The same for every turn of an episode.
        agent: The agent that is to move, or None in a single-agent env.
        observation: The text that it is shown.
        history: This agent's earlier observations in the episode, each with its reply.
        info: The env's public info. On the built-in envs, `info["observation"]` has the text's facts as fields.
    """

    episode_id: str
    agent: str | None
    observation: str
    history: tuple[tuple[str, Any], ...]
    info: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class FailedCall:
    """In place of a reply that could not be had. `eval` sets the episode aside, and does not score it.

    Args:
        reason: The cause, under which failures are counted.
    """

    reason: str


class CountedReply(str):
    """A reply, with the tokens that went into and came out of the model for it."""

    tokens: tuple[int, int]

    def __new__(cls, text: str, tokens: tuple[int, int] = (0, 0)) -> Self:
        reply = super().__new__(cls, text)
        reply.tokens = tokens
        return reply


TextPolicy: TypeAlias = Callable[[list[Turn]], Sequence[Any]]


def replies_of(policy: TextPolicy, turns: list[Turn]) -> list[Any]:
    replies = policy(turns) if turns else []
    if isinstance(replies, str | dict) or not hasattr(replies, "__len__") or len(replies) != len(turns):
        raise InputError(f"a text policy must return a list with one reply per turn ({len(turns)} here)")
    return list(replies)
