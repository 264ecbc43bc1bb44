"""Telling an agent why its reply is not a move."""

from rllib_envs.text.turns import was_cut_off

MAX_REPLY_CHARACTERS = 200_000


class InvalidReply(Exception):
    """The reply is not a move. The message tells the agent why."""


def brief(value: object) -> str:
    """Part of an agent's text, safe to quote back to it."""
    shown = (
        f"an integer of {value.bit_length()} bits"
        if isinstance(value, int) and abs(value) > 10**40
        else ascii(value)
    )
    return shown if len(shown) <= 60 else shown[:57] + "..."


def checked_text(reply: object) -> str:
    if not isinstance(reply, str):
        raise InvalidReply(f"a reply must be text, not {type(reply).__name__}")
    if was_cut_off(reply):
        raise InvalidReply("the reply was cut off at the limit of tokens")
    if len(reply) > MAX_REPLY_CHARACTERS:
        raise InvalidReply(f"the reply is longer than the limit of {MAX_REPLY_CHARACTERS:,} characters")
    return reply
