"""Reads some rows of a Parquet file, in memory that does not grow with its row groups.

Polars decodes a whole row group for any slice of it, and a shard is often one row group. PyArrow decodes page by page,
but only from a group's start. So a reader is kept where it stopped, for the window that usually comes next.
"""

import bisect
import itertools
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile

_BATCH_BYTES = 1 << 20
_KEPT_READERS = 3  # a self-join reads in two places, and the output in one more


class _Reader:
    def __init__(self, key: tuple[Any, ...], path: Path, columns: Sequence[str] | None, start: int) -> None:
        file = ParquetFile(path, buffer_size=_BATCH_BYTES, pre_buffer=False)
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        self._starts = [0, *itertools.accumulate(group.num_rows for group in groups)]
        first = min(bisect.bisect_right(self._starts, start), len(groups) or 1) - 1
        size = _BATCH_BYTES * self._starts[-1] // max(sum(group.total_byte_size for group in groups), 1)
        batches = file.iter_batches(min(max(size, 1), 4096), range(first, len(groups)), columns, use_threads=False)
        self.key, self._row, self._batches, self._rest = key, self._starts[first], batches, None
        self._empty = file.schema_arrow.empty_table().select(columns or file.schema_arrow.names)

    def is_on_the_way_to(self, row: int) -> bool:
        return self._starts[bisect.bisect_right(self._starts, row) - 1] <= self._row <= row

    @property
    def is_finished(self) -> bool:
        return self._row == self._starts[-1]

    def read(self, start: int, stop: int) -> Any:
        parts = []
        while self._row < min(stop, self._starts[-1]):
            batch = next(self._batches) if self._rest is None else self._rest
            used = min(len(batch), stop - self._row)
            if self._row + used > start:
                parts.append(batch[max(start - self._row, 0) : used])
            self._row, self._rest = self._row + used, batch[used:] if used < len(batch) else None
        return pa.Table.from_batches(parts) if parts else self._empty


_readers: deque[_Reader] = deque(maxlen=_KEPT_READERS)
_lock = threading.Lock()


def count_rows(path: Path) -> int:
    with ParquetFile(path) as file:
        return int(file.metadata.num_rows)


def read(path: Path, start: int, stop: int, columns: Sequence[str] | None = None) -> pl.DataFrame:
    status = path.stat()
    key = path, status.st_mtime_ns, status.st_size, columns
    with _lock:
        if reader := next((each for each in _readers if each.key == key and each.is_on_the_way_to(start)), None):
            _readers.remove(reader)
    reader = reader or _Reader(key, path, columns, start)
    table = reader.read(start, stop)
    if not reader.is_finished:
        with _lock:
            _readers.append(reader)
    return pl.DataFrame(pl.from_arrow(table, rechunk=False))
