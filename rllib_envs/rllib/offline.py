"""Feeding offline algorithms from memory. Ray Data's preprocessing actors stall on two cores."""

from typing import Any

import numpy as np
from ray.rllib.algorithms.cql import CQL
from ray.rllib.algorithms.iql import IQL, IQLConfig
from ray.rllib.algorithms.marwil import MARWIL
from ray.rllib.core.columns import Columns
from ray.rllib.offline.offline_data import OfflineData

from rllib_envs.adapters.datasets.arguments import DatasetArguments
from rllib_envs.adapters.datasets.columns import normalised
from rllib_envs.adapters.datasets.opening import open_dataset
from rllib_envs.adapters.datasets.shards import split_of
from rllib_envs.rllib.fast.sgd import minibatch_rows
from rllib_envs.rllib.transitions import as_batch, transitions_of

_LARGEST_ACTION = 0.995  # a squashed Gaussian gives a bound itself no probability


class DatasetFeed(OfflineData):
    """The steps of the dataset that the config's env names. Value targets are the recorded returns."""

    def __init__(self, config: Any) -> None:
        from scipy.signal import lfilter  # a second to import, which other runs need not wait for

        self.config, arguments = config, DatasetArguments.parse(config.env_config, "env_config")
        self.iter_batches_kwargs: dict[str, Any] = {}  # MARWIL passes these on to its learner
        dataset = open_dataset(arguments)
        tracks = [track for (track,) in dataset.read(split_of(dataset, arguments.split).tolist())]
        returns = [lfilter([1], [1, -config.gamma], track.rewards[::-1])[::-1] for track in tracks]
        parts = [transitions_of(t.observations, t.actions, t.rewards, t.terminated) for t in tracks]
        has_critic = hasattr(config, "twin_q")
        names = parts[0] if has_critic else (Columns.OBS, Columns.ACTIONS)
        self._columns = {name: np.concatenate([part[name] for part in parts]) for name in names}
        actions = normalised(dataset.action_space, self._columns[Columns.ACTIONS])
        if has_critic:
            actions = actions.clip(-_LARGEST_ACTION, _LARGEST_ACTION).astype(np.float32)
        self._columns |= {
            Columns.ACTIONS: actions,
            Columns.VALUE_TARGETS: np.concatenate(returns).astype(np.float32),
        }
        self._rows = minibatch_rows(
            len(self._columns[Columns.OBS]), config.train_batch_size_per_learner, shuffle=True
        )

    def sample(self, num_samples: int, **_: Any) -> Any:
        return as_batch(self._columns, next(self._rows))


class FedCQL(CQL):
    """RLlib's own step takes nothing but an iterator of Ray Data's, and counts no steps."""

    def training_step(self) -> None:
        MARWIL.training_step(self)


class AnyBetaIQL(IQL):
    """RLlib holds IQL's `beta` to MARWIL's limit of 1, though its usual values are 3 to 10."""

    @classmethod
    def get_default_config(cls) -> Any:
        return AnyBetaIQLConfig()


class AnyBetaIQLConfig(IQLConfig):
    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or AnyBetaIQL)

    def validate(self) -> None:
        beta, self.__dict__["beta"] = self.beta, min(self.beta, 1.0)
        try:
            super().validate()
        finally:
            self.__dict__["beta"] = beta
