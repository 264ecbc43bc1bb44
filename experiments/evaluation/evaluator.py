"""Playing numeric policies on the same fresh episodes, without Ray."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rllib_envs import registry
from rllib_envs.adapters.episodes import Episode, Transcript, narrator_of
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.adapters.user_env import UserEnv
from rllib_envs.core.compiled import Array
from rllib_envs.core.game import CLUSTER, Game, Player, play_once
from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.evaluation.summaries import Played, as_played
from rllib_envs.experiments.runs.store import EvaluationFailed
from rllib_envs.experiments.spec.experiment import Experiment, Overrides
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import add_to_path

MAX_EPISODES = 1_000_000
FIRST_SEED = derive_seed("final evaluation")
_BATCH = 4000
_PICTURED_EPISODES = 2000


def require_spaces(policy: Any, seen: Any, acted: Any, advice: str = "") -> None:
    if (policy.observation_space.shape, policy.action_space) != (seen.shape, acted):
        raise InputError(
            f"the policy was trained on other spaces than this env's "
            f"({policy.observation_space.shape} and {policy.action_space}, "
            f"not {seen.shape} and {acted}); set env_config to match{advice}"
        )


def _load(checkpoint: Path, agent: str | None = None) -> Any:
    from rllib_envs.experiments.evaluation.trained import load_policy  # baselines need neither Ray nor torch

    return load_policy(checkpoint, agent=agent)


def side_by_side(policies: Sequence[Callable[[Array], Array]]) -> Player:
    """A player from each agent's function of its observations."""

    def play(played: Game) -> Array:
        actions = np.zeros((played.size, len(played.choices)), np.int64)
        for agent, policy in enumerate(policies):
            rows = np.flatnonzero(played.slots["current_player"] == agent)
            if len(rows):
                actions[rows] = policy(played.observations[rows]).reshape(len(rows), -1)
        return actions

    return play


def trained_player(checkpoint: Path, game: Game) -> Player:
    policies = [_load(checkpoint, agent if len(game.agents) > 1 else None) for agent in game.agents]
    for policy in policies:
        require_spaces(policy, *spaces_of(game), game.advice_on_spaces())
    return side_by_side(policies)


