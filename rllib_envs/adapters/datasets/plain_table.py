"""A plain table with one row per step. Observations are read only for the episodes that are asked for."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import Space, spaces

from rllib_envs.adapters.datasets import columns
from rllib_envs.adapters.datasets.arguments import ColumnNames
from rllib_envs.adapters.datasets.cells import CsvCells, ParquetCells
from rllib_envs.adapters.datasets.dataset import Dataset, Episode, naming
from rllib_envs.adapters.datasets.parquet import Rows
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError


class TableDataset(Dataset):
    reads_arguments = ("columns",)

    def __init__(
        self, path: Path, rows: Rows | None, names: ColumnNames, action_space: Space[Any] | None
    ) -> None:
        super().__init__(path)
        self._names = names
        with naming(path):
            self._cells = ParquetCells(path, rows) if rows else CsvCells(path, names.action[0])
            self.size = self._cells.count
            self.require_episodes()
            self._terminated, self._truncated = self._flags("terminated"), self._flags("truncated")
            self._find_episodes()
            actions = self._cells.matrix(names.action)
            is_box = isinstance(action_space, spaces.Box)
            if names.continuous_actions or is_box or (actions != np.rint(actions)).any():
                self._actions = actions.astype(np.float32)
            else:
                self._refuse(
                    np.abs(actions).max(axis=1) >= 2**31,
                    "the action is too large to be a choice; set continuous_actions",
                )
                self._actions = (actions[:, 0] if actions.shape[1] == 1 else actions).astype(
                    np.int64, copy=False
                )
            if action_space is not None:
                self._refuse(
                    columns.outside(action_space, actions),
                    f"the action is not in action_space, {action_space}",
                )
            first = self._cells.matrix(names.observation, np.array([0]))[0]
            self.observation_space = columns.space_like(first.astype(np.float32))
            self.action_space = action_space or columns.action_space_for(self._actions)

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        names, episodes = self._names, [self._order[self._starts[i] : self._starts[i + 1]] for i in indices]
        wanted = np.sort(np.concatenate(episodes))
        seen, rewards = (
            self._cells.matrix(names.observation, wanted),
            self._cells.matrix([names.reward], wanted),
        )
        following = self._cells.matrix(names.next_observation, wanted) if names.next_observation else seen
        for index, rows in zip(indices, episodes, strict=True):
            own, last = wanted.searchsorted(rows), rows[-1]
            with naming(f"episode {index} of {self.path}"):
                observations = np.vstack([seen[own], following[own[-1]]])
                if names.next_observation:
                    differs = ~np.isclose(following[own], observations[1:], rtol=1e-5).all(axis=1)
                    self._refuse(
                        differs,
                        "next_observation is not the next step's observation; is a row missing?",
                        rows,
                    )
                ends = self._terminated[last], self._truncated[last]
                track = self.track(observations, self._actions[rows], rewards[own], *ends)
            yield (track,)

    def _optional(self, field: str) -> str | None:
        name: str = getattr(self._names, field)
        return name if field in self._names.model_fields_set or self._cells.has(name) else None

    def _flags(self, field: str) -> Array:
        name = self._optional(field)
        if name is None:
            return np.zeros(self._cells.count, np.bool_)
        flags = self._cells.matrix([name])[:, 0]
        self._refuse((flags != 0) & (flags != 1), f"{name} must be true, false, 1 or 0")
        return np.asarray(flags != 0)

    def _refuse(self, is_wrong: Array, problem: str, rows: Array | None = None) -> None:
        """Names the first row that is wrong, of these or of all."""
        if is_wrong.any():
            row = np.flatnonzero(is_wrong) if rows is None else rows[is_wrong]
            raise InputError(f"{self._cells.where(int(row.min()))}: {problem}")

    def _find_episodes(self) -> None:
        """`_order` lists the rows by episode and step, and `_starts` where each episode begins in it."""
        episode, step, ends = (
            self._optional("episode"),
            self._optional("step"),
            self._terminated | self._truncated,
        )
        if episode is None and not ends.any():
            raise InputError(
                f"{self.path}: name an `episode`, `terminated` or `truncated` column, to tell episodes apart"
            )
        owners, labels = pd.factorize(self._cells.labels(episode) if episode else np.cumsum(ends) - ends)
        self._refuse(owners < 0, f"it has no {episode!r}")
        keys = (self._cells.matrix([step])[:, 0], owners) if step else (owners,)
        self._order, self._starts = np.lexsort(keys), np.cumsum([0, *np.bincount(owners)])
        if step:
            repeats = np.all([np.diff(key[self._order]) == 0 for key in keys], axis=0)
            self._refuse(
                repeats,
                f"its episode already has this {step}; if files were joined, give their episodes different names",
                self._order[1:],
            )
        early = ends[self._order]
        early[self._starts[1:] - 1] = False
        if early.any():
            label = labels[owners[self._order[early.argmax()]]]
            where = self._cells.where(self._order[early.argmax()])
            raise InputError(f"{where}: episode {label} has rows after its end; are they out of order?")
        self.size = len(labels)
