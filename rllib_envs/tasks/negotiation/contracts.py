"""The rules that both games share: what is drawn, what a contract is worth, and how an episode ends.

A contract is three integers: ticks above the target, steps of payment days and steps of support hours.
"Normalised" prices run from 0 at the target to 1 at the worst price.
"""

import math

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.core.game import SLOT_FIELDS
from rllib_envs.core.streams import integer, log_uniform, uniform
from rllib_envs.tasks.negotiation.scenario import MAX_ROUNDS, TOLERANCE

MAKE_OFFER, ACCEPT, REJECT, BUNDLE = range(4)
INVALID = -1
WARM, NEUTRAL, FIRM = range(3)
RUNNING, DEAL, WALKED_AWAY, TIMED_OUT = range(4)
NO_ERROR, MALFORMED, ABOVE_BUDGET, BELOW_COST, NO_OFFER = range(5)

DAYS = range(30, 61, 5)
HOURS = range(80, 151, 10)
DAY_STEPS, HOUR_STEPS = len(DAYS) - 1, len(HOURS) - 1

FULL_RAPPORT = 20  # rapport is kept in twentieths, so thresholds compare exactly
FLAGGED_RAISES = 2

TERMS = np.dtype(
    [(name, "i8") for name in ("rounds", "budget", "day_options", "hour_options")]
    + [(name, "f8") for name in ("target_dollars", "tick_dollars", "tick", "reject_factor", "hardening")]
    + [("opening", "i8", 2)]
    + [(name, "f8", 2) for name in ("floor", "firm_factors", "candour")]
    + [(name, "f8", 2) for name in ("day_weight", "day_cost", "hour_weight", "hour_cost")]
    + [("pace", "f8", MAX_ROUNDS), ("reach", "f8", (2, MAX_ROUNDS))],
    align=True,
)

SLOT = np.dtype(
    SLOT_FIELDS
    + [(name, "f8") for name in ("floor", "candour", "day_weight", "hour_weight", "day_cost", "hour_cost")]
    + [(name, "i8") for name in ("opening", "firm", "round", "turn", "turns", "rapport", "raises")]
    + [(name, "i8") for name in ("offer", "offer_days", "offer_hours", "previous_offer")]
    + [(name, "i8") for name in ("quote", "quote_days", "quote_hours", "previous_quote")]
    + [(name, "i8") for name in ("deal", "deal_days", "deal_hours", "ending", "error", "invalid_actions")]
    + [("concession", "f8"), ("offered", "?"), ("insulted", "?")],
    align=True,
)

OUTCOME_FIELDS = [
    ("deal", "?"),
    ("deal_price", "f8"),
    ("savings", "f8"),
    ("grade", "f8"),
    ("bound", "f8"),
    ("regret", "f8"),
    ("rounds", "f8"),
    ("rapport", "f8"),
    ("walked_away", "?"),
    ("conceded", "?"),
    ("invalid_actions", "f8"),
]


@compiled
def start(terms: Record, slot: Record) -> None:
    """All of an episode's randomness is drawn here."""
    slot.opening = integer(slot, terms.opening[0], terms.opening[1])
    slot.floor = uniform(slot, terms.floor[0], terms.floor[1])
    slot.firm = integer(slot, 0, 1)
    slot.candour = uniform(slot, terms.candour[0], terms.candour[1])
    slot.turns = integer(slot, terms.rounds + 1, 2 * terms.rounds)
    slot.day_weight = slot.day_cost = slot.hour_weight = slot.hour_cost = 0.0
    if terms.day_options > 1:
        slot.day_weight = uniform(slot, terms.day_weight[0], terms.day_weight[1])
        slot.day_cost = log_uniform(slot, terms.day_cost[0], terms.day_cost[1])
    if terms.hour_options > 1:
        slot.hour_weight = uniform(slot, terms.hour_weight[0], terms.hour_weight[1])
        slot.hour_cost = log_uniform(slot, terms.hour_cost[0], terms.hour_cost[1])

    slot.done = slot.offered = slot.insulted = False
    slot.current_player = slot.round = slot.turn = slot.raises = slot.invalid_actions = 0
    slot.offer = slot.previous_offer = slot.offer_days = slot.offer_hours = 0
    slot.quote = slot.previous_quote = slot.opening
    slot.quote_days = slot.quote_hours = 0
    slot.rapport = FULL_RAPPORT // 2
    slot.concession = 0.0
    slot.ending, slot.error = RUNNING, NO_ERROR


