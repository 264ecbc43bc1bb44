"""A recurrent module's rows, grouped into the sequences that gradients flow back through."""

import numpy as np

from rllib_envs.core.compiled import Array, compiled

# A column: how many rows later the same agent's next decision is, or 0 if there is none.
NEXT_ROW = "next_row"
PADDING = -1


def distances(successors: Array, count: int) -> Array:
    """From each row to its successor, if that is among the first `count`."""
    return np.where((successors >= 0) & (successors < count), successors - np.arange(len(successors)), 0)


@compiled
def sequences_of(next_rows: Array, longest: int) -> Array:
    """Sequences x time, of row numbers. An episode is split every `longest` steps, as RLlib splits it."""
    sequence, time, count = np.full(len(next_rows), -1), np.zeros(len(next_rows), np.int64), 0
    for row, distance in enumerate(next_rows):
        if sequence[row] < 0:
            sequence[row], count = count, count + 1
        if distance and time[row] + 1 < longest:
            sequence[row + distance], time[row + distance] = sequence[row], time[row] + 1
    table = np.full((count, time.max() + 1), PADDING)
    for row in range(len(next_rows)):
        table[sequence[row], time[row]] = row
    return table
