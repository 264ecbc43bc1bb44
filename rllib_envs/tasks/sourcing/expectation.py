"""A bid's exact expected profit, given the chances of each rival's bids."""

import numpy as np

from rllib_envs.core.compiled import Array, Record, compiled
from rllib_envs.tasks.sourcing import rules
from rllib_envs.tasks.sourcing.rules import LOWEST_BID, TICK, TICKS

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
    cost, best = rules.own_cost(slot, seat, rules.best_days(terms, slot.day_cost[seat])), 0.0
    for bid in range(rules.ticks_up(cost), TICKS + 1):
        best = max(best, expected_profit(table, cost, bid))
    return best
