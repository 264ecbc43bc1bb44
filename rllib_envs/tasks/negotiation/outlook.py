"""What to expect of real talks, from the simulated suppliers that would have answered most like the real one."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import contracts, encoding, rules, supplier
from rllib_envs.tasks.negotiation.contracts import BUNDLE, NOISE, WHIM
from rllib_envs.tasks.negotiation.duel_rules import BUYER
from rllib_envs.tasks.negotiation.games import Negotiation, begin
from rllib_envs.tasks.negotiation.safeguards import safe_move

_SUPPLIERS, _PLAYED_ON = 20_000, 200
_FEWEST_ALIKE = 10
_BLUR = 0.01  # the standard deviation, in spans, of a real quote about that of a supplier who is like it
_MOST_MISFIT = 9.0  # in squared standard deviations, over all the rounds
_UNNOTICED_INSULT = 3.5  # in the same, since a buyer can miss one or two


class Outlook:
    """`history` is the buyer's slot at the start of each round so far, which has the move that led to it."""

    def __init__(self, game: Negotiation) -> None:
        self._game = game.like(_SUPPLIERS)

    def likely_suppliers(self, history: Array) -> Array | None:
        """A sample of slots, which stand where the talks do. There is none if hardly any supplier would have led there."""
        game, first, terms = self._game, history[0], self._game.terms.copy()
        lowest, highest = terms[0]["opening"]
        if not lowest <= first["opening"] <= highest or first["quote_package"] != contracts.STANDARD:
            return None
        terms[0]["opening"], terms[0]["weight"] = first["opening"], first["weight"][:, None]
        game.seed(derive_seed("outlook"))
        _weigh(terms, game.slots, history, fits := np.empty(game.size))
        if np.isfinite(fits).sum() < _FEWEST_ALIKE:
            return None
        shares = np.exp(fits - fits.max()).cumsum()
        rows = np.searchsorted(shares, (np.arange(_PLAYED_ON) + 0.5) / _PLAYED_ON * shares[-1])
        return np.asarray(game.slots[rows])

    def grade(self, slots: Array, seen: Sequence[Array], act: Callable[[Array], Array]) -> float:
        """The mean grade of following the advice to the end. `act` is the policy, which is shown `seen` first."""
        slots, terms = slots.copy(), self._game.terms
        for earlier in seen:
            actions = act(observations := np.tile(earlier, (len(slots), 1)))
        while not _play_on(terms, slots, np.asarray(actions, np.int64), observations):
            actions = act(observations)
        return float(_mean_grade(terms, slots))


@borrowing
def _weigh(all_terms: Array, slots: Array, history: Array, fits: Array) -> None:
    """Each slot draws a supplier, and is played to where the talks are. Its fit is a log-likelihood."""
    terms = all_terms[0]
    for index in range(len(slots)):
        slot, misfit, fits[index] = slots[index], 0.0, 0.0
        begin(terms, slot)
        for now in range(1, len(history)):
            miss, density = _answer(terms, slot, history[now])
            misfit += miss
            if misfit > _MOST_MISFIT:
                fits[index] = -math.inf
                break
            fits[index] += math.log(density) - miss / 2


@borrowing
def _answer(terms: Record, slot: Record, real: Record) -> tuple[float, float]:
    """Plays the buyer's real move, and then puts the real answer in place of this supplier's.

    It gives their squared distance, in standard deviations, and the density of an answer at no distance.
    """
    standing = slot.quote_package
    rules.play_round(terms, slot, real.move, real.tone, real.offer, real.offer_package)
    asked_for = real.offer_package if real.move == BUNDLE else standing
    whim, noise = slot.traits[WHIM], slot.traits[NOISE]
    chance = whim / terms.packages + (1 - whim if real.quote_package == asked_for else 0.0)
    cost = contracts.cost(terms, slot, real.quote_package)
    quote = supplier.asking_price(terms, slot, slot.candour * slot.concession - noise / 2, cost)
    spread = noise * (slot.opening * terms.tick - slot.floor)
    deviation = math.sqrt(max(_BLUR, terms.tick / 2) ** 2 + spread**2 / 12)
    if slot.done or not chance:
        return math.inf, 0.0
    miss = ((real.quote - quote) * terms.tick / deviation) ** 2
    miss += _UNNOTICED_INSULT if slot.insulted != real.insulted else 0.0
    slot.quote, slot.quote_package, slot.previous_quote = real.quote, real.quote_package, real.previous_quote
    slot.lowest_quote, slot.lowest_package = real.lowest_quote, real.lowest_package
    slot.rapport, slot.insulted, slot.won[0], slot.won[1] = (
        real.rapport,
        real.insulted,
        real.won[0],
        real.won[1],
    )
    return miss, chance / deviation


@borrowing
def _play_on(all_terms: Array, slots: Array, actions: Array, observations: Array) -> bool:
    """Plays a round, and says whether all the talks are over."""
    terms, is_over = all_terms[0], True
    for index in range(len(slots)):
        slot = slots[index]
        if not slot.done:
            rules.play_round(
                terms, slot, *safe_move(terms, slot, *encoding.decode(terms, slot, actions[index]))
            )
            encoding.observe(terms, slot, BUYER, observations[index])
            is_over &= slot.done
    return is_over


@borrowing
def _mean_grade(all_terms: Array, slots: Array) -> float:
    total = 0.0
    for index in range(len(slots)):
        total += contracts.grade(all_terms[0], slots[index])
    return total / len(slots)
