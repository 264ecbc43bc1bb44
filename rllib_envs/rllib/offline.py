"""Feeding BC and MARWIL from memory. Ray Data's preprocessing actors stall on two cores."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.offline.offline_data import OfflineData
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from rllib_envs._moved import older_names
from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.columns import normalised
from rllib_envs.adapters.datasets.opening import open_dataset
from rllib_envs.adapters.datasets.shards import split_of
from rllib_envs.rllib.fast.sgd import minibatch_rows


class DatasetFeed(OfflineData):
    """The steps of the dataset that the config's env names. Value targets are the recorded returns."""

    def __init__(self, config: Any) -> None:
        from scipy.signal import lfilter  # a second to import, which other runs need not wait for

        self.config, arguments = config, DatasetArguments.parse(config.env_config, "env_config")
        self.iter_batches_kwargs: dict[str, Any] = {}  # MARWIL passes these on to its learner
        dataset = open_dataset(arguments)
        tracks = [track for (track,) in dataset.read(split_of(dataset, arguments.split).tolist())]
        returns = [lfilter([1], [1, -config.gamma], track.rewards[::-1])[::-1] for track in tracks]
        self._columns = {
            Columns.OBS: np.concatenate([track.observations[:-1] for track in tracks]),
            Columns.ACTIONS: normalised(
                dataset.action_space, np.concatenate([track.actions for track in tracks])
            ),
            Columns.VALUE_TARGETS: np.concatenate(returns).astype(np.float32),
        }
        self._rows = minibatch_rows(
            len(self._columns[Columns.OBS]), config.train_batch_size_per_learner, shuffle=True
        )

    def sample(self, num_samples: int, **_: Any) -> MultiAgentBatch:
        rows = next(self._rows)
        batch = SampleBatch({name: torch.from_numpy(column[rows]) for name, column in self._columns.items()})
        return MultiAgentBatch({DEFAULT_MODULE_ID: batch}, len(rows))


__getattr__ = older_names(__name__)
