"""The one episode loop, its result, and its form for a batched game."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Game, Player, as_choices, require_options
from rllib_envs.core.lifecycle import MAX_EPISODE_STEPS, Stepping, endless_episode
from rllib_envs.core.outcomes import as_columns, as_floats
from rllib_envs.core.policy import Batch, GameScript, Policy
from rllib_envs.core.task import RETURN
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite


@dataclasses.dataclass(frozen=True)
class EpisodeResults:
    """One policy's episodes, in the order that every policy meets them."""

    columns: Mapping[str, Array]  # one for each outcome
    clusters: Array  # equal for episodes that are not independent of each other
    unscored: Sequence[int] = ()  # the places of those that a failure cut short, which have no outcome
    returns: Array | None = None  # a column for each agent
    failures: Mapping[str, int] = dataclasses.field(
        default_factory=dict
    )  # how often each cause cut one short
    derived: Sequence[str] = ()  # the columns that have a meaning only as a mean

    def __len__(self) -> int:
        return len(self.clusters)

    def numbers(self, outcome: str) -> Array:
        return as_floats(outcome, self.columns.get(outcome, np.full(len(self), np.nan)))

    def typed_columns(self) -> dict[str, Array]:
        """With NaN for None in a column of numbers, and flags as booleans where every episode has one."""
        kinds = {name: set(map(type, column.tolist())) for name, column in self.columns.items()}
        return {
            name: column
            if str in kinds[name]
            else column.astype(bool if kinds[name] <= {bool, np.bool_} else float)
            for name, column in self.columns.items()
        }

    def only(self, rows: Array) -> "EpisodeResults":
        return dataclasses.replace(
            self,
            columns={name: column[rows] for name, column in self.columns.items()},
            clusters=self.clusters[rows],
            unscored=np.flatnonzero(np.isin(rows, self.unscored)).tolist(),
            returns=None if self.returns is None else self.returns[rows],
        )

    def with_columns(self, columns: Mapping[str, Array]) -> "EpisodeResults":
        return dataclasses.replace(self, columns={**self.columns, **columns})

    def with_return(self) -> "EpisodeResults":
        """With the agents' summed return as an outcome, unless there is one of that name."""
        return dataclasses.replace(
            self, columns={RETURN: np.sum(np.asarray(self.returns), axis=1), **self.columns}
        )


def as_results(
    outcomes: Sequence[Mapping[str, Any] | None], clusters: Sequence[object] | None = None
) -> EpisodeResults:
    """None stands for an episode that has no score."""
    names = np.array([str(cluster) for cluster in clusters or range(len(outcomes))])
    unscored = [place for place, outcome in enumerate(outcomes) if outcome is None]
    return EpisodeResults(
        as_columns([outcome or {} for outcome in outcomes]),
        np.unique(names, return_inverse=True)[1],
        unscored,
    )


def joined(parts: Sequence[EpisodeResults]) -> EpisodeResults:
    """Batches of one game."""
    columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
    returns = np.concatenate([np.asarray(part.returns) for part in parts])
    return EpisodeResults(columns, np.concatenate([part.clusters for part in parts]), returns=returns)


class Episodes(Protocol):
    """Episodes to be played, several at a time."""

    def start(self) -> Array:
        """Begins as many as there is room for, and returns their slots."""

    def due(self) -> Batch | None:
        """None once all are over."""

    def step(self, batch: Batch, actions: Any) -> None: ...

    def results(self) -> EpisodeResults: ...


def play_episodes(episodes: Episodes, policy: Policy) -> EpisodeResults:
    while True:
        if len(begun := episodes.start()):
            policy.reset(begun)
        if (batch := episodes.due()) is None:
            return episodes.results()
        actions: Any = policy.act(batch)
        if isinstance(actions, str | Mapping) or operator.length_hint(actions) != len(batch):
            raise InputError(f"a policy must return a list with one action per move ({len(batch)} here)")
        with Stepping():
            episodes.step(batch, actions)


class GameEpisodes:
    """Exactly one episode in each slot of a game, so that short episodes are not over-counted."""

    def __init__(self, game: Game, seed: int | None, keep_states: bool = False) -> None:
        if seed is not None:
            game.seed(seed)
        game.reset()
        self.game, self.playing = game, np.ones(game.size, np.bool_)
        self.states: list[Array] | None = [] if keep_states else None
        self._names = np.array(game.agents if len(game.agents) > 1 else [None], object)
        self._outcomes, self._returns = game.outcomes.copy(), np.zeros_like(game.rewards)
        self._labels = {name: values.copy() for name, values in game.labels.items()}
        self._clusters, self._steps = game.clusters(), 0

    def start(self) -> Array:
        return np.arange(0 if self._steps else self.game.size)

    def due(self) -> Batch | None:
        if not len(slots := np.flatnonzero(self.playing)):
            return None
        if self._steps == MAX_EPISODE_STEPS:
            raise endless_episode()
        require_options(self.game)
        agents = self.game.slots["current_player"][slots]
        seen = self.game.observations.take(slots, axis=0)
        return Batch(slots, self._names[agents], seen, self._returns[slots, agents], self.game)

    def step(self, batch: Batch, actions: Any) -> None:
        game = self.game
        self.actions = np.zeros((game.size, len(game.choices)), np.int64)
        self.actions[batch.slots] = as_choices(actions, game.action_shape)
        game.step(self.actions)
        self._steps += 1
        np.add(self._returns, game.rewards, out=self._returns, where=self.playing[:, None])
        if self.states is not None:
            self.states.append(
                np.where(self.playing, game.slots, self.states[-1] if self.states else game.slots)
            )
        ended = np.flatnonzero(self.playing & game.slots["done"])
        self._outcomes[ended], self.playing[ended] = game.outcomes[ended], False
        for name, values in game.labels.items():
            self._labels[name][ended] = values[ended]

    def results(self) -> EpisodeResults:
        require_finite(self._returns, "the game", "a reward")
        columns = {name: self._outcomes[name] for name in self._outcomes.dtype.names or ()}
        return EpisodeResults(columns | self._labels, self._clusters, returns=self._returns)


def play_once(game: Game, player: Player, seed: int) -> Mapping[str, Array]:
    """The outcomes of one episode per slot, for a baseline that fits itself."""
    return play_episodes(GameEpisodes(game, seed), GameScript(player)).columns