def extremes(scores: Sequence[Any] | Array) -> dict[str, int]:
    """The positions of the best, median and worst."""
    order = np.argsort(np.nan_to_num(np.array(scores, np.float64), nan=-np.inf), kind="stable")
    return {"best": int(order[-1]), "median": int(order[len(order) // 2]), "worst": int(order[0])}


class Evaluator(ABC):
    """An experiment's env as its last word is measured: on the test split, unless an override says not."""

    def __init__(self, experiment: Experiment, episodes: int | None, overrides: Overrides | None) -> None:
        wanted = experiment.overridden(overrides)
        self.entry = wanted.entry
        if not self.entry.baselines:
            raise InputError(
                f"{self.entry.id} has no baselines; train replay-bc or replay-marwil, and evaluate that run"
            )
        kept = wanted.env_config.keys() - {"split"}  # a run's own split is the training one
        final = {
            f"env_config.{key}": value for key, value in self.entry.final_arguments.items() if key not in kept
        }
        self.experiment = wanted.overridden(final | dict(overrides or {}))
        default = wanted.evaluation.final_episodes or self.entry.final_episodes
        self.episodes = default if episodes is None else episodes
        if not 1 <= self.episodes <= MAX_EPISODES:
            raise InputError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}")
        self.ranges = self.entry.ranges(self.experiment.env_config)
        self.baselines: Mapping[str, Callable[[Any], Player]] = self.entry.load(self.entry.baselines)

    def make_env(self) -> Any:
        add_to_path(self.experiment.module_folder)
        return registry.make(self.entry.id, **self.experiment.env_config)

    def seed_of(self, episode: int) -> int:
        """Other people's envs get a smaller one, since many take only 32 bits."""
        return (FIRST_SEED % 2**30 if self.experiment.is_foreign else FIRST_SEED) + episode

    def require_fit(self, policy: Any) -> None:
        with contextlib.closing(self.make_env()) as env:
            spaces = (env.observation_space, env.action_space)
            advice = env.game.advice_on_spaces() if self.entry.game else ""
        seen, acted = (space["buyer"] if self.entry.multi_agent else space for space in spaces)
        require_spaces(policy, seen, acted, advice)

    def baseline(self, name: str) -> Callable[[Any], Player]:
        if name.lower() not in self.baselines:
            raise unknown("policy", name, self.baselines)
        return self.baselines[name.lower()]

    @abstractmethod
    def play_baseline(self, name: str) -> Played: ...


class GameEvaluator(Evaluator):
    def game(self, size: int) -> Game:
        return self.entry.make_game(self.experiment.env_config, size)

    def play(self, player: Player) -> Played:
        batches = [
            play_once(self.game(min(_BATCH, self.episodes - start)), player, self.seed_of(start))
            for start in range(0, self.episodes, _BATCH)
        ]
        columns = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        clusters = columns.pop(CLUSTER)
        return Played(columns, clusters)

    def play_baseline(self, name: str) -> Played:
        return self.play(self.baseline(name)(self.game(1)))

    def play_checkpoint(self, checkpoint: Path) -> Played:
        return self.play(trained_player(checkpoint, self.game(1)))

    def details(self, checkpoint: Path) -> dict[str, Any]:
        """What the report shows of a policy, beyond its metrics."""
        entry, game = self.entry, self.game(min(self.episodes, _PICTURED_EPISODES))
        player, env = trained_player(checkpoint, game), self.make_env()
        played = play_once(game, player, FIRST_SEED)

        def retold(number: int) -> Transcript:
            episode = Episode(env, number, self.seed_of(number), narrator_of(entry))
            shape = spaces_of(game)[1].shape
            return episode.finished_by(lambda *_: player(env.game).reshape(shape)[()]).transcript()

        return {
            "count": game.size,
            "episodes": {rank: retold(number) for rank, number in extremes(played[entry.headline]).items()},
            "deal_prices": played["deal_price"][played["deal"]].tolist() if "deal" in played else [],
        } | (entry.load(entry.pictures)(game, player, FIRST_SEED) if entry.pictures else {})


class EnvEvaluator(Evaluator):
    """One env, an episode at a time. Episodes are the same for every policy if the env honours seeds."""

    def make_env(self) -> Any:
        return UserEnv(self.experiment.user_env_config())

    def play_baseline(self, name: str) -> Played:
        return self._played(self._episodes(self.baseline(name), self.episodes))

    def play_checkpoint(self, checkpoint: Path) -> Played:
        return self._played(self._episodes(self._agent(checkpoint), self.episodes))

    def details(self, checkpoint: Path) -> dict[str, Any]:
        episodes = self._episodes(self._agent(checkpoint), min(self.episodes, 30), keep_steps=True)
        ranked = extremes(self._played(episodes).numbers(self.entry.headline))
        return {"count": len(episodes), "episodes": {r: episodes[n].transcript() for r, n in ranked.items()}}

    def _agent(self, checkpoint: Path) -> Callable[[Any], Player]:
        self.require_fit(policy := _load(checkpoint))
        return lambda _: lambda env: policy.for_env(env.last_observation)

    def _episodes(
        self, make_player: Callable[[Any], Player], count: int, keep_steps: bool = False
    ) -> list[Episode]:
        episodes = []
        with contextlib.closing(self.make_env()) as env:
            player = make_player(env)
            for number in range(count):
                episodes.append(
                    Episode(env, number, self.seed_of(number)).finished_by(lambda *_: player(env))
                )
                if not keep_steps:
                    episodes[-1].steps.clear()
        return episodes

    def _played(self, episodes: list[Episode]) -> Played:
        if all(each.failure for each in episodes):
            raise EvaluationFailed(f"no episode could be scored: {episodes[0].failure}")
        played = as_played([None if each.failure else each.outcome_with_return() for each in episodes])
        names = [name for name, column in played.columns.items() if str not in set(map(type, column))]
        if self.entry.headline not in names:
            raise unknown("headline", self.entry.headline, names)
        return played


def evaluator_for(
    experiment: Experiment, episodes: int | None = None, overrides: Overrides | None = None
) -> GameEvaluator | EnvEvaluator:
    return (EnvEvaluator if experiment.is_foreign else GameEvaluator)(experiment, episodes, overrides)
