"""What one side knows, and how a decision becomes offers. The envs and the NegMAS negotiator both play by this.

A side has a record, a `table` with a column for each outcome, and `counts`, the logarithm of how often it
has been offered each value. It reads nothing else. Its utilities are gains: 0 is no deal, and 1 its best outcome.
"""

import math

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing
from rllib_envs.tasks.bargaining.domains import add_up

LEVELS = 21
STYLES = ("the likeliest", "varied", "always new", "its own best first")
LIKELIEST, VARIED, ALWAYS_NEW, BEST_FIRST = range(len(STYLES))
CHOICES = (LEVELS, len(STYLES))
ACCEPT = -1

# The rows of a table: the side's gain, the opponent's estimated utility, and how often each has offered the outcome.
GAIN, RATING, SENT, HEARD = range(4)
ROWS = 4

SIDE = np.dtype(
    [
        ("turn", "i8"),  # the moves that both have made
        ("left", "i8"),  # those that can follow this one
        ("decided", "i8"),  # the first turn at which it can decide again
        ("mark", "i8"),
        ("style", "i8"),
        ("target", "f8"),
        ("is_rated", "?"),
        *((name, "i8") for name in ("heard", "heard_new", "sent", "sent_new", "last_outcome")),
        *((name, "f8") for name in ("first", "last", "best", "mean", "recent", "given")),
        # These are since its last decision.
        *((name, "f8") for name in ("lately_heard", "lately_heard_new", "lately_sent_new", "lately_gained")),
    ],
    align=True,
)

_MARKS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.88, 0.94, 2.0)  # the shares of the time at which it decides
LAST_MOVES = 8  # it also decides at each of its turns among these
ROUNDING = 1e-9

# For each style, what an outcome's rating, its gain and each earlier offer of it count for. Where the ratings
# are level, what is worse for one side is likely to be better for the other.
_PREFERENCES = ((1.0, -0.1, 0.0), (1.0, -0.1, -0.1), (1.0, -0.1, -2.0), (0.0, 1.0, -2.0))
# What the first new offer adds to a count that starts at 1. Later ones are further from the opponent's best, and add less.
_EVIDENCE, _FADING = 3.0, 0.5


@borrowing
def elapsed(side: Record) -> float:
    return float(side.turn / max(side.turn + side.left, 1))


@borrowing
def is_due(side: Record) -> bool:
    """Whether the policy decides before this move. With the last word there is nothing to decide."""
    is_time = side.left < LAST_MOVES or elapsed(side) >= _MARKS[side.mark]
    return bool(is_time and side.left > 0 and side.turn >= side.decided)


@borrowing
def target_at(side: Record, level: float) -> float:
    """Level 0 is the best offer so far or else the reserved value, and level 1 the best outcome."""
    low = max(side.best, 0.0)
    return float(low + level * (1 - low))


@borrowing
def decide(side: Record, level: int, style: int) -> bool:
    """Says whether the action was valid. One that is not holds out for the best outcome."""
    is_valid = 0 <= level < LEVELS and 0 <= style < len(STYLES)
    side.target = target_at(side, level / (LEVELS - 1)) if is_valid else 1.0
    side.style, side.decided = style if is_valid else LIKELIEST, side.turn + 1
    while elapsed(side) >= _MARKS[side.mark]:
        side.mark += 1
    side.lately_heard = side.lately_heard_new = side.lately_sent_new = side.lately_gained = 0.0
    return is_valid


@borrowing
def hear(side: Record, sizes: Array, counts: Array, table: Array, outcome: int, gain: float) -> None:
    """Takes in the opponent's offer. Its `gain` differs from the table's if it lies between a grid's points."""
    if not side.heard:
        side.first = side.best = side.recent = gain
    side.heard += 1
    side.lately_heard += 1
    side.lately_gained += max(gain - side.best, 0.0)
    side.last_outcome, side.last, side.best = outcome, gain, max(side.best, gain)
    side.mean += (gain - side.mean) / side.heard
    side.recent += 0.25 * (gain - side.recent)
    table[HEARD, outcome] += 1
    if table[HEARD, outcome] == 1:
        side.heard_new += 1
        side.lately_heard_new += 1
        side.is_rated, weight = False, _EVIDENCE * side.heard_new**-_FADING
        for issue in range(len(sizes) - 1, -1, -1):
            value = outcome % sizes[issue]
            counts[issue, value] = math.log(math.exp(counts[issue, value]) + weight)
            outcome //= sizes[issue]


@borrowing
def rate(side: Record, sizes: Array, counts: Array, table: Array) -> None:
    """Estimates the opponent's utilities, from 0 to 1, by how often it has offered each value."""
    if side.is_rated:
        return
    side.is_rated, least, most = True, 0.0, 0.0
    for issue in range(len(sizes)):
        low, high = np.inf, -np.inf
        for value in range(sizes[issue]):
            low, high = min(low, counts[issue, value]), max(high, counts[issue, value])
        least, most = least + low, most + high
    scale = 1 / max(most - least, 1e-6)
    add_up(sizes, counts, -least * scale, scale, table[RATING])


@borrowing
def choose(side: Record, sizes: Array, counts: Array, table: Array, outcomes: int) -> int:
    """The outcome that its style prefers, of those that meet its target."""
    rate(side, sizes, counts, table)
    by_rating, by_gain, by_repeat = _PREFERENCES[side.style]
    least = side.target - ROUNDING
    chosen, highest = 0, -np.inf
    for outcome in range(outcomes):
        gain = table[GAIN, outcome]
        if gain >= least:
            merit = by_rating * table[RATING, outcome] + by_gain * gain + by_repeat * table[SENT, outcome]
            if table[HEARD, outcome] and side.style != BEST_FIRST:  # they will hardly refuse their own offer
                merit = 2 + gain
            if merit > highest + ROUNDING:
                chosen, highest = outcome, merit
    return chosen


@borrowing
def move(side: Record, sizes: Array, counts: Array, table: Array, outcomes: int) -> int:
    """`ACCEPT`, or an outcome to offer. With the last word it takes anything that beats no deal."""
    offer = choose(side, sizes, counts, table, outcomes)
    enough = table[GAIN, offer] if side.style == BEST_FIRST else side.target
    is_taken = side.last >= enough - ROUNDING or (side.left == 0 and side.last > 0)
    return ACCEPT if side.heard and is_taken else offer


@borrowing
def send(side: Record, table: Array, outcome: int) -> None:
    side.sent += 1
    side.given = max(side.given, 1 - table[GAIN, outcome])
    table[SENT, outcome] += 1
    if table[SENT, outcome] == 1:
        side.sent_new += 1
        side.lately_sent_new += 1
