"""Our tactics behind NegMAS's interface for alternating offers."""

import math
from typing import Any

import numpy as np

from rllib_envs.core.game import whole_numbers
from rllib_envs.tasks.bargaining import encoding, tactics
from rllib_envs.tasks.bargaining.agenda import Agenda
from rllib_envs.tasks.bargaining.players import Named, decider_of
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require

negmas = require("negmas", "anac")
_sao = require("negmas.sao", "anac")

_LEAST_GAIN = -2.0  # all that is far worse than no deal looks the same
# Of a limit in seconds it keeps a share in hand, or else enough for a pause of the machine, and a few moves.
_SPARE_SHARE, _PAUSE_SECONDS, _SPARE_MOVES = 0.01, 0.25, 3


class PolicyNegotiator(_sao.SAONegotiator):  # type: ignore[name-defined,misc]
    """The class of what `negotiator` returns, for NegMAS's own tournaments, which take a class.

    Args:
        policy: As for `negotiator`.
        seed: The same.
        trust: The same.
        **options: Those of NegMAS's `SAONegotiator`.
    """

    def __init__(
        self, policy: Named, *, seed: int | None = None, trust: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        self._policy = decider_of(policy, seed, trust)

    def join(self, nmi: Any, state: Any, **others: Any) -> bool:
        """Does the slow work, since the session's clock has not yet started."""
        if not super().join(nmi, state, **others):
            return False
        _require_playable(nmi, self.ufun)
        self._agenda = agenda = Agenda(nmi.outcome_space)
        utilities = agenda.utilities(self.ufun)
        if not len(finite := utilities[np.isfinite(utilities)]):
            raise InputError("the utility function gives no outcome a finite utility")
        reserved = self.ufun.reserved_value
        if reserved is None or not reserved > -math.inf:  # then any deal is better than none
            reserved = finite.min() - 1e-6 * (np.ptp(finite) or 1.0)
        self._reserved, self._span = reserved, finite.max() - reserved
        for is_rehearsal in (True, False):  # which loads the compiled code and the network
            self._side = np.zeros(1, tactics.SIDE)[0]
            self._counts = np.zeros((len(agenda.sizes), agenda.sizes.max()))
            self._table = np.zeros((tactics.ROWS, len(utilities)))
            self._table[tactics.GAIN] = self._gain(utilities)
            self._turn: int | None = None
            self._offer: tuple[Any, ...] | None = None
            getattr(self._policy, "reset", lambda: None)()
            if is_rehearsal:
                self._move(0, 1, agenda.outcomes[0])
                self._move(2, 1, None)
        return True

    def respond(self, state: Any, source: str | None = None) -> Any:
        if self._span <= 0:  # nothing beats no deal
            return negmas.ResponseType.END_NEGOTIATION
        self._offer = self._answer(state, state.current_offer)
        return negmas.ResponseType.REJECT_OFFER if self._offer else negmas.ResponseType.ACCEPT_OFFER

    def propose(self, state: Any, dest: str | None = None) -> tuple[Any, ...] | None:
        offer, self._offer = self._offer, None
        return None if self._span <= 0 else offer or self._answer(state, None)

    def _gain(self, utility: Any) -> Any:
        gain = (np.asarray(utility, np.float64) - self._reserved) / (self._span if self._span > 0 else 1.0)
        return np.where(np.isfinite(gain), gain.clip(_LEAST_GAIN), _LEAST_GAIN)

    def _answer(self, state: Any, offer: Any) -> tuple[Any, ...] | None:
        if state.n_negotiators > 2:
            raise InputError(
                f"it plays against one opponent, and this session has {state.n_negotiators} negotiators"
            )
        nmi, left = self.nmi, math.inf
        turn = self._turn = int(state.current_proposer is not None) if self._turn is None else self._turn + 2
        if _is_set(nmi.n_steps):
            left = (
                nmi.n_steps - 1 - state.step
                if nmi.one_offer_per_step
                else 2 * (nmi.n_steps - state.step) - 1 - turn % 2
            )
        if _is_set(nmi.time_limit):
            pace = max(state.time / turn, 1e-6) if turn else nmi.time_limit / encoding.MOST_ROUNDS
            spare = max(nmi.time_limit * _SPARE_SHARE, min(_PAUSE_SECONDS, nmi.time_limit / 2))
            moves = (nmi.time_limit - spare - state.time) / pace - _SPARE_MOVES
            # It plans to make the last offer. If it is asked again after that, it has the last word.
            left = min(left, 1 + 2 * int(moves / 2) if moves > 0 or self._side["left"] > 1 or turn < 2 else 0)
        return self._move(turn, int(left), offer)

    def _move(self, turn: int, left: int, offer: Any) -> tuple[Any, ...] | None:
        """Gives its next offer, or None to accept this one."""
        side, knowledge = self._side, (self._agenda.sizes, self._counts, self._table)
        side["turn"], side["left"], count = turn, left, len(self._agenda.outcomes)
        if (heard := self._agenda.number_of(offer)) is not None:
            gain, listed = float(self._gain(self.ufun(tuple(offer)))), self._table[tactics.GAIN, heard]
            # An offer between a grid's points takes the nearest one's place, so that it can be offered back.
            if gain > listed or (listed < 1 and not self._table[tactics.HEARD, heard]):
                self._agenda.outcomes[heard], self._table[tactics.GAIN, heard] = tuple(offer), gain
            tactics.hear(side, *knowledge, heard, gain)
        if tactics.is_due(side):
            observation = np.zeros(encoding.SIZE, np.float32)
            encoding.observe(side, *knowledge, count, observation)
            tactics.decide(side, *whole_numbers(self._policy(observation), (2,)).astype(np.int64).tolist())
        # What is not an outcome cannot be accepted.
        move = (tactics.choose if heard is None else tactics.move)(side, *knowledge, count)
        if move == tactics.ACCEPT:
            return None
        tactics.send(side, self._table, move)
        return self._agenda.outcomes[move]


def _is_set(limit: float | None) -> bool:
    return limit is not None and math.isfinite(limit)


def _require_playable(nmi: Any, ufun: Any) -> None:
    if ufun is None:
        raise InputError(
            "the negotiator needs a utility function; pass ufun= here, or to the mechanism's add"
        )
    if not ufun.is_stationary():
        raise InputError(
            "a utility function with a discount, or any other that changes during a session, is not supported; "
            "load the scenario with ignore_discount=True"
        )
    if not isinstance(nmi, _sao.SAONMI) or not nmi.offering_is_accepting:
        raise InputError("the negotiator plays in an SAOMechanism, with offering_is_accepting left on")
    if not _is_set(nmi.n_steps) and not _is_set(nmi.time_limit):
        raise InputError("the session has no deadline; give the mechanism n_steps or time_limit")
