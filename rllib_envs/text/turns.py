"""What a text policy is given."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from typing_extensions import Self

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


class ModelReply(str):
    """A language model's reply, as the env is sent it. One that was cut off is empty, so no env can play it."""

    tokens: tuple[int, int]  # that went into and came out of the model
    is_cut_off: bool  # whether it ended at the limit of tokens
    written: str  # all that the model wrote, for people to read

    def __new__(
        cls, text: str, tokens: tuple[int, int] = (0, 0), is_cut_off: bool = False, written: str | None = None
    ) -> Self:
        reply = super().__new__(cls, "" if is_cut_off else text)
        reply.tokens, reply.is_cut_off, reply.written = tokens, is_cut_off, written or text
        return reply


def was_cut_off(reply: object) -> bool:
    return isinstance(reply, ModelReply) and reply.is_cut_off


def complaint_in(info: Mapping[str, Any]) -> object:
    """What an agent's info says was wrong with its last reply, if anything."""
    fields = info.get("observation")
    fields = fields if isinstance(fields, Mapping) else {}
    return info.get("error") or fields.get("error") or (fields.get("metadata") or {}).get("error")


TextPolicy: TypeAlias = Callable[[list[Turn]], Sequence[object]]


def replies_of(policy: TextPolicy, turns: list[Turn]) -> list[object]:
    replies = policy(turns) if turns else []
    if isinstance(replies, str | dict) or not hasattr(replies, "__len__") or len(replies) != len(turns):
        raise InputError(f"a text policy must return a list with one reply per turn ({len(turns)} here)")
    return list(replies)
