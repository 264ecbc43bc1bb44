"""Playing policies on the same fresh episodes, without Ray."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rllib_envs import registry
from rllib_envs.compiled import Array
from rllib_envs.experiments.experiment import Experiment, Overrides, Source
from rllib_envs.experiments.summaries import Played
from rllib_envs.experiments.text_play import function_player, play_texts
from rllib_envs.faces import spaces_of
from rllib_envs.game import Game, Player, play_once
from rllib_envs.streams import derive_seed
from rllib_envs.validation import InputError, unknown

TEXT_EPISODES = 100
MAX_EPISODES = 10_000_000
_BATCH = 4000
FIRST_SEED = derive_seed("final evaluation")


def require_spaces(policy: Any, game: Game) -> None:
    seen, acted = spaces_of(game)
    if (policy.observation_space.shape, policy.action_space) != (seen.shape, acted):
        raise InputError(
            f"the policy was trained on other spaces than this env's ({policy.action_space}, not {acted}); "
            "set env_config to match, or train with shared_spaces=true to move between tasks"
        )


def trained_player(checkpoint: Path, game: Game) -> Player:
    from rllib_envs.experiments.policies import load_policy  # baselines need neither Ray nor torch

    policies = [
        load_policy(checkpoint, agent=agent if len(game.agents) > 1 else None) for agent in game.agents
    ]
    for policy in policies:
        require_spaces(policy, game)

    def play(played: Game) -> Array:
        actions = np.zeros((played.size, len(played.choices)), np.int64)
        for agent, policy in enumerate(policies):
            rows = np.flatnonzero(played.slots["mover"] == agent)
            if len(rows):
                actions[rows] = policy(played.observations[rows]).reshape(len(rows), -1)
        return actions

    return play


class Arena:
    def __init__(self, experiment: Experiment, episodes: int | None, overrides: Overrides | None) -> None:
        wanted = experiment.overridden(overrides)
        self.entry = wanted.entry
        if not self.entry.baselines:
            raise InputError(
                f"{self.entry.id} has no baselines; train replay-bc or replay-marwil, and evaluate that run"
            )
        # A run's own split is the training one, so only an override keeps evaluation off the test split.
        kept = wanted.env_config.keys() - {"split"}
        final = {
            f"env_config.{key}": value for key, value in self.entry.final_arguments.items() if key not in kept
        }
        self.experiment = wanted.overridden(final | dict(overrides or {}))
        default = TEXT_EPISODES if self.entry.is_text else self.entry.final_episodes
        self.episodes = default if episodes is None else episodes
        if not 1 <= self.episodes <= MAX_EPISODES:
            raise InputError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}")
        self.baselines: Mapping[str, Callable[[Any], Player]] = self.entry.load(self.entry.baselines)

    def game(self, size: int) -> Game:
        return self.entry.make_game(self.experiment.env_config, size)

    def play(self, player: Player) -> Played:
        batches = [
            play_once(self.game(min(_BATCH, self.episodes - start)), player, FIRST_SEED + start)
            for start in range(0, self.episodes, _BATCH)
        ]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def play_baseline(self, name: str) -> Played:
        return self.play(self._baseline(name)(self.game(1)))

    def play_text(self, policy: str, transcripts: Source | None) -> Played:
        env_id, env_config = self.entry.id, self.experiment.env_config
        env = registry.make(env_id, **env_config)
        script = None if ":" in policy else self._baseline(policy)(env)
        player = (
            function_player(policy) if script is None else lambda envs, _: [script(each) for each in envs]
        )
        try:
            file = None if transcripts is None else Path(transcripts).open("x", encoding="utf-8")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot create {transcripts}: {error.strerror}") from None
        with file or contextlib.nullcontext():
            return play_texts(env_id, env_config, player, self.episodes, FIRST_SEED, file)

    def _baseline(self, name: str) -> Callable[[Any], Player]:
        if name.lower() not in self.baselines:
            raise unknown("policy", name, self.baselines)
        return self.baselines[name.lower()]