@compiled
def ticks_up(terms: Record, normalised_price: float) -> int:
    return math.ceil(float((normalised_price - TOLERANCE) / terms.tick))


@compiled
def extras_worth(slot: Record, days: int, hours: int) -> float:
    return float(slot.day_weight * (days * (1 / DAY_STEPS)) + slot.hour_weight * (hours * (1 / HOUR_STEPS)))


@compiled
def cost(slot: Record, days: int, hours: int) -> float:
    day_share, hour_share = days * (1 / DAY_STEPS), hours * (1 / HOUR_STEPS)
    return float(slot.floor + slot.day_cost * day_share**2 + slot.hour_cost * hour_share**2)


@compiled
def margin(terms: Record, slot: Record, price: int, days: int, hours: int) -> float:
    return float(price * terms.tick - cost(slot, days, hours))


@compiled
def buyer_utility(terms: Record, slot: Record, price: int, days: int, hours: int) -> float:
    """In the same units as the supplier's margin."""
    return float(1.0 - price * terms.tick + extras_worth(slot, days, hours))


@compiled
def discount(terms: Record, round_index: int) -> float:
    return float(1.0 - 0.25 * round_index / (terms.rounds - 1))


@compiled
def unflagged_grade(terms: Record, slot: Record, utility: float, round_index: int) -> float:
    return float(utility / (1.0 + slot.day_weight + slot.hour_weight) * discount(terms, round_index))


@compiled
def tone_effect(tone: int) -> int:
    return 2 if tone == WARM else -2 if tone == FIRM else 0


@compiled
def clip_rapport(rapport: int) -> int:
    return min(max(rapport, 0), FULL_RAPPORT)


@compiled
def rapport_hint(rapport: int) -> int:
    return 1 if rapport >= 13 else -1 if rapport <= 7 else 0


@compiled
def buyer_error(terms: Record, slot: Record, move: int, price: int) -> int:
    if move == INVALID:
        return MALFORMED
    if move != REJECT and (slot.quote if move == ACCEPT else price) > terms.budget:
        return ABOVE_BUDGET
    return NO_ERROR


@compiled
def place_offer(slot: Record, price: int, days: int, hours: int) -> None:
    slot.raises = slot.raises + 1 if slot.offered and price > slot.offer else 0
    slot.previous_offer = slot.offer if slot.offered else price
    slot.offer, slot.offer_days, slot.offer_hours = price, days, hours
    slot.offered = True


@compiled
def place_quote(slot: Record, price: int, days: int, hours: int) -> None:
    slot.previous_quote = slot.quote
    slot.quote, slot.quote_days, slot.quote_hours = price, days, hours


@compiled
def end(slot: Record, ending: int) -> None:
    slot.ending, slot.done = ending, True


@compiled
def close(slot: Record, price: int, days: int, hours: int) -> None:
    slot.deal, slot.deal_days, slot.deal_hours = price, days, hours
    end(slot, DEAL)


@compiled
def write_outcome(terms: Record, slot: Record, bound: float, outcomes: Array, index: int) -> None:
    outcome = outcomes[index]  # the games' records differ, and Numba warns if they are passed directly
    outcome.deal = slot.ending == DEAL
    outcome.conceded = slot.raises >= FLAGGED_RAISES
    outcome.deal_price = outcome.savings = np.nan
    outcome.grade = 0.0
    if outcome.deal:
        outcome.deal_price = terms.target_dollars + slot.deal * terms.tick_dollars
        outcome.savings = (slot.opening - slot.deal) * terms.tick_dollars
        utility = buyer_utility(terms, slot, slot.deal, slot.deal_days, slot.deal_hours)
        grade = unflagged_grade(terms, slot, utility, slot.round) * (0.9 if outcome.conceded else 1.0)
        outcome.grade = max(grade, 0.0)  # a deal at the worst price can round to just under zero
    outcome.bound = bound
    outcome.regret = bound - outcome.grade
    outcome.rounds = slot.round + 1
    outcome.rapport = slot.rapport / FULL_RAPPORT
    outcome.walked_away = slot.ending == WALKED_AWAY
    outcome.invalid_actions = slot.invalid_actions
