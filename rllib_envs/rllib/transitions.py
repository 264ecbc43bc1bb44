"""Feeding DQN and SAC from arrays. RLlib's buffer builds an episode for every transition that it samples."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from rllib_envs.core.compiled import Array


def transitions_of(observations: Array, actions: Array, rewards: Any, terminated: bool) -> dict[str, Array]:
    """A row for each step of an episode, or of a part of one."""
    return {
        Columns.OBS: observations[:-1],
        Columns.NEXT_OBS: observations[1:],
        Columns.ACTIONS: actions,
        Columns.REWARDS: np.asarray(rewards, np.float32),
        Columns.TERMINATEDS: (np.arange(len(actions)) == len(actions) - 1) & terminated,
    }


def as_batch(columns: dict[str, Array], rows: Array) -> MultiAgentBatch:
    batch = SampleBatch({name: torch.from_numpy(column[rows]) for name, column in columns.items()})
    return MultiAgentBatch({DEFAULT_MODULE_ID: batch}, len(rows))


class TransitionBuffer:
    """The latest `capacity` steps, sampled uniformly, with the methods that DQN calls on its buffer."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added = capacity, 0
        self._columns: dict[str, Array] = {}

    def add(self, episodes: list[Any]) -> None:
        for episode in filter(len, episodes):
            seen, actions = (
                np.asarray(episode.get_observations(), np.float32),
                np.asarray(episode.get_actions()),
            )
            new = transitions_of(seen, actions, episode.get_rewards(), episode.is_terminated)
            rows = (self._added + np.arange(len(actions))) % self._capacity
            for name, column in new.items():
                self._column(name, column)[rows] = column
            self._added += len(rows)

    def sample(self, num_items: int, **_: Any) -> MultiAgentBatch:
        batch = as_batch(self._columns, torch.randint(min(self._added, self._capacity), (num_items,)).numpy())
        for name in ("n_step", "weights"):
            batch[DEFAULT_MODULE_ID][name] = torch.ones(num_items)
        return batch

    def get_metrics(self) -> dict[str, Any]:
        return {}

    def get_state(self) -> dict[str, Any]:
        return {
            "added": self._added,
            "columns": {name: rows[: self._added] for name, rows in self._columns.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._added, self._columns = state["added"], {}
        for name, rows in state["columns"].items():
            self._column(name, rows)[: len(rows)] = rows

    def _column(self, name: str, like: Array) -> Array:
        if name not in self._columns:  # pages that are never written take no memory
            self._columns[name] = np.zeros((self._capacity, *like.shape[1:]), like.dtype)
        return self._columns[name]


def feed_from_arrays(*, algorithm: Any, **_: Any) -> None:
    """An `on_algorithm_init` hook, for one agent with a uniform buffer and `n_step` of 1."""
    algorithm.local_replay_buffer = TransitionBuffer(algorithm.config.replay_buffer_config["capacity"])
    update = algorithm.learner_group.update
    algorithm.learner_group.update = lambda *, episodes, **others: update(batch=episodes, **others)
