"""A dataset in the place of an env. Its episodes are recorded ones, on which a policy's actions are compared."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rllib_envs.adapters.datasets import agreement, opening
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.dataset import Track
from rllib_envs.adapters.datasets.shards import Shard, split_of
from rllib_envs.adapters.episodes import Episode
from rllib_envs.adapters.space_maps import Layout, SpaceMap
from rllib_envs.adapters.wrappers import Spaces
from rllib_envs.core.episodes import EpisodeResults, as_results
from rllib_envs.core.policy import Agent, Batch, Policy
from rllib_envs.experiments.envs import trajectories
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.spec.identity import episodes_id
from rllib_envs.utils.errors import InputError


class DatasetFactory(EnvFactory):
    @functools.cached_property
    def dataset(self) -> opening.Flattened:
        """What an offline algorithm learns from."""
        arguments = DatasetArguments.parse(self.arguments | {"flatten": False}, self.spec.id)
        return opening.Flattened(opening.open_dataset(arguments))

    def fingerprint(self) -> str:
        return opening.fingerprint(self.dataset)

    @functools.cached_property
    def episodes_id(self) -> str:
        return episodes_id(self.spec.id, {"split": "test"} | self.arguments, [], self.fingerprint())

    def spaces(self) -> dict[Agent, Spaces]:
        return {None: self.dataset.own_spaces}

    def for_numbers(self, policy: Policy) -> Policy:
        """The dataset is flattened already, as the module saw it in training."""
        network: Policy = getattr(policy, "network", policy)
        return network

    def space_maps(self, layout: Layout) -> dict[Agent, SpaceMap]:
        return {None: SpaceMap.of(*self.dataset.own_spaces, Layout(flatten=True))}

    def play(
        self,
        policy: Policy,
        numbers: Sequence[int] | None = None,
        at_once: int | None = None,
        on_end: Callable[[Episode], object] = lambda _: None,
    ) -> EpisodeResults:
        """Plays every episode of the held-out split."""
        dataset = self.dataset
        chosen = split_of(dataset, self.arguments.get("split", "test"))

        def compared(track: Track) -> dict[str, Any]:
            slots = np.arange(len(track.rewards))
            batch = Batch(
                slots, np.full(len(slots), None), track.observations[:-1], np.zeros(len(slots)), None
            )
            return agreement.outcome(dataset.action_space, [track], [list(policy.act(batch))])

        outcomes = [compared(track) for (track,) in dataset.read(chosen.tolist())]
        return as_results(outcomes, (chosen // dataset.episodes_per_group).tolist())

    def convert(self, folder: Path, episodes: int | None, kind: str | None) -> int:
        """Writes the dataset again in this format."""
        dataset = (shard := Shard(DatasetArguments.parse(self.arguments, "record"))).dataset
        chosen = sorted(shard.indices.tolist())[:episodes]
        tracks, spaces = (
            itertools.chain.from_iterable(dataset.read(chosen)),
            (dataset.observation_space, dataset.action_space),
        )
        return trajectories.write(
            folder, spaces, tracks, len(chosen) * dataset.agents, kind, dataset.recorded_in
        )

    def refuse_play(self, *_: Any, **__: Any) -> NoReturn:
        presets = " or ".join(self.experiment.task.preset_files())
        raise InputError(
            f"{self.spec.id} only plays a dataset back, so actions have no effect and it has no baselines; "
            f"train {presets} and evaluate that run, or name the dataset to convert it"
        )

    script = user_policy = record = transcripts = training_env = require_play = refuse_play
