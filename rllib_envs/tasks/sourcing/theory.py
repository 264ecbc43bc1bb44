"""A bid's exact expected profit, and the symmetric equilibrium on the grid of ticks."""

import functools
from typing import NamedTuple

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.tasks.sourcing import rules
from rllib_envs.tasks.sourcing.arguments import MarketArguments
from rllib_envs.tasks.sourcing.rules import LOWEST_BID, TICK, TICKS

_PER_TICK = 100
# Each is net of the best days' credit.
_COSTS = np.linspace(LOWEST_BID * TICK, 1, (TICKS - LOWEST_BID) * _PER_TICK + 1)
_DAY_COSTS = 512


BIDS = np.arange(LOWEST_BID, TICKS + 2)  # the last stands for no bid
WIN, PAY = range(2)


def chances_of(bids: Array, weights: Array | None = None) -> Array:
    """Of each of `BIDS`."""
    counts = np.bincount(np.minimum(bids, BIDS[-1]) - LOWEST_BID, weights, len(BIDS))
    return np.asarray(counts / counts.sum())


def win_chances(rivals: Array) -> Array:
    """For each bid, from a row for each rival with the chances of its bids. The lowest wins, and ties are drawn."""
    above = rivals[:, ::-1].cumsum(axis=1)[:, ::-1] - rivals
    # With a tie-break of t, a rival loses if it bids above, or the same with chance t. The mean over t is exact.
    nodes, weights = np.polynomial.legendre.leggauss(len(rivals) // 2 + 1)
    return np.asarray(weights / 2 @ (above + (nodes[:, None, None] + 1) / 2 * rivals).prod(axis=1))


def prospects(rivals: Array, reserve: int, is_second_price: bool) -> Array:
    """For each of `BIDS`, the chance that it wins and the net price that it can expect to be paid."""
    wins = win_chances(rivals) * (reserve >= BIDS)
    if not is_second_price:
        return np.array([wins, wins * BIDS * TICK])
    all_above = (rivals[:, ::-1].cumsum(axis=1)[:, ::-1] - rivals).prod(axis=0)
    # It is paid its own bid, and a tick more for each price below the reserve that every rival is above.
    extra = (all_above * (reserve > BIDS))[::-1].cumsum()[::-1]
    return np.array([wins, (wins * BIDS + extra) * TICK])


@compiled
def expected_profit(table: Array, cost: float, bid: int) -> float:
    place = min(bid, TICKS + 1) - LOWEST_BID
    return max(float(table[PAY, place] - table[WIN, place] * cost), 0.0)


@compiled
def best_profit(terms: Record, table: Array, slot: Record, seat: int) -> float:
    """The days with the least net cost are best at any net bid."""
    cost, best = rules.supplier_cost(slot, seat, rules.best_days(terms, slot.day_cost[seat])), 0.0
    for bid in range(rules.ticks_up(cost), TICKS + 1):
        best = max(best, expected_profit(table, cost, bid))
    return best


class Theory(NamedTuple):
    curves: Array  # by cost, the chance that all rivals cost more, and its integral from there up
    prospects: Array  # by reserve, a supplier's table against equilibrium rivals
    purchases: Array  # by reserve, the chance of a deal and the net price that the buyer can expect to pay
    cost_plus: int  # the best constant markup


def spread(count: int) -> Array:
    """Evenly over 0 to 1."""
    return (np.arange(count) + 0.5) / count


def day_costs(count: int) -> Array:
    """Evenly over their distribution."""
    low, high = rules.DAY_COST
    return np.asarray(low * (high / low) ** spread(count))


@compiled
def continuous_bid(terms: Record, curves: Array, cost: float, reserve: int) -> float:
    """At first price, the cost plus the gap that it expects to the next lowest cost or the reserve, if it wins."""
    if terms.format == rules.SECOND_PRICE or cost >= reserve * TICK:
        return cost
    place = (cost / TICK - LOWEST_BID) * _PER_TICK
    below, part = int(place), place % 1
    wins = curves[0, below] * (1 - part) + curves[0, below + 1] * part
    rest = (
        curves[1, below] * (1 - part)
        + curves[1, below + 1] * part
        - curves[1, (reserve - LOWEST_BID) * _PER_TICK]
    )
    return float(min(cost + rest / wins, reserve * TICK))


@compiled
def equilibrium_bid(terms: Record, curves: Array, cost: float, reserve: int) -> int:
    return max(round(continuous_bid(terms, curves, cost, reserve) / TICK), rules.ticks_up(cost))


@compiled
def best_reserve(terms: Record, purchases: Array, value: float) -> int:
    if terms.day_options == 1:
        return round(value / 2 / TICK)  # Myerson's
    best = 0
    for reserve in range(TICKS + 1):
        if expected_savings(purchases, value, reserve) > expected_savings(purchases, value, best):
            best = reserve
    return best


@compiled
def expected_savings(purchases: Array, value: float, reserve: int) -> float:
    return float(value * purchases[reserve, WIN] - purchases[reserve, PAY])


@compiled
def _equilibrium_bids(all_terms: Array, curves: Array, costs: Array, reserve: int) -> Array:
    bids = np.empty(len(costs), np.int64)
    for index in range(len(costs)):
        bids[index] = equilibrium_bid(all_terms[0], curves, costs[index], reserve)
    return bids


def theory_of(arguments: MarketArguments) -> Theory:
    return _theory(arguments.market())


@functools.lru_cache(maxsize=32)
def _theory(arguments: MarketArguments) -> Theory:
    terms, count = arguments.terms(), arguments.suppliers
    drawn = [rules.net_cost(0.0, cost, rules.best_days(terms[0], cost)) for cost in day_costs(_DAY_COSTS)]
    above = np.zeros(len(_COSTS))
    for gain, share in zip(*np.unique(drawn, return_counts=True), strict=True):
        above += np.clip(1 + gain - _COSTS, 0, 1) * share / _DAY_COSTS
    wins, costs, weights = above ** (count - 1), (_COSTS[1:] + _COSTS[:-1]) / 2, -np.diff(above)
    areas = (wins[1:] + wins[:-1]) / 2 * TICK / _PER_TICK
    curves = np.array([wins, np.append(areas[::-1].cumsum()[::-1], 0)])

    tables, purchases = np.zeros((TICKS + 1, 2, len(BIDS))), np.zeros((TICKS + 1, 2))
    for reserve in range(TICKS + 1) if arguments.has_buyer else [TICKS]:
        bids = _equilibrium_bids(terms, curves, costs, reserve)
        chances = chances_of(np.where(bids > reserve, rules.NO_BID, bids), weights)
        rivals = np.tile(chances, (count - 1, 1))
        tables[reserve] = prospects(rivals, reserve, arguments.format == "second_price")
        purchases[reserve] = count * tables[reserve] @ chances

    values = np.interp(spread(20), (0, 1), rules.VALUE)
    reserves = (
        [best_reserve(terms[0], purchases, value) for value in values] if arguments.has_buyer else [TICKS]
    )
    table, at_cost = tables[reserves].mean(axis=0), np.ceil(costs / TICK).astype(int)
    places = (np.minimum(at_cost + markup, BIDS[-1]) - LOWEST_BID for markup in range(TICKS + 1))
    profits = [weights @ (table[PAY, place] - table[WIN, place] * costs) for place in places]
    return Theory(curves, tables, purchases, int(np.argmax(profits)))


@compiled
def equilibrium_move(terms: Record, slot: Record, curves: Array, purchases: Array) -> tuple[int, int]:
    """For whoever is due. In an `rfq`, which has no known equilibrium, it bids as at first price."""
    if slot.seat == rules.BUYER:
        return best_reserve(terms, purchases, slot.value), 0
    days = rules.best_days(terms, slot.day_cost[slot.seat])
    cost = rules.supplier_cost(slot, slot.seat, days)
    return min(equilibrium_bid(terms, curves, cost, slot.reserve) - rules.ticks_up(cost), TICKS), days
