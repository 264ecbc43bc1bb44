"""The columns of a CSV or Parquet table as numbers, by names in any letter case."""

import contextlib
import csv
import functools
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rllib_envs.adapters.datasets.parquet import Rows
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.files import read_text
from rllib_envs.utils.finite import LARGEST

MAX_CSV_BYTES = 512 << 20  # reading takes about eight times as much memory
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_MISSING = r"|-|nan|n/?a|null|none|-?inf|#[\w/!?]+"
_HEADER_WITHIN_LINES = 50
# 1,234 and 1.234 could each be a thousand or so, or just over one. These forms cannot.
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+\.\d+"
_DECIMAL = {
    ".": r"[-+]?\d*\.\d+(?:[eE][-+]?\d+)?",
    ",": r"[-+]?(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?",
}


def _key(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split())


def _decimal_marks(text: pd.Series) -> set[str]:
    """A mark counts only if some value of this column shows it beyond doubt."""
    plain = text[~text.str.fullmatch(_EITHER)]
    return {mark for mark, form in _DECIMAL.items() if plain.str.fullmatch(form).any()}


class Cells(ABC):
    def __init__(self, path: Path, header: list[str], count: int) -> None:
        self.path, self.header, self.count = path, header, count

    def has(self, name: str) -> bool:
        return _key(name) in map(_key, self.header)

    def place(self, name: str) -> int:
        places = [place for place, other in enumerate(self.header) if _key(other) == _key(name)]
        if len(places) > 1:
            raise InputError(f"{self.path} has {len(places)} columns named {name!r}")
        if not places:
            raise InputError(f"{self.path}: {unknown('column', name, self.header)}")
        return places[0]

    def where(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    def refuse(self, is_wrong: Array, problem: str, rows: Array | None = None) -> None:
        """Names the first row that is wrong, of these or of all."""
        if is_wrong.any():
            wrong = np.flatnonzero(is_wrong) if rows is None else rows[is_wrong]
            raise InputError(f"{self.where(int(wrong.min()))}: {problem}")

    def file_numbers(self) -> Array:
        return np.zeros(self.count, np.int64)

    def texts(self, name: str) -> tuple[Array, pd.Series]:
        """Each row's place among a column's distinct texts, and those. A column of other values has none."""
        labels = self.labels(name)
        if labels.ndim > 1 or pd.api.types.infer_dtype(labels) != "string":
            return np.full(self.count, -1), pd.Series([], dtype=str)
        codes, distinct = pd.factorize(labels)
        return codes, pd.Series(distinct, dtype=str)

    def times(self, name: str) -> Array:
        """Numbers as floats, or else ISO 8601 times as integers."""
        try:
            return self.matrix([name])[:, 0].astype(np.float64)
        except InputError as not_numbers:
            given = self.labels(name)
            times = pd.to_datetime(given.ravel(), errors="coerce", format="ISO8601", utc=True)
            if times.isna().any() or given.dtype.kind in "iuf":
                raise InputError(f"{not_numbers}, or a time such as 2025-03-01 12:00:00") from None
            return np.asarray(times.asi8)

    @abstractmethod
    def labels(self, name: str) -> Array: ...

    @abstractmethod
    def matrix(self, names: Sequence[str], rows: Array | None = None) -> Array:
        """These columns side by side, for every row or for these, which ascend."""


class ParquetCells(Cells):
    def __init__(self, path: Path, rows: Rows) -> None:
        self._rows = rows
        # Spark and pandas move a column that they partition by into the names of folders: episode=3/.
        by_file = [
            dict(part.split("=", 1) for part in file.relative_to(path).parent.parts if "=" in part)
            for file in rows.files
        ]
        self._partitions = pd.DataFrame(by_file).drop(columns=rows.schema.names, errors="ignore")
        super().__init__(path, [*rows.schema.names, *self._partitions], rows.count)

    def file_numbers(self) -> Array:
        return np.repeat(np.arange(len(self._rows.files)), self._rows.counts)

    def labels(self, name: str) -> Array:
        return self._columns([name], None)[0]

    def _columns(self, names: Sequence[str], rows: Array | None) -> list[Array]:
        exact = [self.header[self.place(name)] for name in names]
        stored = [name for name in dict.fromkeys(exact) if name not in self._partitions]
        found = dict(zip(stored, self._rows.columns(stored, rows) if stored else [], strict=True))
        for name in {*exact} - {*stored}:
            values = self._partitions[name]
            with contextlib.suppress(ValueError):
                values = pd.to_numeric(values)
            found[name] = values.to_numpy()[self.file_numbers()[slice(None) if rows is None else rows]]
        return [found[name] for name in exact]

    def matrix(self, names: Sequence[str], rows: Array | None = None) -> Array:
        parts = self._columns(names, rows)
        for name, part in zip(names, parts, strict=True):
            if part.dtype.kind not in "biuf" or not (np.abs(part.astype(np.float64)) <= LARGEST).all():
                raise InputError(f"{self.path}: the column {name!r} must hold a number in every row")
        return np.column_stack([part.reshape(len(part), -1) for part in parts])


class CsvCells(Cells):
    """The header is the first line that names `landmark`, so a title may stand above it."""

    def __init__(self, path: Path, landmark: str) -> None:
        text = read_text(path, MAX_CSV_BYTES)
        lines = text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
        headers = (
            (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for number, line in enumerate(lines, 1)
            for delimiter in ",;\t|"
        )
        found = next(
            (each for each in headers if len(each[2]) > 1 and _key(landmark) in map(_key, each[2])), None
        )
        if found is None:
            cause = f"no header names the column {landmark!r}; name yours with `columns`"
            raise InputError(f"cannot read {path}: {cause if text.strip() else 'it is empty'}")
        number, delimiter, header = found
        self._delimiter = delimiter
        frame = pd.read_csv(
            io.BytesIO(text.encode()),  # a StringIO would take four bytes to a character
            sep=delimiter,
            skiprows=number - 1,
            header=None,  # as a row, the header sets the width, and a longer row is an error
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).apply(lambda column: column.str.strip())
        frame.index += number  # line numbers
        self._frame = frame[(frame != "").any(axis=1)][1:]
        self._parsed: dict[str, Array] = {}
        super().__init__(path, header, len(self._frame))

    def where(self, row: int) -> str:
        return f"{self.path}, line {self._frame.index[row]}"

    def labels(self, name: str) -> Array:
        """1 and 1.0 are one label. Among numbers, a spreadsheet's mark for a missing value is none."""
        codes, spellings = pd.factorize(self._frame[self.place(name)])
        names = pd.Series(spellings).str.normalize("NFKC").str.replace(r"^(\d+)[.,]0$", r"\1", regex=True)
        is_missing = names.str.fullmatch(_MISSING, case=False)
        if not names[~is_missing].str.fullmatch(r"-?\d+").all():
            is_missing = names == ""
        return np.asarray(names.mask(is_missing).to_numpy()[codes])

    def matrix(self, names: Sequence[str], rows: Array | None = None) -> Array:
        for name in names:
            if name not in self._parsed:
                self._parsed[name] = self._numbers(name, self._frame[self.place(name)])
        return np.column_stack([self._parsed[name][slice(None) if rows is None else rows] for name in names])

    @functools.cached_property
    def _marks_in_file(self) -> set[str]:
        return {
            mark
            for _, cells in self._frame.items()
            for mark in _decimal_marks(cells.str.replace("\u2212", "-"))
        }

    def _numbers(self, name: str, cells: pd.Series) -> Array:
        text = cells.str.lower().replace(_FLAGS).str.replace("\u2212", "-")
        text = text.mask(text.str.fullmatch(_GROUPED), text.str.replace(",", ""))
        text = text.str.replace("[\xa0\u202f]", "", regex=True)  # a spreadsheet's spaces between thousands
        marks = _decimal_marks(text)
        if not marks and len(doubtful := cells[text.str.fullmatch(_EITHER)]):
            # A spreadsheet that does not separate with commas may well write decimal commas.
            marks = self._marks_in_file or ({"."} if self._delimiter == "," else set())
            if len(marks) != 1 or not doubtful.str.contains(*marks, regex=False).all():
                odd = doubtful[~doubtful.str.contains(*marks, regex=False)] if len(marks) == 1 else doubtful
                raise InputError(
                    f"{self.path}, line {odd.index[0]}: {name} is {odd.iloc[0]!r}, which could be thousands or a "
                    "decimal; save the file with decimal points, no thousands separators, and commas between columns"
                )
        if marks == {","}:
            is_number = text.str.fullmatch(f"{_DECIMAL[',']}|{_EITHER}")
            text = text.mask(is_number, text.str.replace(".", "").str.replace(",", "."))
        if len(wrong := cells[~(pd.to_numeric(text, errors="coerce").abs() <= LARGEST)]):
            raise InputError(
                f"{self.path}, line {wrong.index[0]}: {name} must be a plain number, not {wrong.iloc[0]!r}"
            )
        # NumPy converts them, since pandas' parser can be off in the last digit.
        return np.asarray(text.to_numpy(object), np.float64)
