"""The few packages that can be best for anyone, found one issue at a time.

The bound and the duel's metrics all prefer more worth and less cost, so they need only the packages that no
other beats on both.
"""

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.tasks.negotiation import contracts

COST, WORTH, PACKAGE = range(3)  # the columns of a list of packages
FEW, MAX_KEPT = 64, 8192  # so few are quicker to list than to compare


def room_for(packages: int) -> Array:
    return np.empty((3, min(packages, 2 * MAX_KEPT + 4), 3))


@compiled
def best_share(terms: Record, slot: Record, issue: int) -> float:
    """Of the issue's value with the most surplus."""
    if terms.options[issue] == 1:
        return 0.0
    return float(
        round(min(slot.weight[issue] / (2 * slot.cost[issue]), 1.0) / terms.step[issue]) * terms.step[issue]
    )


@borrowing
def efficient(terms: Record, slot: Record, room: Array, loss: float) -> tuple[int, int, float]:
    """Lists them, and returns which list in `room` it is, its length, and the worth it may miss.

    That is 0, unless issues of very different sizes make more than `MAX_KEPT` packages efficient. Values that give
    up more surplus than `loss` are left out.
    """
    known, count, missed = 0, 1, 0.0
    room[0, 0, COST], room[0, 0, WORTH], room[0, 0, PACKAGE] = slot.floor, 0.0, contracts.STANDARD
    for issue in range(terms.issues):
        share = best_share(terms, slot, issue)
        surplus = (slot.weight[issue] - slot.cost[issue] * share) * share
        best, size, is_thinned, peak = known, count if surplus <= loss else 0, False, share
        for position in range(1, terms.options[issue]):
            share = position * terms.step[issue]
            cost, worth = slot.cost[issue] * share**2, slot.weight[issue] * share
            if (
                share > peak and worth - cost <= surplus - terms.tick
            ):  # more than rounding the price could save
                break
            if worth - cost < surplus - loss:
                continue
            added = cost, worth, float(position * contracts.one_step(issue))
            if terms.packages <= FEW:
                for row in range(count):
                    for column in range(3):
                        room[known, size + row, column] = room[known, row, column] + added[column]
                size += count
                continue
            out = (known + 1) % 3 if best == known else 3 - known - best
            best, size = out, _merge(terms, room, (best, size), (known, count), added, out)
            if size > MAX_KEPT:
                size, is_thinned = _thin(room, best, size, slot.total_weight / MAX_KEPT), True
        known, count, missed = best, size, missed + is_thinned * slot.total_weight / MAX_KEPT
    return known, count, missed


@borrowing
def _merge(
    terms: Record,
    room: Array,
    first: tuple[int, int],
    second: tuple[int, int],
    added: tuple[float, float, float],
    out: int,
) -> int:
    """Two lists merge by rising cost, with `added` on the second. Only efficient, affordable packages stay."""
    (one, one_size), (two, two_size) = first, second
    size, at_one, at_two, most = 0, 0, 0, -1.0
    while at_one < one_size or at_two < two_size:
        if at_two == two_size or (
            at_one < one_size and room[one, at_one, COST] <= room[two, at_two, COST] + added[COST]
        ):
            cost = room[one, at_one, COST]
            worth = room[one, at_one, WORTH]
            package = room[one, at_one, PACKAGE]
            at_one += 1
        else:
            cost, worth = room[two, at_two, COST] + added[COST], room[two, at_two, WORTH] + added[WORTH]
            package = room[two, at_two, PACKAGE] + added[PACKAGE]
            at_two += 1
        if size and cost > (terms.budget + 1) * terms.tick:
            break
        if worth > most:
            room[out, size, COST], room[out, size, WORTH], room[out, size, PACKAGE] = cost, worth, package
            size, most = size + 1, worth
    return size


@borrowing
def _thin(room: Array, which: int, size: int, width: float) -> int:
    """Only the cheapest package in each band of worth stays."""
    kept = 1
    for row in range(1, size):
        if int(room[which, row, WORTH] / width) > int(room[which, kept - 1, WORTH] / width):
            for column in range(3):
                room[which, kept, column] = room[which, row, column]
            kept += 1
    return kept
