"""A list of valid replies as a tree of tokens."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

Tokens: TypeAlias = tuple[int, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Grammar:
    """The tokens that must come next, and then a choice among `allowed`, unless the reply is over."""

    forced: Tokens
    allowed: Tokens
    after: dict[int, "Grammar"]
    reply: str = ""  # once it is over


def grammar_of(replies: Iterable[tuple[Tokens, str]]) -> Grammar:
    """From each reply's tokens, which end with a stop token, and its text."""
    return _from(sorted(dict(replies).items()), 0)


def _from(replies: Sequence[tuple[Tokens, str]], start: int) -> Grammar:
    (first, text), (last, _) = replies[0], replies[-1]
    if len(replies) == 1:
        return Grammar(first[start:], (), {}, text)
    fork = shared_length(first, last)
    branches = itertools.groupby(replies, key=lambda reply: reply[0][fork])
    after = {token: _from(list(branch), fork + 1) for token, branch in branches}
    return Grammar(first[start:fork], tuple(after), after)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (one, other) in pairs if one != other), min(len(first), len(second)))
