"""Scripts that follow the clock. They see only their own observations."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import contracts, encoding, rules
from rllib_envs.tasks.negotiation.arguments import NegotiationArguments
from rllib_envs.tasks.negotiation.contracts import ACCEPT, FIRM, MAKE_OFFER, NEUTRAL, WARM
from rllib_envs.tasks.negotiation.duel_rules import BUYER
from rllib_envs.tasks.negotiation.games import Bargaining, Negotiation
from rllib_envs.tasks.negotiation.scenario import Scenario

_FITTING_EPISODES = 2000

_Settings = tuple[int, ...]  # a buyer's, with a position for each issue in place of the package


class TimeBasedBuyer(NamedTuple):
    """Holds one offer, raises it in the last round, and accepts any quote worth as much as its offer."""

    price: int
    last_raise: int
    package: int
    warm_rounds: int  # at the start
    firm_rounds: int  # at the end

    def act(self, game: Bargaining, observations: Array, last_round: int) -> Array:
        return _buy(game.terms, observations, last_round, tuple(self), len(game.choices))


@compiled
def _move(
    terms: Record, buyer: tuple[int, ...], now: int, last_round: int, lead: float
) -> tuple[int, int, int]:
    """This gives a move, a tone and a price. `lead` is the quote's utility less that of the package at no price."""
    held_price, last_raise, _, warm_rounds, firm_rounds = buyer
    price = min(held_price + (last_raise if now >= last_round else 0), terms.budget)
    tone = WARM if now < warm_rounds else FIRM if now >= terms.rounds - firm_rounds else NEUTRAL
    return ACCEPT if lead >= -price * terms.tick - 1e-6 else MAKE_OFFER, tone, price


@compiled
def _buy(all_terms: Array, observations: Array, last_round: int, buyer: tuple[int, ...], parts: int) -> Array:
    terms, package = all_terms[0], buyer[2]
    first = encoding.round_slots(terms)
    actions = np.zeros((len(observations), parts), np.int64)
    for index in range(len(observations)):
        now, seen = np.argmax(observations[index, :first]), observations[index, first:]
        worth = quoted_worth = 0.0
        for issue in range(terms.issues):
            if terms.options[issue] > 1:
                quoted, _, private = encoding.issue_features(BUYER, issue)
                weight = (seen[private] + terms.weight_shift[issue]) / terms.weight_scale[issue]
                worth += weight * contracts.share(terms, package, issue)
                quoted_worth += weight * seen[quoted]
        lead = (
            -np.inf
            if seen[encoding.UNAFFORDABLE]
            else quoted_worth - (seen[encoding.QUOTE] / 4 + 0.8) - worth
        )
        move, tone, price = _move(terms, buyer, int(now), last_round, lead)
        base = price - encoding.price_bonus(terms, worth)
        encoding.write_action(terms, move, tone, base, package, actions[index])
    return actions


def time_based_supplier(game: Bargaining, observations: Array, opening_margin: float = 0.4) -> Array:
    """Asks a margin that falls to nothing over the rounds, and takes any offer that meets it."""
    terms = game.terms[0]
    seen = observations[:, game.round_slots :]
    wanted = opening_margin * (1 - observations[:, : game.round_slots].argmax(axis=1) / (terms["rounds"] - 1))
    satisfied = (seen[:, encoding.ANY_OFFER] > 0) & (seen[:, encoding.OFFER_MARGIN] / 4 >= wanted)
    actions = np.zeros((len(observations), len(game.choices)), np.int64)
    actions[:, 0] = np.where(satisfied, ACCEPT, MAKE_OFFER)
    actions[:, 1] = NEUTRAL
    actions[:, 2] = np.minimum(np.rint(wanted / terms["tick"]), terms["budget"])
    return actions


@compiled
def _mean_grade(all_terms: Array, slots: Array, buyer: tuple[int, ...]) -> float:
    """The slots' episodes are played again without the observations or the bound, which cost most."""
    terms, package, total = all_terms[0], buyer[2], 0.0
    for index in range(len(slots)):
        slot = slots[index]
        contracts.open_talks(slot)
        worth = contracts.extras_worth(terms, slot, package)
        lowest = min(encoding.price_bonus(terms, worth), terms.budget)  # that an action can express
        while not slot.done:  # it never bundles, so every quote is on standard terms
            lead = -np.inf if slot.quote > terms.budget else -slot.quote * terms.tick - worth
            move, tone, price = _move(terms, buyer, slot.round, terms.rounds - 1, lead)
            rules.play_round(terms, slot, move, tone, max(price, lowest), package)
        total += contracts.grade(terms, slot)
    return total / len(slots)


def _buyer_with(settings: _Settings) -> TimeBasedBuyer:
    price, last_raise, *positions, warm_rounds, firm_rounds = settings
    return TimeBasedBuyer(
        price, last_raise, contracts.package_of(enumerate(positions)), warm_rounds, firm_rounds
    )


@functools.lru_cache(maxsize=16)
def fit_buyer(scenario: Scenario) -> TimeBasedBuyer:
    """The best settings against the scripted supplier: a coarse grid, then steps in one or two at a time."""
    game = Negotiation(NegotiationArguments(task=scenario, shared_spaces=False), _FITTING_EPISODES)
    game.seed(derive_seed("fit"))
    game.reset()
    terms, rounds = game.terms[0], scenario.rounds
    budget, last_positions = int(terms["budget"]), (terms["options"][: terms["issues"]] - 1).tolist()
    limits = (budget, budget, *last_positions, rounds, rounds)

    @functools.cache
    def grade(settings: _Settings) -> float:
        return _mean_grade(game.terms, game.slots, tuple(_buyer_with(settings)))

    stride = max(budget // 10, 1)
    halves = ({0, last // 2} for last in last_positions)
    best: _Settings = max(
        itertools.product(range(budget, -1, -stride), [stride], *halves, [rounds // 2], [0]), key=grade
    )
    while stride:
        while grade(better := max(_neighbours(best, limits, stride), key=grade)) > grade(best):
            # With many issues there are many neighbours, so a direction that pays is followed to its end.
            while len(last_positions) > 2:
                further = tuple(2 * new - old for new, old in zip(better, best, strict=True))
                if not _is_within(further, limits) or grade(further) <= grade(better):
                    break
                best, better = better, further
            best = better
        stride //= 2
    return _buyer_with(best)


def _is_within(settings: _Settings, limits: _Settings) -> bool:
    return all(0 <= value <= top for value, top in zip(settings, limits, strict=True))


@functools.cache
def _directions(size: int) -> list[_Settings]:
    return [signs for signs in itertools.product((0, -1, 1), repeat=size) if signs.count(0) >= size - 2]


def _neighbours(settings: _Settings, limits: _Settings, stride: int) -> Iterator[_Settings]:
    strides = (stride, stride, *[1] * (len(settings) - 2))
    for signs in _directions(len(settings)):
        moved = tuple(value + sign * step for value, sign, step in zip(settings, signs, strides, strict=True))
        if _is_within(moved, limits):
            yield moved
