"""Dividing rewards by the spread of the returns, so that the critic's targets are near 1 in any env."""

import collections
from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from scipy.signal import lfilter

from rllib_envs.core.compiled import Array

_LIMIT = 10.0


class ScaleRewards(ConnectorV2):
    """A learner connector. The spread is that of all the discounted returns so far, each to the end of its sample."""

    def __init__(self, *spaces: Any, gamma: float, **others: Any) -> None:
        super().__init__(*spaces, **others)
        self._gamma = gamma
        self._sums: dict[str, Array] = {}  # for each module, of the returns' powers 0, 1 and 2

    def note(self, module_id: str, returns: Array) -> None:
        sums = np.array(
            [len(returns), returns.sum(dtype=np.float64), np.square(returns, dtype=np.float64).sum()]
        )
        self._sums[module_id] = self._sums.get(module_id, 0) + sums

    def scaled(self, module_id: str, rewards: Array) -> Array:
        count, total, squares = self._sums[module_id]
        spread = np.sqrt(max(squares / count - (total / count) ** 2, 0.0)) if count else 0.0
        return np.clip(rewards / (spread if spread > 1e-4 else 1.0), -_LIMIT, _LIMIT).astype(np.float32)

    def __call__(self, *, batch: dict[str, Any], episodes: list[Any], **_: Any) -> dict[str, Any]:
        by_module = collections.defaultdict[str, list[Any]](list)
        for episode in self.single_agent_episode_iterator(episodes, agents_that_stepped_only=False):
            by_module[episode.module_id or DEFAULT_MODULE_ID].append(episode)
        for module_id, group in by_module.items():
            rewards = [np.asarray(episode.get_rewards(), np.float32) for episode in group]
            # RLlib has added a step of padding to each.
            self.note(
                module_id, np.concatenate([lfilter([1], [1, -self._gamma], each[-2::-1]) for each in rewards])
            )
            for episode, each in zip(group, rewards, strict=True):
                self.add_n_batch_items(
                    batch, Columns.REWARDS, self.scaled(module_id, each), len(each), episode
                )
        return batch

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {"sums": dict(self._sums)}

    def set_state(self, state: dict[str, Any]) -> None:
        self._sums = dict(state["sums"])
