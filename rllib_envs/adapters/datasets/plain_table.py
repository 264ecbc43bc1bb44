"""A plain table with one row per step. Observations are read only for the episodes that are asked for."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from gymnasium import Space, spaces

from rllib_envs.adapters.datasets import columns
from rllib_envs.adapters.datasets.arguments import ColumnNames
from rllib_envs.adapters.datasets.cells import CsvCells, ParquetCells
from rllib_envs.adapters.datasets.dataset import Dataset, Episode, naming
from rllib_envs.adapters.datasets.parquet import Rows
from rllib_envs.adapters.datasets.table_layout import TableLayout
from rllib_envs.utils.errors import InputError


class TableDataset(Dataset):
    reads_arguments = ("columns",)

    def __init__(
        self, path: Path, rows: Rows | None, names: ColumnNames, action_space: Space[object] | None
    ) -> None:
        super().__init__(path)
        self._names = names
        with naming(path):
            self._cells = ParquetCells(path, rows) if rows else CsvCells(path, names.action[0])
            self.size = self._cells.count
            self.require_episodes()
            if self._cells.matrix([names.reward], np.array([0])).size > 1:
                raise InputError(
                    f"{path}: {names.reward} holds a list, and a table needs a row for each step"
                )
            self._layout = TableLayout(self._cells, names)
            self.size = len(self._layout.starts) - 1
            actions = self._cells.matrix(names.action)
            is_box = isinstance(action_space, spaces.Box)
            if names.continuous_actions or is_box or (actions != np.rint(actions)).any():
                self._actions = actions.astype(np.float32)
            else:
                self._cells.refuse(
                    np.abs(actions).max(axis=1) >= 2**31,
                    "the action is too large to be a choice; set continuous_actions",
                )
                self._actions = (actions[:, 0] if actions.shape[1] == 1 else actions).astype(
                    np.int64, copy=False
                )
            if action_space is not None:
                self._cells.refuse(
                    columns.outside(action_space, actions),
                    f"the action is not in action_space, {action_space}",
                )
            first = self._cells.matrix(names.observation, np.array([0]))[0]
            self.observation_space = columns.space_like(first.astype(np.float32))
            self.action_space = action_space or columns.action_space_for(self._actions)

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        names, layout = self._names, self._layout
        episodes = [layout.order[layout.starts[index] : layout.starts[index + 1]] for index in indices]
        wanted = np.sort(np.concatenate(episodes))
        with naming(self.path):
            seen = self._cells.matrix(names.observation, wanted)
            rewards = self._cells.matrix([names.reward], wanted)
            following = (
                self._cells.matrix(layout.next_observation, wanted) if layout.next_observation else seen
            )
        for index, rows in zip(indices, episodes, strict=True):
            places, last = wanted.searchsorted(rows), rows[-1]
            with naming(f"episode {index} of {self.path}"):
                observations = np.vstack([seen[places], following[places[-1]]])
                if layout.next_observation:
                    differs = ~np.isclose(following[places], observations[1:], rtol=1e-5).all(axis=1)
                    self._cells.refuse(
                        differs,
                        "next_observation is not the next step's observation; is a row missing?",
                        rows,
                    )
                ends = layout.terminated[last], layout.truncated[last]
                track = self.track(observations, self._actions[rows], rewards[places], *ends)
            yield (track,)
