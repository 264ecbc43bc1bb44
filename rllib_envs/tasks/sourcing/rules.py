"""The auction: what is drawn, what a bid is, who wins, and what is paid.

Prices run from 0 at $40,000 to 1 at $50,000, and bids count ticks of $100. A net price or cost is less the buyer's
credit for payment days.
"""

import math

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.core.game import SLOT_FIELDS
from rllib_envs.core.streams import integer, log_uniform, uniform

BASE, SPAN = 40_000, 10_000  # dollars
TICKS, TICK = 100, 0.01  # in the span, and as a share of it
MAX_SUPPLIERS = 8
VALUE = (1.0, 1.8)  # the range of the incumbent's quote
DAY_COST = (0.1, 1.0)
DAYS, CREDIT = range(30, 61, 5), 6  # the credit is in ticks, for each step
DAY_STEPS, _FIRST_DAY, _DAY_STEP = len(DAYS) - 1, DAYS.start, DAYS.step
LOWEST_BID, NO_BID = -CREDIT * DAY_STEPS, 10_000

FORMATS = ("first_price", "second_price", "rfq")
FIRST_PRICE, SECOND_PRICE, RFQ = range(3)
RFQ_ROUNDS = 3
BUYER, NOBODY = -1, -2  # beside the suppliers' seats, which count from 0
_TOLERANCE = 1e-9

TERMS = np.dtype([(name, "i8") for name in ("suppliers", "format", "day_options", "has_buyer")], align=True)
SLOT = np.dtype(
    SLOT_FIELDS
    + [(name, "f8", MAX_SUPPLIERS) for name in ("floor", "day_cost", "tie_break")]
    + [(name, "i8", MAX_SUPPLIERS) for name in ("bid", "days")]
    + [(name, "i8") for name in ("reserve", "round", "rounds", "seat", "winner", "price", "invalid_actions")]
    + [("value", "f8"), ("leads", "i1", MAX_SUPPLIERS), ("is_called_off", "?")],
    align=True,
)
OUTCOME_FIELDS = (
    [("deal", "?")]
    + [
        (name, "f8")
        for name in ("deal_price", "net_price", "payment_days", "reserve", "supplier_profit", "savings")
    ]
    + [
        (name, "f8")
        for name in ("efficiency", "competitive_price", "overcharge", "headroom", "invalid_actions")
    ]
    + [("first_bidder_profit", "f8")]
)


@compiled
def start(terms: Record, slot: Record) -> None:
    """All of an episode's randomness is drawn here."""
    slot.value = uniform(slot, VALUE[0], VALUE[1])
    last_round = integer(slot, RFQ_ROUNDS - 1, RFQ_ROUNDS)
    for seat in range(terms.suppliers):
        slot.floor[seat] = uniform(slot, 0.0, 1.0)
        slot.day_cost[seat] = log_uniform(slot, DAY_COST[0], DAY_COST[1])
        slot.tie_break[seat] = uniform(slot, 0.0, 1.0)
        slot.bid[seat], slot.days[seat], slot.leads[seat] = NO_BID, 0, False
    slot.rounds = last_round if terms.format == RFQ else 1
    slot.reserve, slot.round, slot.invalid_actions = TICKS, 0, 0
    slot.seat, slot.winner = BUYER if terms.has_buyer else 0, NOBODY
    slot.done = slot.is_called_off = False


@compiled
def net_cost(floor: float, day_cost: float, days: int) -> float:
    return floor + day_cost * (days / DAY_STEPS) ** 2 - days * CREDIT * TICK


@compiled
def best_days(terms: Record, day_cost: float) -> int:
    best = 0
    for days in range(1, terms.day_options):
        if net_cost(0.0, day_cost, days) < net_cost(0.0, day_cost, best):
            best = days
    return best


@compiled
def supplier_cost(slot: Record, seat: int, days: int) -> float:
    return net_cost(slot.floor[seat], slot.day_cost[seat], days)


