"""The functions that an `EnvSpec` names, as types. The arguments of the env are always its own `Settings` class."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import gymnasium as gym

from rllib_envs.core.charts import Chart, ChartData, Table
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.game import Game
from rllib_envs.core.outcomes import Columns
from rllib_envs.core.policy import Policy
from rllib_envs.core.task import EnvSpec

Env: TypeAlias = gym.Env[Any, Any]


class MakeGame(Protocol):
    def __call__(self, arguments: Any, size: int, /) -> Game:
        """Builds a batch of `size` slots."""


class MakeEnv(Protocol):
    def __call__(self, arguments: Any, /) -> Env:
        """Builds one `TextEnv`, Gymnasium env or `MultiAgentEnv`."""


class Baseline(Protocol):
    def __call__(self, game_or_env: Any, /) -> Callable[[Any], Any] | Policy:
        """Fits itself once, and returns a function from a game to all slots' actions, or from an env to one.

        It raises `NotApplicable` if it does not exist for these arguments.
        """


class Optimum(Protocol):
    def __call__(self, arguments: Any, /) -> float:
        """Gives the best expected headline of a policy that sees no secrets, or raises `NotApplicable`."""


class Derive(Protocol):
    def __call__(
        self, arguments: Any, outcomes: Columns, policy: Policy | None, /
    ) -> Mapping[str, float | Array]:
        """Gives metrics that belong to no one episode. The policy is None unless the env is a game."""


class Narrate(Protocol):
    def __call__(self, env: Any, action: Any, /) -> tuple[str, str]:
        """Puts a numeric env's situation into words, and then the action that it is about to get."""


class Ending(Protocol):
    def __call__(self, arguments: Any, transcript: Any, /) -> str:
        """Says in a sentence how an episode ended."""


class Charts(Protocol):
    def __call__(self, data: ChartData, /) -> Sequence[Chart | Table]:
        """Gives the task's own charts for the report."""


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """Values of one argument, under each of which a run's policy is also scored, beside one baseline."""

    argument: str
    values: Sequence[str]
    held_out: Collection[str]  # those that training never met
    baseline: str
    outcomes: Sequence[str]  # to show; the first is compared with the baseline's


class MakeBreakdown(Protocol):
    def __call__(self, arguments: Any, /) -> Breakdown | None:
        """Is given the arguments that a run trained with."""


@dataclasses.dataclass(frozen=True)
class Played:
    """Episodes that a task's own command played outside its envs, for `report_played`.

    Args:
        spec: It gives their name, and the metrics to show.
        arguments: Whatever decides the episodes. Results with the same name and arguments share a table.
        policy: The name of the policy that is judged.
        seeds: Its results, for each seed that it was trained from, or under None.
        baselines: The others' results, on the same episodes and in the same order.
        charts: Charts for the report, and tables for both it and the terminal.
        notes: Sentences to put under the results.
    """

    spec: EnvSpec
    arguments: Mapping[str, object]
    policy: str
    seeds: Mapping[int | None, EpisodeResults]
    baselines: Mapping[str, EpisodeResults]
    charts: Sequence[Chart | Table] = ()
    notes: Sequence[str] = ()
