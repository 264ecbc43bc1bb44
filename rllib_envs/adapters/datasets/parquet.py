"""Reading chosen rows from a set of Parquet files, a little at a time."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rllib_envs.adapters.datasets.dataset import naming
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError


class Rows:
    """Rows are numbered through the files, in order."""

    def __init__(self, files: list[Path]) -> None:
        self._files = []
        for path in files:
            with naming(path):
                self._files.append((path, pq.read_metadata(path)))
        self.files, self.counts = files, [metadata.num_rows for _, metadata in self._files]
        self.count = sum(self.counts)
        self.schema = self._files[0][1].schema.to_arrow_schema()
        self.notes = [(metadata.metadata or {}) for _, metadata in self._files]

    def batches(
        self, names: list[str], rows: Array | None = None, size: int = 8192
    ) -> Iterator[pa.RecordBatch]:
        """Only these `rows`, which ascend, if they are given."""
        for batch, places in self._scan(names, rows, size):
            yield batch if len(places) == len(batch) else batch.take(places)

    def columns(self, names: list[str], rows: Array | None = None) -> list[Array]:
        batches = [[values(batch, name) for name in names] for batch in self.batches(names, rows)]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def blobs(self, name: str, rows: Array | None = None) -> Iterator[pa.Buffer]:
        """A binary column's values. Each may be large, so few are held at once and none is copied."""
        for batch, places in self._scan([name], rows, 16):
            column = batch.column(0)
            yield from (column[place].as_buffer() for place in places.tolist())

    def _scan(
        self, names: list[str], rows: Array | None, size: int
    ) -> Iterator[tuple[pa.RecordBatch, Array]]:
        """This yields each batch that holds any of `rows`, with their places in it."""
        rows, start = np.arange(self.count) if rows is None else rows, 0
        for path, metadata in self._files:
            counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            edges = start + np.cumsum([0, *counts])
            start, groups = edges[-1], np.flatnonzero(np.diff(rows.searchsorted(edges))).tolist()
            if not groups:
                continue
            # Where the rows fall once the other groups are skipped, so that one reader serves the file.
            inside = rows[slice(*rows.searchsorted(edges[[0, -1]]))]
            skipped = np.array(counts)
            skipped[groups] = 0
            places, first = inside - edges[0] - skipped.cumsum()[edges.searchsorted(inside, "right") - 1], 0
            with (
                naming(path),
                pq.ParquetFile(path, metadata=metadata, pre_buffer=False, buffer_size=1 << 20) as file,
            ):
                if absent := {*names} - {*file.schema_arrow.names}:
                    raise InputError(
                        f"{path} has no column {min(absent)!r}, unlike {self.files[0]}; move it away"
                    )
                for batch in file.iter_batches(size, groups, names, use_threads=False):
                    low, high = places.searchsorted([first, first + len(batch)])
                    if high > low:
                        yield batch, places[low:high] - first
                    first += len(batch)


def values(batch: pa.RecordBatch, name: str) -> Array:
    """A column as an array. An extension type is read from its storage, since Ray's types would unpickle it."""
    column = batch[name]
    shape = (batch.schema.field(name).metadata or {}).get(b"ARROW:extension:metadata")
    if isinstance(column.type, pa.BaseExtensionType):
        shape = (
            column.type.__arrow_ext_serialize__() if hasattr(column.type, "__arrow_ext_serialize__") else None
        )
        column = column.storage
    if not pa.types.is_nested(column.type) or pa.types.is_struct(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if len(pc.unique(pc.list_value_length(column))) > 1:
        raise ValueError(f"the lists in its column {name!r} differ in length")
    flat = column.flatten().to_numpy(zero_copy_only=False)
    return np.asarray(
        flat.reshape(len(column), *(json.loads(shape) if shape and shape.startswith(b"[") else [-1]))
    )
