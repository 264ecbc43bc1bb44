"""Writing datasets: episodes played by a baseline or a trained run, or converted from another format."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import track as with_progress

from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.datasets.minari import write_minari
from rllib_envs.adapters.datasets.rllib_episodes import write_episodes
from rllib_envs.adapters.datasets.shards import Shard
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.core.game import Game, Player
from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.evaluation.evaluator import trained_player
from rllib_envs.experiments.evaluation.printing import plain_console
from rllib_envs.experiments.runs.store import best_checkpoint, is_run, open_run, unused_folder
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, Source, refuse_other_overrides
from rllib_envs.experiments.spec.loading import PRESETS, load_experiment
from rllib_envs.registry import find_entry
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.files import locked, writing

EPISODES = 1000
_BATCH = 1000


def record(
    source: Source,
    out: Source,
    *,
    policy: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    agent: str | None = None,
    format: str = "rllib",
    overrides: Overrides | None = None,
) -> int:
    """Write a new dataset and return its number of episodes.

    `source` is a run, a dataset, or with `policy` a preset, env id or TOML file. `policy` names a baseline,
    or several with commas, which take episodes in turn. In a duel, one `agent`'s side is recorded.
    """
    refuse_unknown("format", [format], ["rllib", "minari"])
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}")
    refuse_other_overrides(overrides, ("env", "env_config"), "a recording")
    folder, from_run = unused_folder(out, ""), is_run(source)
    if (
        from_run
        or find_entry(source)
        or str(source) in PRESETS
        or Path(source).suffix.lower() == ".toml"
        or policy
    ):
        experiment = open_run(source).experiment.live() if from_run else load_experiment(source, overrides)
        experiment = experiment.overridden(overrides)
        game, count = experiment.entry.make_game(experiment.env_config, 1), episodes or EPISODES
        refuse_unknown("agent", [agent] if agent else [], game.agents)
        players = _players(experiment, game, policy, Path(source) if from_run else None)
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
        given = Experiment(env="Replay-v0", env_config={"dataset_path": str(source)}).overridden(overrides)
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
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            unused_folder(folder, "")  # another process may have got here first
            if format == "minari":
                return write_minari(folder, spaces, shown)
            return write_episodes(folder, spaces, shown, recorded_in)


def _players(experiment: Experiment, game: Game, policy: str | None, run: Path | None) -> list[Player]:
    baselines = experiment.entry.load(experiment.entry.baselines)
    if policy is None:
        if run is None:
            raise InputError(f"name who plays, with --policy: one of {', '.join(baselines)}")
        return [trained_player(best_checkpoint(run), game)]
    names = [name.strip().lower() for name in policy.split(",")]
    refuse_unknown("policy", names, baselines)
    return [baselines[name](game) for name in names]


def _played(experiment: Experiment, player: Player, seed: int, side: int, size: int) -> Iterator[Track]:
    """Endless. Each slot plays one episode at a time to its end, so that short ones are not favoured."""
    game: Any = experiment.entry.make_game(experiment.env_config, size)
    game.seed(seed)
    action_shape = spaces_of(game)[1].shape or ()
    for batches in itertools.count(1):
        game.reset()
        playing, final, steps = np.ones(size, np.bool_), game.observations.copy(), []
        while playing.any():
            actions, seen = np.ascontiguousarray(player(game), np.int64), game.observations.copy()
            acting = playing & (game.slots["current_player"] == side)
            game.step(actions)
            steps.append((seen, actions, acting, game.rewards[:, side] * playing))
            ended = playing & game.slots["done"]
            final[ended] = (game.view_of(side) if len(game.agents) > 1 else game.observations)[ended]
            playing &= ~ended
        seen, actions, acting, rewards = map(np.stack, zip(*steps, strict=True))
        if not acting.any() and batches * size >= 100:
            raise InputError(f"the {game.agents[side]} never gets a move with this policy")
        for slot in np.flatnonzero(acting.any(axis=0)):
            turns = np.flatnonzero(acting[:, slot])
            taken = actions[turns, slot].reshape(len(turns), *action_shape)
            yield Track(
                np.vstack([seen[turns, slot], final[slot]]),
                taken,
                np.add.reduceat(rewards[:, slot], turns),
                True,
                False,
            )
