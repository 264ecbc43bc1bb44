"""Reading chosen rows from a set of Parquet files, a little at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rllib_envs.compiled import Array
from rllib_envs.replay.dataset import naming


class Rows:
    """Rows are numbered through the files, in order."""

    def __init__(self, files: list[Path]) -> None:
        self._files = []
        for path in files:
            with naming(path):
                self._files.append((path, pq.read_metadata(path)))
        self.count = sum(metadata.num_rows for _, metadata in self._files)
        self.schema = self._files[0][1].schema.to_arrow_schema()
        self.notes = [(metadata.metadata or {}) for _, metadata in self._files]

    def batches(
        self, names: list[str], rows: Array | None = None, size: int = 8192
    ) -> Iterator[pa.RecordBatch]:
        """Only these `rows`, which ascend, if they are given."""
        start = 0
        for path, metadata in self._files:
            counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            edges = start + np.cumsum([0, *counts])
            start = edges[-1]
            groups = np.flatnonzero(counts if rows is None else np.diff(rows.searchsorted(edges)))
            if not len(groups):
                continue
            with (
                naming(path),
                pq.ParquetFile(path, metadata=metadata, pre_buffer=False, buffer_size=1 << 20) as file,
            ):
                for group in groups.tolist():
                    first = edges[group]
                    for batch in file.iter_batches(size, [group], names, use_threads=False):
                        low, high = (0, 0) if rows is None else rows.searchsorted([first, first + len(batch)])
                        whole = rows is None or high - low == len(batch)
                        yield batch if whole or rows is None else batch.take(rows[low:high] - first)
                        first += len(batch)

    def columns(self, names: list[str], rows: Array | None = None) -> list[Array]:
        batches = [
            [values(batch, name) for name in names] for batch in self.batches(names, rows) if len(batch)
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def values(batch: pa.RecordBatch, name: str) -> Array:
    """From an extension type's storage, since Ray's types would unpickle theirs."""
    column: Any = batch[name]
    shape = (batch.schema.field(name).metadata or {}).get(b"ARROW:extension:metadata")
    if isinstance(column.type, pa.BaseExtensionType):
        shape = (
            column.type.__arrow_ext_serialize__() if hasattr(column.type, "__arrow_ext_serialize__") else None
        )
        column = column.storage
    if not pa.types.is_nested(column.type) or pa.types.is_struct(column.type):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    flat = column.flatten().to_numpy(zero_copy_only=False)
    return np.asarray(
        flat.reshape(len(column), *(json.loads(shape) if shape and shape.startswith(b"[") else [-1]))
    )
