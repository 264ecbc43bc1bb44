"""From a conversation to advice: the policy's move made safe, and the grade to expect of it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from rllib_envs.core.compiled import Array, borrowing
from rllib_envs.tasks.negotiation import encoding
from rllib_envs.tasks.negotiation.arguments import NegotiationArguments
from rllib_envs.tasks.negotiation.contracts import ACCEPT
from rllib_envs.tasks.negotiation.conversation import Conversation, Move, decode, encode, move_of
from rllib_envs.tasks.negotiation.duel_rules import BUYER
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.tasks.negotiation.outlook import Outlook
from rllib_envs.tasks.negotiation.safeguards import safe_move

Talks = Sequence[Conversation]  # as each round so far began


class Buyer(Protocol):
    """The part of a loaded policy that advice needs."""

    @property
    def env(self) -> str | None: ...

    @property
    def env_config(self) -> Mapping[str, object]: ...

    def reset(self) -> None: ...

    def __call__(self, observations: Array) -> Array: ...


class Counsel:
    def __init__(self, policy: Buyer) -> None:
        self._policy = policy
        self.is_of_duel = policy.env == "NegotiationDuel-v0"
        given = {
            key: value for key, value in policy.env_config.items() if key == "task" or not self.is_of_duel
        }
        self.arguments = NegotiationArguments.parse(given, "the run")

    @functools.cached_property
    def _outlook(self) -> Outlook:
        return Outlook(Negotiation(self.arguments, 1))

    def _actions(self, talks: Talks, observations: Array) -> Array:
        """A policy with memory sees every earlier round again, since some may have been undone."""
        self._policy.reset()
        for earlier in talks[:-1]:
            self._policy(np.tile(encode(earlier), (len(observations), 1)))
        return np.asarray(self._policy(observations), np.int64)

    def policys_move(self, talks: Talks) -> Move:
        return decode(talks[-1], self._actions(talks, encode(talks[-1])[None])[0])

    def move(self, talks: Talks) -> Move:
        """A quote is accepted if any dearer one would have been, so a better quote never loses the deal."""
        now = talks[-1]
        terms, quote = now.game.terms, int(now.slots["quote"][0])
        slots = now.slots.repeat(max(terms[0]["budget"] - quote + 1, 1))
        slots["quote"] += np.arange(len(slots))
        if now.round == 1:
            slots["opening"] = slots["previous_quote"] = slots["quote"]
        observations, moves = np.tile(encode(now), (len(slots), 1)), np.empty((len(slots), 4), np.int64)
        _observe(terms, slots, observations)
        _make_safe(terms, slots, self._actions(talks, observations), moves)
        return move_of(now, *moves[np.argmax(moves[:, 0] == ACCEPT)])

    def expected_grade(self, talks: Talks, move: Move) -> float | None:
        """It is None if the supplier is unlike all those that the policy trained on."""
        history = np.concatenate([each.slots for each in talks])
        if self.is_of_duel or (likely := self._outlook.likely_suppliers(history)) is None:
            return None
        if move.move_type == "accept":
            return talks[-1].grade(move)
        self._policy.reset()
        return self._outlook.grade(likely, [*map(encode, talks)], self._policy)


@borrowing
def _observe(terms: Array, slots: Array, observations: Array) -> None:
    for index in range(len(slots)):
        encoding.observe(terms[0], slots[index], BUYER, observations[index])


@borrowing
def _make_safe(all_terms: Array, slots: Array, actions: Array, moves: Array) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        move = safe_move(terms, slots[index], *encoding.decode(terms, slots[index], actions[index]))
        moves[index, 0], moves[index, 1], moves[index, 2], moves[index, 3] = move
