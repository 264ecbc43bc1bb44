"""Writing datasets: episodes played by any policy, or converted from another format."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.progress import track as with_progress

from rllib_envs import registry
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.datasets.minari import write_minari
from rllib_envs.adapters.datasets.rllib_episodes import write_episodes
from rllib_envs.adapters.datasets.shards import Shard
from rllib_envs.adapters.space_maps import numeric_part
from rllib_envs.core.policy import Policy
from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.evaluation.env_setup import EnvSetup, Wrapped
from rllib_envs.experiments.evaluation.policies import Named, resolve, with_opponent
from rllib_envs.experiments.evaluation.printing import plain_console
from rllib_envs.experiments.evaluation.recording_text import write_messages
from rllib_envs.experiments.evaluation.tracks import tracks_of
from rllib_envs.experiments.runs.store import claimed, is_run, open_run, unused_folder
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, Source, refuse_other_overrides
from rllib_envs.experiments.spec.loading import is_experiment, load_experiment, with_prompted_defaults
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.storage import is_uri, local

EPISODES = 1000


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
    explore: bool = False,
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
        explore: Let a trained policy sample its actions, in place of taking the most likely.
    """
    refuse_unknown("format", [format] if format else [], ["rllib", "minari", "messages"])
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}")
    refuse_other_overrides(overrides, ("env", "env_config", "prompt", "max_episode_steps"), "a recording")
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
            with_opponent(p, setup)
            for p in _policies(setup, policy, local(source) if from_run else None, explore)
        ]
        with claimed(folder):
            return write_messages(folder, setup, seated, agent or setup.seats[0], episodes or EPISODES, seed)
    if format == "messages" or any(key.lower().startswith("prompt") for key in overrides or ()):
        raise InputError("messages and prompts are for text envs, and this is not one")
    if experiment:
        setup, count = EnvSetup(experiment), episodes or EPISODES
        if setup.spec.offline:
            raise InputError(f"{setup.spec.id} only plays a dataset back; name the dataset to convert it")
        if experiment.wrappers:
            raise InputError("this has wrappers, so its episodes would not be the env's own")
        refuse_unknown(
            "agent",
            [agent] if agent else [],
            setup.game(1).agents if setup.spec.game else [each for each in setup.agents if each],
        )
        side = agent if agent in setup.agents and agent else setup.agents[0]
        players = _policies(setup, policy, local(source) if from_run else None, explore)
        seen, acted = setup.spaces()[side]
        spaces: Any = numeric_part(seen), acted
        played = [
            tracks_of(setup, p, derive_seed("record", seed, n), side, spaces, count)
            for n, p in enumerate(players)
        ]
        tracks: Iterator[Track] = itertools.chain.from_iterable(zip(*played, strict=True))
        recorded_in = (
            None if setup.spec.multi_agent else {"env": experiment.env, "env_config": experiment.env_config}
        )
    else:
        for name in (
            name for name, value in {"seed": seed, "agent": agent, "explore": explore}.items() if value
        ):
            raise InputError(f"{name} has no effect on a dataset, which is converted as it is")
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


def _policies(setup: EnvSetup, policy: Named | None, run: Path | None, explore: bool) -> list[Policy]:
    if not (named := policy or run):
        raise InputError(f"name who plays, with --policy: one of {', '.join(setup.baselines)}")
    is_list = isinstance(named, str) and not os.path.exists(named)
    names = [name.strip() for name in str(named).split(",")] if is_list else [named]
    settings = ModelSettings().over(setup.experiment.prompt.model_dump(exclude_defaults=True))
    if explore and not any(
        isinstance(name, str | os.PathLike) and (is_uri(name) or os.path.exists(name)) for name in names
    ):
        raise InputError("explore has no effect without a trained policy")
    policies = [resolve(name, setup, settings=settings, explore=explore) for name in names]
    if any(isinstance(each, Wrapped) and each.wrappers for each in policies):
        raise InputError("this run was trained behind wrappers, so its episodes would not be the env's own")
    return policies
