"""Additive domains, and the measures of a session's result on one.

An outcome gives each issue a value. It is known by its place among all of them, with the last issue changing fastest.
"""

import math

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled
from rllib_envs.core.streams import integer, log_uniform, uniform

MAX_ISSUES, MAX_VALUES = 7, 16
FEWEST_OUTCOMES, MOST_OUTCOMES = 16, 2000

# `worth` is what each value of each issue adds to each seat's utility.
DOMAIN = np.dtype(
    [
        ("issues", "i8"),
        ("outcomes", "i8"),
        ("sizes", "i8", MAX_ISSUES),
        ("reserved", "f8", 2),
        ("worth", "f8", (2, MAX_ISSUES, MAX_VALUES)),
    ],
    align=True,
)
MEASURES = ("utility", "opponent_utility", "welfare", "pareto_distance", "nash_distance")


@borrowing
def generate(slot: Record, domain: Record) -> None:
    """Draws a domain in which each seat's best outcome has a utility of 1."""
    wanted = log_uniform(slot, FEWEST_OUTCOMES, MOST_OUTCOMES)
    issues = min(integer(slot, 2, MAX_ISSUES), int(math.log(wanted) / math.log(2.5)))
    if uniform(slot, 0.0, 1.0) < 0.04:  # haggling over one thing
        issues = 1
    domain.issues, domain.outcomes = issues, 1
    for issue in range(issues):
        even = (wanted / domain.outcomes) ** (1 / (issues - issue))
        room = MOST_OUTCOMES // (domain.outcomes << (issues - issue - 1))
        domain.sizes[issue] = max(min(round(even * log_uniform(slot, 0.7, 1.4)), MAX_VALUES, room), 2)
        domain.outcomes *= domain.sizes[issue]
    _draw_worth(slot, domain)
    highest = 0.6 if uniform(slot, 0.0, 1.0) < 0.5 else 0.0
    for seat in range(2):
        domain.reserved[seat] = uniform(slot, 0.0, highest)


@borrowing
def _draw_worth(slot: Record, domain: Record) -> None:
    conflict, least = uniform(slot, 0.0, 1.3), max(uniform(slot, -0.15, 0.35), 0.0)
    unevenness, worth = uniform(slot, 0.3, 1.3), domain.worth
    for issue in range(domain.issues):
        noise = uniform(slot, 0.0, 0.4) if uniform(slot, 0.0, 1.0) < conflict else 1.0
        for value in range(domain.sizes[issue]):
            worth[0, issue, value] = liking = uniform(slot, 0.0, 1.0)
            worth[1, issue, value] = (1 - noise) * (1 - liking) + noise * uniform(slot, 0.0, 1.0)
    for seat in range(2):
        total = 0.0
        for issue in range(domain.issues):
            weight = (0.1 - math.log(1 - uniform(slot, 0.0, 1.0))) ** unevenness
            _stretch(worth[seat, issue, : domain.sizes[issue]], least * weight, weight)
            total += weight
        for issue in range(domain.issues):
            for value in range(domain.sizes[issue]):
                worth[seat, issue, value] /= total


@borrowing
def _stretch(numbers: Array, low: float, high: float) -> None:
    least, most = np.inf, -np.inf
    for number in numbers:
        least, most = min(least, number), max(most, number)
    for place in range(len(numbers)):
        numbers[place] = low + (high - low) * (numbers[place] - least) / (most - least)


@borrowing
def add_up(sizes: Array, parts: Array, start: float, scale: float, totals: Array) -> None:
    """Gives each outcome `start`, plus `scale` times the sum of its values' `parts`."""
    totals[0], filled = start, 1
    for issue in range(len(sizes) - 1, -1, -1):
        for value in range(sizes[issue] - 1, -1, -1):
            part, block = scale * parts[issue, value], totals[value * filled :]
            for place in range(filled):
                block[place] = totals[place] + part
        filled *= sizes[issue]


@compiled
def utilities_of(domain: Record) -> Array:
    """Each seat's utility of each outcome."""
    utilities = np.empty((2, domain.outcomes))
    for seat in range(2):
        add_up(domain.sizes[: domain.issues], domain.worth[seat], 0.0, 1.0, utilities[seat])
    return utilities


@compiled
def frontier_of(utilities: Array, reserved: Array) -> Array:
    """The Pareto frontier of what both prefer to no deal, from the first seat's best. If nothing is, no deal."""
    rational = [(reserved[0], reserved[1])]
    for outcome in range(utilities.shape[1]):
        if utilities[0, outcome] >= reserved[0] and utilities[1, outcome] >= reserved[1]:
            rational.append((utilities[0, outcome], utilities[1, outcome]))
    rational.sort()
    frontier = [rational[-1]]
    for place in range(len(rational) - 2, -1, -1):
        if rational[place][1] > frontier[-1][1]:
            frontier.append(rational[place])
    return np.array(frontier)


@compiled
def nash_point(frontier: Array, reserved: Array) -> Array:
    """Where the product of the two gains over no deal is largest."""
    best, largest = 0, -1.0
    for place, point in enumerate(frontier):
        product = (point[0] - reserved[0]) * (point[1] - reserved[1])
        if product > largest:
            best, largest = place, product
    return np.asarray(frontier[best])


@compiled
def measure(frontier: Array, reserved: Array, ours: float, theirs: float) -> tuple[float, ...]:
    """The `MEASURES` of a session that left the two seats with these utilities."""
    nearest = np.inf
    for point in frontier:
        nearest = min(nearest, math.hypot(point[0] - ours, point[1] - theirs))
    nash = nash_point(frontier, reserved)
    return ours, theirs, ours + theirs, nearest, math.hypot(nash[0] - ours, nash[1] - theirs)
