"""Scripts that follow the clock. They see only their own observations."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.episodes import play_once
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import encoding
from rllib_envs.tasks.negotiation.contracts import (
    ACCEPT,
    DAY_STEPS,
    FIRM,
    HOUR_STEPS,
    MAKE_OFFER,
    NEUTRAL,
    WARM,
)
from rllib_envs.tasks.negotiation.games import Bargaining, Negotiation, NegotiationArguments
from rllib_envs.tasks.negotiation.scenario import Scenario

_FITTING_EPISODES = 2000


@dataclasses.dataclass(frozen=True)
class TimeBasedBuyer:
    """Holds one offer, raises it in the last round, and accepts any quote worth as much as its offer."""

    price: int
    last_raise: int
    days: int
    hours: int
    warm_rounds: int  # at the start
    firm_rounds: int  # at the end

    def act(self, game: Bargaining, observations: Array, last_round: int) -> Array:
        actions = _buy(game.terms, observations, last_round, *dataclasses.astuple(self))
        return actions[:, game.parts]


@compiled
def _buy(
    all_terms: Array,
    observations: Array,
    last_round: int,
    held_price: int,
    last_raise: int,
    days: int,
    hours: int,
    warm_rounds: int,
    firm_rounds: int,
) -> Array:
    terms = all_terms[0]
    first = encoding.round_slots(terms)
    actions = np.empty((len(observations), 5), np.int64)
    for index in range(len(observations)):
        now, seen = np.argmax(observations[index, :first]), observations[index, first:]
        day_weight = (seen[encoding.DAY_WEIGHT] + 1.5) / 5
        hour_weight = (seen[encoding.HOUR_WEIGHT] + 1.5) / 5
        worth = day_weight * days / DAY_STEPS + hour_weight * hours / HOUR_STEPS
        quoted_worth = day_weight * seen[encoding.QUOTE_DAYS] + hour_weight * seen[encoding.QUOTE_HOURS]
        price = min(held_price + (last_raise if now >= last_round else 0), terms.budget)
        quote_is_as_good = (
            quoted_worth - (seen[encoding.QUOTE] / 4 + 0.8) >= worth - price * terms.tick - 1e-6
        )
        actions[index, 0] = ACCEPT if quote_is_as_good and not seen[encoding.UNAFFORDABLE] else MAKE_OFFER
        actions[index, 1] = (
            WARM if now < warm_rounds else FIRM if now >= terms.rounds - firm_rounds else NEUTRAL
        )
        actions[index, 2] = max(price - encoding.price_bonus(terms, worth), 0)
        actions[index, 3], actions[index, 4] = days, hours
    return actions


def time_based_supplier(game: Bargaining, observations: Array, opening_margin: float = 0.4) -> Array:
    """Asks a margin that falls to nothing over the rounds, and takes any offer that meets it."""
    terms = game.terms[0]
    seen = observations[:, game.round_slots :]
    wanted = opening_margin * (1 - observations[:, : game.round_slots].argmax(axis=1) / (terms["rounds"] - 1))
    satisfied = (seen[:, encoding.ANY_OFFER] > 0) & (seen[:, encoding.OFFER_MARGIN] / 4 >= wanted)
    actions = np.zeros((len(observations), 5), np.int64)
    actions[:, 0] = np.where(satisfied, ACCEPT, MAKE_OFFER)
    actions[:, 1] = NEUTRAL
    actions[:, 2] = np.minimum(np.rint(wanted / terms["tick"]), terms["budget"])
    return actions[:, game.parts]


@functools.lru_cache(maxsize=16)
def fit_buyer(scenario: Scenario) -> TimeBasedBuyer:
    """The best settings against the scripted supplier: a coarse grid, then steps in one or two at a time."""
    game = Negotiation(NegotiationArguments(task=scenario, shared_spaces=False), _FITTING_EPISODES)
    terms, rounds = game.terms[0], scenario.rounds
    budget = int(terms["budget"])
    limits = (budget, budget, int(terms["day_options"]) - 1, int(terms["hour_options"]) - 1, rounds, rounds)

    @functools.cache
    def grade(settings: tuple[int, ...]) -> float:
        buyer = TimeBasedBuyer(*settings)
        outcomes = play_once(
            game, lambda _: buyer.act(game, game.observations, rounds - 1), derive_seed("fit")
        )
        return float(outcomes["grade"].mean())

    stride = max(budget // 10, 1)
    coarse = itertools.product(
        range(budget, -1, -stride), [stride], {0, limits[2] // 2}, {0, limits[3] // 2}, [rounds // 2], [0]
    )
    best: tuple[int, ...] = max(coarse, key=grade)
    while stride:
        while grade(better := max(_neighbours(best, limits, stride), key=grade)) > grade(best):
            best = better
        stride //= 2
    return TimeBasedBuyer(*best)


def _neighbours(settings: tuple[int, ...], limits: tuple[int, ...], stride: int) -> Iterator[tuple[int, ...]]:
    strides = (stride, stride, 1, 1, 1, 1)
    for signs in itertools.product((0, -1, 1), repeat=len(settings)):
        moved = tuple(value + sign * step for value, sign, step in zip(settings, signs, strides, strict=True))
        if sum(map(abs, signs)) <= 2 and all(0 <= v <= top for v, top in zip(moved, limits, strict=True)):
            yield moved
