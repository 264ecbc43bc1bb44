"""A plain table with one row per step, as CSV or Parquet. It is read whole."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import Space

from rllib_envs.compiled import Array
from rllib_envs.replay import columns
from rllib_envs.replay.arguments import ColumnNames
from rllib_envs.replay.dataset import Dataset, Episode, naming
from rllib_envs.replay.parquet import Rows
from rllib_envs.validation import InputError, read_text, unknown

MAX_CSV_BYTES = 2 << 30
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def _key(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split())


class _Cells:
    """A table's columns by name, in any letter case."""

    def __init__(self, path: Path, rows: Rows | None, landmark: str) -> None:
        self._path, self._rows = path, rows
        self._frame = None if rows else self._read_csv(landmark)
        self._names = list(rows.schema.names) if rows else list(self._header)
        self.count = rows.count if rows else len(self._frame)  # type: ignore[arg-type]

    def _read_csv(self, landmark: str) -> Any:
        text = read_text(self._path, MAX_CSV_BYTES)
        # The header is the first line that names the action, so a title may stand above it.
        for skipped, line in enumerate(text.split("\n", 50)[:50]):
            for self._delimiter in ",;\t|":
                self._header = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
                if len(self._header) > 1 and _key(landmark) in map(_key, self._header):
                    frame = pd.read_csv(
                        io.StringIO(text), sep=self._delimiter, header=None, names=range(len(self._header)),
                        index_col=False, skiprows=skipped + 1, dtype=str, na_filter=False, skip_blank_lines=False,
                        skipinitialspace=True, engine="python", on_bad_lines="error",
                    ).fillna("").map(str.strip)  # fmt: skip
                    frame.index += skipped + 2  # line numbers
                    return frame[(frame != "").any(axis=1)]
        cause = (
            "it is empty"
            if not text.strip()
            else f"no header names the column {landmark!r}; name yours with `columns`"
        )
        raise InputError(f"cannot read {self._path}: {cause}")

    def has(self, name: str) -> bool:
        return _key(name) in map(_key, self._names)

    def raw(self, name: str) -> Any:
        places = [place for place, own in enumerate(self._names) if _key(own) == _key(name)]
        if len(places) > 1:
            raise InputError(f"{self._path} has {len(places)} columns named {name!r}")
        if not places:
            raise InputError(f"{self._path}: {unknown('column', name, self._names)}")
        return self._rows.column(self._names[places[0]]) if self._rows else self._frame[places[0]]  # type: ignore[index]

    def numbers(self, name: str) -> Array:
        cells = self.raw(name)
        if isinstance(cells, np.ndarray):
            if cells.dtype.kind not in "biuf" or not np.isfinite(cells).all():
                raise InputError(f"{self._path}: the column {name!r} must hold a number in every row")
            return cells.astype(np.int64) if cells.dtype.kind == "b" else cells
        text = cells.str.lower().replace(_FLAGS).str.replace("\u2212", "-")
        with_comma = text[text.str.contains(",")]
        # 1,234 could be either, so a comma is a decimal point only if some value shows it to be.
        if (
            not with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
            and not text.str.contains(".", regex=False).any()
        ):
            text = text.str.replace(",", ".")
        parsed = pd.to_numeric(text, errors="coerce")
        if len(wrong := cells[~np.isfinite(parsed)]):
            raise InputError(
                f"{self._path}, line {wrong.index[0]}: {name} must be a plain number, not {wrong.iloc[0]!r}"
            )
        # pandas' own parser can be off in the last digit.
        return np.asarray(parsed if parsed.dtype.kind == "i" else text.to_numpy(object).astype(np.float64))

    def matrix(self, names: Sequence[str]) -> Array:
        return (
            self.numbers(names[0])
            if len(names) == 1
            else np.column_stack([self.numbers(name) for name in names])
        )

    def flags(self, name: str | None) -> Array:
        return np.zeros(self.count, np.bool_) if name is None else self.numbers(name) != 0


class TableDataset(Dataset):
    def __init__(
        self, path: Path, rows: Rows | None, names: ColumnNames, action_space: Space[Any] | None
    ) -> None:
        super().__init__(path)
        with naming(path):
            cells = _Cells(path, rows, names.action[0])
            self.size = cells.count
            self.require_episodes()
            episode, step, terminated, truncated = (
                name if field in names.model_fields_set or cells.has(name) else None
                for field in ("episode", "step", "terminated", "truncated")
                for name in [getattr(names, field)]
            )
            self._seen = cells.matrix(names.observation).reshape(cells.count, -1).astype(np.float32)
            following = cells.matrix(names.next_observation) if names.next_observation else self._seen
            self._following = following.reshape(self._seen.shape).astype(np.float32)
            actions, self._rewards = cells.matrix(names.action), cells.numbers(names.reward)
            whole = not names.continuous_actions and bool((actions == np.rint(actions)).all())
            self._actions = (
                actions.astype(np.int64) if whole else actions.astype(np.float32).reshape(cells.count, -1)
            )
            self._terminated, self._truncated = cells.flags(terminated), cells.flags(truncated)
            ends = self._terminated | self._truncated
            if episode is None and not ends.any():
                raise InputError(
                    f"{path}: name an `episode`, `terminated` or `truncated` column, to tell episodes apart"
                )
            labels = np.asarray(cells.raw(episode)) if episode else np.cumsum(ends) - ends
            owners = pd.factorize(labels)[0]
            if (owners < 0).any() or (labels.dtype == object and (labels == "").any()):
                raise InputError(f"{path}: some rows have no {episode!r}")
            order = np.lexsort((cells.numbers(step), owners)) if step else np.argsort(owners, kind="stable")
            self._episodes = np.split(order, np.cumsum(np.bincount(owners))[:-1])
        for rows_of_one in self._episodes:
            if ends[rows_of_one[:-1]].any():
                raise InputError(
                    f"{path}: episode {labels[rows_of_one[0]]} has rows after its end; are they out of order?"
                )
        self.size = len(self._episodes)
        self.observation_space = columns.space_like(self._seen[0])
        self.action_space = action_space or columns.action_space_for(self._actions)

    def read(self, indices: Sequence[int]) -> Iterator[Episode]:
        for index in indices:
            rows = self._episodes[index]
            observations = np.concatenate([self._seen[rows], self._following[rows[-1:]]])
            ends = self._terminated[rows[-1]], self._truncated[rows[-1]]
            with naming(f"episode {index} of {self.path}"):
                track = self.track(observations, self._actions[rows], self._rewards[rows], *ends)
            yield (track,)
