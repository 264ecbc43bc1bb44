"""Writing datasets: episodes played by any policy, or converted from another format."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import track as with_progress

from rllib_envs import registry
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.datasets.minari import write_minari
from rllib_envs.adapters.datasets.rllib_episodes import write_episodes
from rllib_envs.adapters.datasets.shards import Shard
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.core.compiled import Array
from rllib_envs.core.episodes import GameEpisodes, play_episodes
from rllib_envs.core.game import Game
from rllib_envs.core.policy import Batch, Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.evaluation.env_setup import EnvSetup, Wrapped
from rllib_envs.experiments.evaluation.language_models import ModelSettings
from rllib_envs.experiments.evaluation.policies import Named, resolve, with_opponent
from rllib_envs.experiments.evaluation.printing import plain_console
from rllib_envs.experiments.evaluation.recording_text import write_messages
from rllib_envs.experiments.runs.store import claimed, is_run, open_run, unused_folder
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, Source, refuse_other_overrides
from rllib_envs.experiments.spec.loading import is_experiment, load_experiment, with_prompted_defaults
from rllib_envs.utils.errors import InputError, refuse_unknown

EPISODES = 1000
_BATCH = 1000


def record(
    source: Source,
    out: Source,
    *,
    policy: Named | None = None,
    episodes: int | None = None,
    seed: int = 0,
    agent: str | None = None,
    format: str | None = None,
    overrides: Overrides | None = None,
) -> int:
    """Write a new dataset and return its number of episodes.

    Args:
        source: A run, a dataset to convert, or with `policy` a preset, env id or TOML file.
        out: A new folder for the dataset.
        policy: Any policy that `eval` takes, or several with commas, which take episodes in turn. By default,
            the run's own.
        episodes: How many to write. By default 1,000, or all of a dataset.
        seed: Decides the episodes.
        agent: In a multi-agent game, whose side to record. By default, the first agent's.
        format: `rllib`, which is the default, or `minari`. A text env is recorded as `messages`, in JSON lines.
        overrides: Changes to the env, or for a text env to the `prompt`, by dotted key.
    """
    refuse_unknown("format", [format] if format else [], ["rllib", "minari", "messages"])
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}")
    refuse_other_overrides(overrides, ("env", "env_config", "prompt"), "a recording")
    folder, from_run = unused_folder(out, ""), is_run(source)
    experiment = None
    if from_run or is_experiment(source) or policy:
        experiment = open_run(source).experiment.live() if from_run else load_experiment(source, overrides)
        experiment = experiment.overridden(overrides)
    if experiment and EnvSetup(experiment).is_text:
        if format not in (None, "messages"):
            raise InputError(f"a text env is recorded as messages, and not in the format {format}")
        setup = EnvSetup(with_prompted_defaults(experiment))
        refuse_unknown("agent", [agent] if agent else [], [each for each in setup.agents if each])
        seated = [
            with_opponent(p, setup) for p in _policies(setup, policy, Path(source) if from_run else None)
        ]
        with claimed(folder):
            return write_messages(folder, setup, seated, agent or setup.seats[0], episodes or EPISODES, seed)
    if format == "messages" or any(key.lower().startswith("prompt") for key in overrides or ()):
        raise InputError("messages and prompts are for text envs, and this is not one")
    if experiment:
        game, count = experiment.spec.make_game(experiment.env_config, 1), episodes or EPISODES
        refuse_unknown("agent", [agent] if agent else [], game.agents)
        players = _policies(EnvSetup(experiment), policy, Path(source) if from_run else None)
        side = game.agents.index(agent) if agent else 0
        played = [
            _played(experiment, p, derive_seed("record", seed, n), side, min(count, _BATCH))
            for n, p in enumerate(players)
        ]
        tracks: Iterator[Track] = itertools.chain.from_iterable(zip(*played, strict=True))
        spaces: Any = spaces_of(game)
        recorded_in = (
            {"env": experiment.env, "env_config": experiment.env_config} if len(game.agents) == 1 else None
        )
    else:
        if seed or agent:
            raise InputError(
                f"{'seed' if seed else 'agent'} has no effect on a dataset, which is converted as it is"
            )
        reader = next(spec.id for spec in registry.specs().values() if spec.offline)
        given = Experiment(env=reader, env_config={"dataset_path": str(source)}).overridden(overrides)
        arguments = DatasetArguments.parse(given.env_config, "record")
        dataset = (shard := Shard(arguments)).dataset
        chosen = sorted(shard.indices.tolist())[:episodes]
        tracks, count = itertools.chain.from_iterable(dataset.read(chosen)), len(chosen) * dataset.agents
        spaces, recorded_in = (dataset.observation_space, dataset.action_space), dataset.recorded_in

    console = plain_console(stderr=True)
    shown = with_progress(
        itertools.islice(tracks, count),
        "Recording",
        count,
        console=console,
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    with claimed(folder):
        if format == "minari":
            return write_minari(folder, spaces, shown)
        return write_episodes(folder, spaces, shown, recorded_in)


def _policies(setup: EnvSetup, policy: Named | None, run: Path | None) -> list[Policy]:
    if not (named := policy or run):
        raise InputError(f"name who plays, with --policy: one of {', '.join(setup.baselines)}")
    is_list = isinstance(named, str) and not os.path.exists(named)
    names = [name.strip() for name in str(named).split(",")] if is_list else [named]
    settings = ModelSettings().over(setup.experiment.prompt.model_dump(exclude_defaults=True))
    policies = [resolve(name, setup, settings=settings) for name in names]
    if any(isinstance(each, Wrapped) for each in policies):
        raise InputError("this run was trained behind wrappers, so its episodes would not be the env's own")
    return policies


class _Recorded(GameEpisodes):
    """Keeps one agent's side of each step."""

    def __init__(self, game: Game, side: int) -> None:
        super().__init__(game, None)
        self._side, self.final = side, game.observations.copy()
        self.steps: list[tuple[Array, ...]] = []

    def step(self, batch: Batch, actions: Any) -> None:
        game: Any = self.game
        seen, playing = game.observations.copy(), self.playing.copy()
        acting = playing & (game.slots["current_player"] == self._side)
        super().step(batch, actions)
        self.steps.append((seen, self.actions, acting, game.rewards[:, self._side] * playing))
        ended = playing & ~self.playing
        self.final[ended] = (game.view_of(self._side) if len(game.agents) > 1 else game.observations)[ended]


def _played(experiment: Experiment, policy: Policy, seed: int, side: int, size: int) -> Iterator[Track]:
    """Endless. Each slot plays one episode at a time to its end, so that short ones are not favoured."""
    game = experiment.spec.make_game(experiment.env_config, size)
    game.seed(seed)
    action_shape = spaces_of(game)[1].shape or ()
    for batches in itertools.count(1):
        play_episodes(recorded := _Recorded(game, side), policy)
        seen, actions, acting, rewards = map(np.stack, zip(*recorded.steps, strict=True))
        if not acting.any() and batches * size >= 100:
            raise InputError(f"the {game.agents[side]} never gets a move with this policy")
        for slot in np.flatnonzero(acting.any(axis=0)):
            turns = np.flatnonzero(acting[:, slot])
            taken = actions[turns, slot].reshape(len(turns), *action_shape)
            yield Track(
                np.vstack([seen[turns, slot], recorded.final[slot]]),
                taken,
                np.add.reduceat(rewards[:, slot], turns),
                True,
                False,
            )