@compiled
def ticks_up(price: float) -> int:
    return math.ceil(price / TICK - _TOLERANCE)


@compiled
def play(terms: Record, slot: Record, amount: int, days: int, most: int) -> None:
    """One decision by whoever is due: a reserve, or a markup of at most `most` ticks and the days."""
    seat = slot.seat
    if seat == BUYER:
        slot.is_called_off = not 0 <= amount <= TICKS
        slot.reserve, slot.seat = 0 if slot.is_called_off else amount, 0
        slot.invalid_actions += slot.is_called_off
        return
    if 0 <= amount <= most and 0 <= days < terms.day_options:
        bid = ticks_up(supplier_cost(slot, seat, days)) + amount
        if bid <= slot.reserve and bid < slot.bid[seat] and not slot.is_called_off:
            slot.bid[seat], slot.days[seat] = bid, days
    else:
        slot.invalid_actions += 1
    slot.seat = (seat + 1) % terms.suppliers
    if slot.seat == 0:
        _end_round(terms, slot)


@compiled
def _end_round(terms: Record, slot: Record) -> None:
    first, next_bid = 0, slot.reserve
    for seat in range(1, terms.suppliers):
        is_tied = slot.bid[seat] == slot.bid[first]
        next_bid = min(next_bid, max(slot.bid[seat], slot.bid[first]))
        if slot.bid[seat] < slot.bid[first] or (is_tied and slot.tie_break[seat] < slot.tie_break[first]):
            first = seat
    lowest = slot.bid[first]
    if slot.round + 1 < slot.rounds:
        slot.round += 1
        for seat in range(terms.suppliers):
            slot.leads[seat] = slot.bid[seat] == lowest and lowest != NO_BID
        return
    slot.done = True
    if lowest != NO_BID:
        slot.winner, slot.price = first, next_bid if terms.format == SECOND_PRICE else lowest


@compiled
def reward(slot: Record, seat: int) -> float:
    if not slot.done or slot.winner == NOBODY:
        return 0.0
    if seat == BUYER:
        return float(slot.value - slot.price * TICK)
    return (
        max(float(slot.price * TICK) - supplier_cost(slot, seat, slot.days[seat]), 0.0)
        if seat == slot.winner
        else 0.0
    )


@borrowing
def write_outcome(terms: Record, slot: Record, outcomes: Array, index: int) -> None:
    outcome, lowest, second = outcomes[index], np.inf, np.inf
    for seat in range(terms.suppliers):
        cost = supplier_cost(slot, seat, best_days(terms, slot.day_cost[seat]))
        lowest, second = min(lowest, cost), min(second, max(lowest, cost))
    competitive = min(slot.reserve * TICK, second)
    outcome.deal, outcome.invalid_actions = slot.winner != NOBODY, slot.invalid_actions
    outcome.reserve = BASE + slot.reserve * (SPAN // TICKS)
    outcome.competitive_price = BASE + SPAN * competitive
    outcome.savings, outcome.first_bidder_profit = SPAN * reward(slot, BUYER), SPAN * reward(slot, 0)
    outcome.deal_price = outcome.net_price = outcome.payment_days = np.nan
    outcome.supplier_profit = outcome.efficiency = outcome.overcharge = outcome.headroom = 0.0
    if outcome.deal:
        days = slot.days[slot.winner]
        outcome.net_price = BASE + slot.price * (SPAN // TICKS)
        outcome.deal_price = outcome.net_price + days * CREDIT * (SPAN // TICKS)
        outcome.payment_days = _FIRST_DAY + days * _DAY_STEP
        outcome.supplier_profit = SPAN * reward(slot, slot.winner)
        outcome.efficiency = (slot.value - supplier_cost(slot, slot.winner, days)) / (slot.value - lowest)
        outcome.overcharge = outcome.net_price - outcome.competitive_price
        outcome.headroom = outcome.reserve - outcome.competitive_price
