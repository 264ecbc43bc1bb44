"""One agent's side of the episodes that a policy plays, in a batched game or in any other env, as a dataset."""

import copy
import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import track as with_progress

from rllib_envs.adapters.datasets import columns
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.episodes import EnvEpisodes, Episode
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.adapters.wrappers import Spaces
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import GameEpisodes, play_episodes
from rllib_envs.core.game import Game
from rllib_envs.core.policy import Agent, Batch, Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.console import plain_console
from rllib_envs.experiments.runs.store import claimed
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import warn

_PATIENCE = 100  # episodes in which the agent has no move


def write(
    folder: Path,
    spaces: Spaces,
    tracks: Iterator[Track],
    count: int,
    kind: str | None,
    played_in: dict[str, Any] | None,
) -> int:
    """Writes the first `count` in this format, and returns how many there were."""
    from rllib_envs.adapters.datasets.minari import write_minari  # each needs libraries of its own
    from rllib_envs.adapters.datasets.rllib_episodes import write_episodes

    console, hidden = plain_console(stderr=True), not sys.stderr.isatty()
    shown = with_progress(
        itertools.islice(tracks, count), "Recording", count, console=console, transient=True, disable=hidden
    )
    with claimed(folder):
        return (
            write_minari(folder, spaces, shown)
            if kind == "minari"
            else write_episodes(folder, spaces, shown, played_in)
        )


def _noting(batch: Batch | None) -> Batch | None:
    return batch and dataclasses.replace(batch, log_probs=np.full(len(batch), np.nan))


def _known(log_probs: Any) -> Array | None:
    return None if np.isnan(log_probs).all() else np.asarray(log_probs, np.float32)


class _RecordedGame(GameEpisodes):
    def __init__(self, game: Game, side: int) -> None:
        super().__init__(game, None)
        self._side, self.final = side, game.observations.copy()
        self.steps: list[tuple[Array, ...]] = []

    def due(self) -> Batch | None:
        return _noting(super().due())

    def step(self, batch: Batch, actions: Any) -> None:
        game: Any = self.game
        seen, playing, log_probs = game.observations.copy(), self.playing.copy(), np.zeros(game.size)
        acting, log_probs[batch.slots] = (
            playing & (game.slots["current_player"] == self._side),
            batch.log_probs,
        )
        super().step(batch, actions)
        self.steps.append((seen, self.actions, log_probs, acting, game.rewards[:, self._side] * playing))
        ended = playing & ~self.playing
        self.final[ended] = (game.view_of(self._side) if len(game.agents) > 1 else game.observations)[ended]


def of_game(game: Game, policy: Policy, seed: int, side: int) -> Iterator[Track]:
    """Each slot plays one episode at a time to its end, so that short ones are not favoured."""
    game.seed(seed)
    action_shape = spaces_of(game)[1].shape or ()
    for batches in itertools.count(1):
        play_episodes(recorded := _RecordedGame(game, side), policy)
        seen, actions, log_probs, acting, rewards = map(np.stack, zip(*recorded.steps, strict=True))
        if not acting.any() and batches * game.size >= _PATIENCE:
            raise InputError(f"the {game.agents[side]} never gets a move with this policy")
        for slot in np.flatnonzero(acting.any(axis=0)):
            turns = np.flatnonzero(acting[:, slot])
            yield Track(
                np.vstack([seen[turns, slot], recorded.final[slot]]),
                actions[turns, slot].reshape(len(turns), *action_shape),
                np.add.reduceat(rewards[:, slot], turns),
                True,
                False,
                log_probs=_known(log_probs[turns, slot]),
            )


class _RecordedEpisode(EnvEpisodes):
    def __init__(self, env: Any, seed: int, agent: Any) -> None:
        self.episode, self._agent = Episode(env, 0, seed), agent
        super().__init__(lambda: env, lambda *_: self.episode, [0])
        self.moves: list[tuple[Any, ...]] = []
        self._last: Any = None

    def due(self) -> Batch | None:
        return _noting(super().due())

    def step(self, batch: Batch, actions: Any) -> None:
        if batch.agents[0] == self._agent and batch.log_probs is not None:
            self._last = copy.deepcopy(batch.observations[0])  # an env may reuse its buffer
            self.moves.append((self._last, copy.deepcopy(actions[0]), batch.log_probs[0], batch.returns[0]))
        super().step(batch, actions)
        self._is_present = not isinstance(seen := self.episode.observation_of(self._agent), str)
        if self._is_present:
            self._last = copy.deepcopy(seen)

    def track(self, spaces: Spaces) -> Track:
        seen, actions, log_probs, earned = zip(*self.moves, strict=True)
        is_cut = self.episode.is_truncated and self._is_present  # else the agent had left before
        return Track(
            columns.stack(spaces[0], [*seen, self._last]),
            columns.stack(spaces[1], actions),
            np.diff([0.0, *earned[1:], self.episode.returns[self._agent]]),
            not is_cut,
            is_cut,
            log_probs=_known(log_probs),
        )


def of_env(
    make_env: Callable[[], Any], policy: Policy, seed: int, agent: Agent, spaces: Spaces
) -> Iterator[Track]:
    env, empty = make_env(), 0
    try:
        for number in itertools.count():
            recorded = _RecordedEpisode(env, derive_seed(seed, number) % 2**31, agent)
            play_episodes(recorded, policy)
            if failure := recorded.episode.failure:
                warn(f"an episode is left out of the recording: {failure}")
            empty = empty + 1 if recorded.episode.failure or not recorded.moves else 0
            if empty == _PATIENCE:
                raise InputError(recorded.episode.failure or f"{agent} never gets a move with this policy")
            if not empty:
                yield recorded.track(spaces)
    finally:
        env.close()
