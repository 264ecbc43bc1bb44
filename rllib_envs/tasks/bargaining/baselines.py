"""The bargaining baselines. Each reads only the observation, so it can also play in NegMAS."""

import dataclasses
from collections.abc import Callable

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.concessions import by_clock
from rllib_envs.core.game import Game, Player
from rllib_envs.tasks.bargaining import encoding
from rllib_envs.tasks.bargaining.tactics import ALWAYS_NEW, LEVELS, LIKELIEST, VARIED


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A level that falls with the clock, whatever the opponent does."""

    exponent: float
    start: float = 1.0
    end: float = 0.0
    last_offer: float = 0.0  # the level of an offer that the opponent can only take or leave
    style: int = VARIED

    def __call__(self, observations: Array) -> Array:
        rows = np.atleast_2d(observations)
        depth, times = self.start - self.end, encoding.quantity(rows, encoding.ELAPSED).tolist()
        levels = np.array([self.start - by_clock(max(time, 0.0), depth, self.exponent) for time in times])
        actions = np.stack([np.rint(levels * (LEVELS - 1)), np.full(len(rows), self.style)], axis=1)
        is_last = encoding.quantity(rows, encoding.LAST_OFFER) > 0.5
        actions[is_last] = round(self.last_offer * (LEVELS - 1)), LIKELIEST
        return actions.astype(np.int64).reshape(*observations.shape[:-1], 2)


SCHEDULES = {
    "boulware": Schedule(5.0),
    "linear": Schedule(1.0),
    "conceder": Schedule(1 / 3),
    # The best that a search over the five numbers found, against the mixture on generated domains.
    "schedule": Schedule(2.2, 1.0, 0.25, 0.0, ALWAYS_NEW),
}


def _baseline(schedule: Schedule) -> Callable[[Game], Player]:
    return lambda _: lambda game: schedule(game.observations)


BASELINES = {name: _baseline(schedule) for name, schedule in SCHEDULES.items()}
