"""A plain table with one row per step. Observations are read only for the episodes that are asked for."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import Space

from rllib_envs.compiled import Array
from rllib_envs.replay import columns
from rllib_envs.replay.arguments import ColumnNames
from rllib_envs.replay.cells import CsvCells, ParquetCells
from rllib_envs.replay.dataset import Dataset, Episode, naming
from rllib_envs.replay.parquet import Rows
from rllib_envs.validation import InputError


class TableDataset(Dataset):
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
            if names.continuous_actions or (
                actions.dtype.kind == "f" and (actions != np.rint(actions)).any()
            ):
                self._actions = actions.astype(np.float32)
            else:
                self._actions = (actions[:, 0] if actions.shape[1] == 1 else actions).astype(
                    np.int64, copy=False
                )
            first = self._cells.matrix(names.observation, np.array([0]))[0]
            self.observation_space = columns.space_like(first.astype(np.float32))
            self.action_space = action_space or columns.action_space_for(self._actions)

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        names, episodes = self._names, [self._order[self._starts[i] : self._starts[i + 1]] for i in indices]
        wanted, lasts = np.sort(np.concatenate(episodes)), np.sort([rows[-1] for rows in episodes])
        seen, rewards = (
            self._cells.matrix(names.observation, wanted),
            self._cells.matrix([names.reward], wanted),
        )
        final = self._cells.matrix(names.next_observation, lasts) if names.next_observation else None
        for index, rows in zip(indices, episodes, strict=True):
            own, last = wanted.searchsorted(rows), rows[-1]
            with naming(f"episode {index} of {self.path}"):
                observations = np.vstack(
                    [seen[own], seen[own[-1]] if final is None else final[lasts.searchsorted(last)]]
                )
                ends = self._terminated[last], self._truncated[last]
                track = self.track(observations, self._actions[rows], rewards[own], *ends)
            yield (track,)

    def _optional(self, field: str) -> str | None:
        name: str = getattr(self._names, field)
        return name if field in self._names.model_fields_set or self._cells.has(name) else None

    def _flags(self, field: str) -> Array:
        name = self._optional(field)
        return (
            np.zeros(self._cells.count, np.bool_) if name is None else self._cells.matrix([name])[:, 0] != 0
        )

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
        if (owners < 0).any():
            raise InputError(f"{self.path}: some rows have no {episode!r}")
        keys = (self._cells.matrix([step])[:, 0], owners) if step else (owners,)
        self._order, self._starts = np.lexsort(keys), np.cumsum([0, *np.bincount(owners)])
        early = ends[self._order]
        early[self._starts[1:] - 1] = False
        if early.any():
            label = labels[owners[self._order[early.argmax()]]]
            raise InputError(f"{self.path}: episode {label} has rows after its end; are they out of order?")
        self.size = len(labels)
