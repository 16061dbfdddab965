"""`open_shards`: files of vectors, read a window of rows at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gougu.api.sharded import as_shards
from gougu.backends.blocks import Shard
from gougu.backends.budget import budget
from gougu.backends.runners import connect
from gougu.backends.shards import Shards
from gougu.files import binary, cells, formats
from gougu.files.contents import Contents, Hints
from gougu.files.vectors import (
    Chooser,
    Vectors,
    as_before,
    by_name,
    check_fits,
    common_schema,
    say_what_was_chosen,
    take,
)
from gougu.kernels.rows import Array, Ids

_HEAD_ROWS = 200


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def has_windows(path: Path) -> bool:
    """Whether some of its rows can be read without the rest."""
    return _is_parquet(path) or path.suffix.lower() in formats.MAPPED


@contextmanager
def _window(path: Path, hints: Hints, rows: slice, columns: Sequence[str] | None = None) -> Iterator[Contents]:
    if _is_parquet(path):
        from gougu.files import parquet_windows

        with formats.naming_faults(path):
            table = parquet_windows.read(path, rows.start, rows.stop, columns)
            yield Contents(table, index_names=[] if columns else binary.parquet_index_names(path))
        return
    with formats.opened(path, hints) as whole:
        arrays = {name: partial(load, rows) for name, load in whole.arrays.items()}
        yield replace(whole, table=whole.table[rows] if whole.table.width else whole.table, arrays=arrays)


@dataclass(frozen=True)
class _File:
    """It goes to workers in place of its rows."""

    path: Path
    vector_names: tuple[str, ...]
    id_name: str | None
    hints: Hints  # with the number of its first row

    def read(self, start: int, stop: int, columns: Sequence[str] | None = None) -> Vectors:
        """Given `columns`, the others need not be read."""
        with _window(self.path, self.hints, slice(start, stop), columns) as contents:
            names = [name for name in self.vector_names if columns is None or name in columns]
            id_name = self.id_name if columns is None or self.id_name in columns else None
            return take(contents, names, id_name, replace(self.hints, first_row=self.hints.first_row + start))

    def __call__(self, start: int, stop: int) -> Array:
        return self.read(start, stop, self.vector_names).vectors


@dataclass(frozen=True, eq=False)
class ShardedVectors(Vectors):
    """`vectors` are `Shards`, and `table` holds only the first few rows."""

    schema: pl.Schema = field(default_factory=pl.Schema)

    def _typed(self, table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame([table[name].cast(self.schema[name]) for name in names])

    def _parts(self) -> Iterator[tuple[int, Shard]]:
        for block in self.vectors.blocks():
            yield from zip(np.cumsum([block.start, *map(len, block.parts)]).tolist(), block.parts, strict=False)

    def labels(self, rows: Ids, names: Sequence[str]) -> pl.DataFrame:
        if not (names and len(rows)):
            return self.table[:0, list(names)]
        wanted, places = np.unique(rows, return_inverse=True)
        tables = []
        for start, part in self._parts():
            if len(own := wanted[slice(*np.searchsorted(wanted, [start, start + len(part)]))]):
                table = part.source.read(part.start, part.stop, tuple(names)).table
                tables.append(self._typed(table[own - start], names))
        return pl.concat(tables)[places]

    def pieces(self) -> Iterator[tuple[int, Vectors]]:
        if not len(self):
            yield 0, Vectors(self.vectors[:], self.table, self.vector_names, self.id_name, self.widths)
        for start, part in self._parts():
            piece = part.source.read(part.start, part.stop)
            vectors = piece.vectors.astype(self.vectors.dtype, copy=False)
            yield start, replace(piece, vectors=vectors, table=self._typed(piece.table, self.table.columns))


def _count(path: Path, head: Vectors, contents: Contents) -> int:
    if _is_parquet(path):
        from gougu.files import parquet_windows

        return parquet_windows.count_rows(path)
    return contents.heights[head.vector_names[0]] if has_windows(path) else len(head)


def read_sharded(paths: Sequence[Path], choose: Chooser, hints: Hints, *, memory: int, client: Any) -> ShardedVectors:
    """Of each file, only enough is read to learn its shape."""
    heads: list[Vectors] = []
    shards, schemas, count = [], [], 0
    for path in paths:
        with _window(path, hints, slice(0, _HEAD_ROWS if has_windows(path) else None)) as contents:
            if len(paths) > 1 and contents.is_empty:
                continue
            chosen = as_before(contents, heads[0]) if heads else choose(contents)
            head = take(contents, *chosen, replace(hints, first_row=count))
            if not isinstance(head.vectors, np.ndarray):
                raise ValueError("it holds sparse rows, which are not streamed; read it whole")
            check_fits(head, heads[0] if heads else head)
            if not heads:
                say_what_was_chosen(path, contents, chosen[0])
            own = _File(
                path.absolute(), head.vector_names, head.id_name, replace(hints, first_row=count, widths=head.widths)
            )
            shards.append(Shard(str(path), own, 0, _count(path, head, contents)))
            schemas.append(cells.all_retyped(head.table).schema if contents.is_text else head.table.schema)
        count += len(shards[-1])
        heads.append(replace(head, vectors=head.vectors[:0].copy(), table=head.table[: 0 if heads else _HEAD_ROWS]))
    if not heads:
        raise ValueError(f"{paths[0]} and the other shards have no rows")
    first, dtype = heads[0], np.result_type(*(head.vectors.dtype for head in heads))
    if hints.allows_gaps and dtype.kind != "f" and first.vector_names[0] in first.table.columns:
        dtype = np.dtype(np.float64)  # a later row may be missing
    rows = Shards(
        tuple(shards),
        first.vectors.shape[1],
        dtype.newbyteorder("="),
        memory,
        client,
        is_divisible=all(map(has_windows, paths)),
    )
    schema = common_schema(schemas, [*first.columns.columns, first.id_name or ""] if contents.is_text else [])
    table = pl.DataFrame([column.cast(schema[column.name]) for column in first.table])
    return ShardedVectors(rows, table, first.vector_names, first.id_name, first.widths, first.unread, schema)


def open_shards(
    source: Any,
    *,
    memory: int | str | None = None,
    scheduler: Any = None,
    vector: str | Sequence[str] | None = None,
    decimal: cells.Decimal | None = None,
    header: bool | None = None,
) -> Shards:
    """Rows that are read a block at a time, for `knn`, `within`, `duplicate_groups`, `KMeans`, `Space` and `doctor`.

    `source` is a file, a pattern such as "part-*.parquet", a list of those, or an array, which may be mapped or Dask's.
    `memory`, such as "2GB", is what a job may use beside its results. With a Dask `scheduler`, its workers read the
    files and do the work. The other arguments are those of `read_vectors`.
    """
    limit, client = budget(memory), None if scheduler is None else connect(scheduler)
    patterns = source if isinstance(source, list | tuple) and len(source) else [source]
    if isinstance(source, Shards):
        return replace(source, memory=limit, client=client or source.client)
    if not all(isinstance(each, str | os.PathLike) for each in patterns):
        return as_shards("source", source, limit, client)
    paths = [path for pattern in patterns for path in formats.shards(Path(pattern))]
    found = read_sharded(paths, *by_name(vector, None, Hints(decimal, header)), memory=limit, client=client)
    is_a_frame = set(found.widths) == {1} and found.vector_names[0] in found.table.columns
    return replace(found.vectors, names=found.vector_names if is_a_frame else ())
