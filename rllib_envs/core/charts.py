"""A task's own charts, as data. A run stores them, so its report needs neither the task nor its code."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import GameEpisodes, play_episodes
from rllib_envs.core.game import Game
from rllib_envs.core.policy import Policy
from rllib_envs.utils.errors import InputError, unknown


@dataclasses.dataclass(frozen=True)
class Series:
    """One set of points in a chart.

    Args:
        name: Its name in the legend.
        x: Numbers, or for bars also names.
        y: A number for each `x`.
        kind: `line`, `points`, `bars`, `stacked` for bars on top of one another, or `reference` for a dashed line.
        low: With `high`, the lower edge of a band around a line.
        high: Its upper edge.
    """

    name: str
    x: Sequence[Any] | Array
    y: Sequence[Any] | Array
    kind: Literal["line", "points", "bars", "stacked", "reference"] = "line"
    low: Sequence[Any] | Array | None = None
    high: Sequence[Any] | Array | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("line", "points", "bars", "stacked", "reference"):
            raise unknown("kind of series", self.kind, ("line", "points", "bars", "stacked", "reference"))
        for name in ("x", "y", "low", "high"):
            if (values := getattr(self, name)) is not None:
                if len(values) != len(self.x):
                    raise InputError(f"the series {self.name!r} has {len(self.x)} x and {len(values)} {name}")
                object.__setattr__(self, name, np.asarray(values).tolist())


@dataclasses.dataclass(frozen=True)
class Chart:
    """One chart in a report.

    Args:
        title: Its heading.
        series: What it draws.
        x_label: The name of the horizontal axis.
        y_label: The name of the vertical axis.
        x_unit: `%` to show shares as percentages, or a sign such as `$` to put before each number.
        y_unit: The same for the vertical axis.
        note: A sentence below it.
        section: A heading to put it under, with the others that have the same.
    """

    title: str
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    x_unit: str = ""
    y_unit: str = ""
    note: str = ""
    section: str = ""


@dataclasses.dataclass(frozen=True)
class Table:
    """Text that a report shows as it is. A task's `charts` may give these among its charts."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    section: str = ""


@dataclasses.dataclass(frozen=True)
class ChartData:
    """What a task's `charts` function draws from.

    Args:
        outcomes: The policy's episodes, as an array for each outcome. NaN means that one does not apply.
        policies: The metrics, such as `price_mean`, of the policy and then of each baseline, by name.
        game: For a numeric task, the game that was played.
        states: With a game, its `slots` after each step, in an array of steps by episodes. An episode's last
            state is repeated once it is done.
        policy: With a game, the policy itself, which `play` can put in a changed game with the same spaces.
    """

    outcomes: Mapping[str, Array]
    policies: Mapping[str, Mapping[str, Any]]
    game: Game | None = None
    states: Array | None = None
    policy: Policy | None = None

    def play(self, game: Game, seed: int = 0) -> Mapping[str, Array]:
        """The policy's outcomes in one episode for each slot of this game."""
        assert self.policy
        return play_episodes(GameEpisodes(game, seed), self.policy).columns

    def bars(self, title: str, metrics: Mapping[str, str], y_label: str) -> list[Chart]:
        """A chart that compares the policies on these metrics, each with its label. None if they are absent."""
        first = next(iter(metrics))
        if not self.policies or not all(first in own for own in self.policies.values()):
            return []
        series = [
            Series(
                name,
                [name] if len(metrics) == 1 else [*metrics.values()],
                [own.get(m) for m in metrics],
                "bars",
            )
            for name, own in self.policies.items()
        ]
        return [Chart(title, series, y_label=y_label, y_unit="%" * first.endswith("_rate"))]
