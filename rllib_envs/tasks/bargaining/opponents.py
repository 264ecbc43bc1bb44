"""The scripted opponents. Each is drawn from one of five families of tactic, and sees only its own side."""

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing
from rllib_envs.core.concessions import by_clock, in_return
from rllib_envs.core.streams import integer, log_uniform, uniform
from rllib_envs.tasks.bargaining import tactics
from rllib_envs.tasks.bargaining.tactics import ACCEPT, GAIN, ROUNDING, SENT

MIXTURE = "mixture"
FAMILIES = {"time_based": 0.35, "adaptive": 0.2, "tit_for_tat": 0.15, "hardliner": 0.15, "minimal": 0.15}
_TIME_BASED, _ADAPTIVE, _TIT_FOR_TAT, _HARDLINER, _MINIMAL = range(len(FAMILIES))
_NEAREST, _AT_RANDOM = -2, -1  # which outcome above its target it offers, besides a policy's styles

SCRIPT = np.dtype(
    [
        *((name, "i8") for name in ("family", "picking", "panic")),
        *((name, "f8") for name in ("depth", "exponent", "gift", "reciprocity", "noise", "lag", "slack")),
        ("takes_anything", "?"),
    ],
    align=True,
)


@borrowing
def draw(slot: Record, script: Record, chances: Array) -> None:
    lot, script.family = uniform(slot, 0.0, 1.0), 0
    while script.family < len(chances) - 1 and lot >= chances[script.family]:
        lot -= chances[script.family]
        script.family += 1
    script.depth = uniform(slot, 0.0, 0.25) if script.family == _HARDLINER else uniform(slot, 0.15, 1.0)
    script.exponent = log_uniform(slot, 0.4, 40.0)
    script.gift = max(uniform(slot, -0.1, 0.15), 0.0)
    script.reciprocity = uniform(slot, 0.4, 1.4)
    script.noise = max(uniform(slot, -0.2, 0.15), 0.0)
    script.lag = max(uniform(slot, -2.0, 8.0), 0.0)  # the moves by which its clock is slow
    script.slack = max(uniform(slot, -0.1, 0.25), 0.0)  # how far below its target it accepts
    script.picking = integer(slot, _NEAREST, -1 if uniform(slot, 0.0, 1.0) < 0.4 else tactics.BEST_FIRST)
    script.panic = max(integer(slot, -24, 6), 0)  # the last moves, in which it falls back on the best offer
    script.takes_anything = uniform(slot, 0.0, 1.0) < 0.1  # at its last turn


@borrowing
def _target(slot: Record, script: Record, side: Record) -> float:
    elapsed = side.turn / (side.turn + side.left + script.lag)
    given = by_clock(elapsed, script.depth, script.exponent)
    if script.family == _ADAPTIVE:  # the more that it has been offered, the less it gives
        given *= 1 - max(side.best, 0.0)
    if script.family == _TIT_FOR_TAT:
        given = min(given / 2 + in_return(side.best - side.first, 0.0, script.reciprocity), script.depth)
    target = 1 - max(given, script.gift) - uniform(slot, 0.0, script.noise)
    return max(min(target, side.best) if side.left < script.panic else target, ROUNDING)


@borrowing
def move(
    slot: Record, script: Record, side: Record, sizes: Array, counts: Array, table: Array, outcomes: int
) -> int:
    if script.family == _MINIMAL:
        return _concede_minimally(slot, side, table, outcomes)
    side.target = _target(slot, script, side)
    side.style = tactics.LIKELIEST if side.left < script.panic else script.picking
    enough = 0.0 if script.takes_anything and side.left < 2 else max(side.target - script.slack, 0.0)
    if side.heard and side.last > 0 and side.last >= enough - ROUNDING:
        return ACCEPT
    if side.style >= 0:
        return tactics.choose(side, sizes, counts, table, outcomes)
    chosen, lowest = 0, np.inf
    for outcome in range(outcomes):
        if table[GAIN, outcome] >= side.target - ROUNDING:
            key = table[GAIN, outcome] if script.picking == _NEAREST else uniform(slot, 0.0, 1.0)
            if key < lowest:
                chosen, lowest = outcome, key
    return chosen


@borrowing
def _concede_minimally(slot: Record, side: Record, table: Array, outcomes: int) -> int:
    """It goes one outcome down its own ranking for each new offer that it gets, as de Jonge proposed in 2022."""
    fresh, highest, repeated, place = -1, 0.0, 0, integer(slot, 1, max(side.sent_new, 1))
    for outcome in range(outcomes):
        if table[SENT, outcome]:
            place -= 1
            repeated = outcome if place == 0 else repeated
        elif table[GAIN, outcome] > highest:
            fresh, highest = outcome, table[GAIN, outcome]
    concedes = fresh >= 0 and side.sent_new <= side.heard_new
    if side.heard and side.last >= (highest if concedes else 1 - side.given) - ROUNDING:
        return ACCEPT
    return fresh if concedes else repeated
