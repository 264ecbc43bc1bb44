"""What a policy sees of its side: numbers that mean the same on any domain and at any deadline."""

import math

from rllib_envs.core.compiled import Array, Record, borrowing
from rllib_envs.core.fields import Field
from rllib_envs.tasks.bargaining import tactics
from rllib_envs.tasks.bargaining.domains import MOST_OUTCOMES
from rllib_envs.tasks.bargaining.tactics import GAIN, LAST_MOVES, RATING, SENT

FEWEST_ROUNDS, MOST_ROUNDS = 10, 250  # of a session whose deadline is drawn
_LEVELS = (0.1, 0.3, 0.55, 0.8)
_SCALE, _OFFSET = 3.0, -1.5

FIELDS = [
    Field(name, meaning, size, _SCALE, _OFFSET)
    for name, meaning, size in (
        ("elapsed", "the share of the time that has gone", 1),
        ("moves_left", "the moves that can follow, in eighths up to 1", 1),
        ("last_word", "whether it has the last word, and whether this is the last offer", 2),
        ("size", "the rounds and the outcomes, on a log scale up to 250 and 2,000", 2),
        ("offers", "the gain from their first, last, best, mean and recent offers", 5),
        ("progress", "four times the rise in their best offer since the last decision", 1),
        ("new", "the shares of their offers and of its own that were new, in all and lately", 4),
        ("variety", "how many different offers they made, on a log scale, and how many more than it did", 2),
        ("stance", "its target, and the most that it has given up", 2),
        ("their_last", "their estimated utility of their last offer", 1),
        ("typical", "its mean gain over all outcomes", 1),
        ("frontier", "their best estimated utility above four levels", len(_LEVELS)),
        ("room", "the outcomes above those levels that it has yet to offer, on a log scale", len(_LEVELS)),
    )
]
SIZE = sum(field.size for field in FIELDS)
ELAPSED, LAST_OFFER = 0, 3
_FRONTIER, _ROOM = SIZE - 2 * len(_LEVELS), SIZE - len(_LEVELS)


def quantity(observations: Array, index: int) -> Array:
    return (observations[:, index] - _OFFSET) / _SCALE


@borrowing
def _log_share(count: float, most: float) -> float:
    return math.log1p(count) / math.log1p(most)


@borrowing
def observe(side: Record, sizes: Array, counts: Array, table: Array, outcomes: int, out: Array) -> None:
    tactics.rate(side, sizes, counts, table)
    for index in range(SIZE):
        out[index] = 0.0
    total = 0.0
    for outcome in range(outcomes):
        total += table[GAIN, outcome]
    for place, level in enumerate(_LEVELS):
        target, highest, room = tactics.target_at(side, level) - tactics.ROUNDING, 0.0, 0
        for outcome in range(outcomes):
            if table[GAIN, outcome] >= target:
                highest, room = max(highest, table[RATING, outcome]), room + (table[SENT, outcome] == 0)
        out[_FRONTIER + place], out[_ROOM + place] = highest, _log_share(room, MOST_ROUNDS)
    lately = max(side.lately_heard, 1.0)
    numbers = (
        tactics.elapsed(side),
        side.left / LAST_MOVES,
        1.0 - side.left % 2,
        1.0 if side.left == 1 else 0.0,
        _log_share((side.turn + side.left + 1) / 2, MOST_ROUNDS),
        _log_share(outcomes, MOST_OUTCOMES),
        side.first,
        side.last,
        side.best,
        side.mean,
        side.recent,
        4 * side.lately_gained,
        side.heard_new / max(side.heard, 1),
        side.sent_new / max(side.sent, 1),
        side.lately_heard_new / lately,
        side.lately_sent_new / lately,
        _log_share(side.heard_new, MOST_ROUNDS),
        0.5 + 0.5 * math.tanh((side.heard_new - side.sent_new) / 3),
        side.target,
        side.given,
        table[RATING, side.last_outcome],
        total / outcomes,
    )
    for index, number in enumerate(numbers):
        out[index] = number
    for index in range(SIZE):
        out[index] = _OFFSET + _SCALE * min(max(out[index], -1.0), 1.0)
