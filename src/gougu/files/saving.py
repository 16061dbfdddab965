"""Writes some of a file's rows out again, in a form that `read_vectors` reads."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np
import polars as pl

from gougu.backends.shards import Shards
from gougu.files import choice, tables
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Ids

logger = logging.getLogger("gougu.files")

_NOT_IN_PIECES = "a .npz file cannot be written a piece at a time; write to .parquet or .npy"


Selection = tuple[Vectors, Ids, int]  # a piece, some of its rows, and the number of its first


def selected(source: Vectors, rows: Ids) -> Iterator[Selection]:
    """These rows, which are in rising order."""
    for start, piece in source.pieces():
        yield piece, rows[slice(*np.searchsorted(rows, [start, start + len(piece)]))] - start, start


def as_table(source: Vectors, rows: Ids, first_row: int) -> pl.DataFrame:
    """With every column. Vectors from an array become a column, and their row numbers the ids if there are none."""
    if set(source.vector_names) <= set(source.table.columns):
        return source.table[rows]
    columns = [column.gather(rows) for column in source.table]
    if source.id_name is None and "id" not in source.table.columns:
        columns.insert(0, pl.Series("id", first_row + rows))
    if isinstance(source.vectors, np.ndarray):
        columns.append(pl.Series(source.vector_names[0], source.vectors[rows]))
    else:
        logger.info("A table cannot hold sparse rows, so it lists their ids. For the rows, write to .npz.")
    return pl.DataFrame(columns)


def as_tables(selections: Iterable[Selection]) -> Iterator[pl.DataFrame]:
    return itertools.starmap(as_table, selections)


def _note_columns_left_out(source: Vectors) -> None:
    if source.id_name or source.columns.width:
        logger.info("This format holds the vectors alone. For the ids and other columns, write to .parquet.")


def _write_npy(selections: Iterable[Selection], count: int, file: BinaryIO) -> None:
    for source, rows, first_row in selections:
        if not isinstance(source.vectors, np.ndarray):
            raise ValueError("a .npy file cannot hold sparse rows; write to .npz, or to a table")
        if first_row == 0:
            _note_columns_left_out(source)
            header = {
                "descr": source.vectors.dtype.str,
                "fortran_order": False,
                "shape": (count, source.vectors.shape[1]),
            }
            np.lib.format.write_array_header_1_0(file, header)
        file.write(np.ascontiguousarray(source.vectors[rows]).ravel().view(np.uint8).data)


def _write_npz(selections: Iterable[Selection], count: int, file: BinaryIO) -> None:
    (source, rows, _), *more = itertools.islice(selections, 2)
    if more:
        raise ValueError(_NOT_IN_PIECES)
    if not isinstance(source.vectors, np.ndarray):
        from scipy.sparse import save_npz

        _note_columns_left_out(source)
        save_npz(file, source.vectors[rows])
        return
    is_named = len(source.vector_names) == 1 and source.vector_names[0] not in ("file", "allow_pickle")
    arrays = {source.vector_names[0] if is_named else "vector": source.vectors[rows]}
    for column in source.table:
        if column.name not in source.vector_names:
            if column.dtype.is_nested() or column.has_nulls() or column.name in (*arrays, "file", "allow_pickle"):
                raise ValueError(f"a .npz file cannot hold the column {column.name!r}; write to .parquet")
            values = column.gather(rows).to_numpy()
            arrays[column.name] = values.astype(str) if values.dtype.hasobject else values
    np.savez(file, allow_pickle=False, **arrays)


WRITERS: dict[str, Callable[[Iterable[Selection], int, BinaryIO], None]] = {".npy": _write_npy, ".npz": _write_npz}


def require_writable(source: Vectors, suffix: str) -> None:
    if suffix == ".npz" and isinstance(source.vectors, Shards) and len(source.vectors.blocks()) > 1:
        raise ValueError(_NOT_IN_PIECES)
    if source.unread:
        logger.info("The copy lacks the file's other arrays: %s.", choice.listed(source.unread))


def require_whole(source: Vectors, suffix: str) -> None:
    """Refuse a format that would leave a column out."""
    is_sparse = hasattr(source.vectors, "tocsr")
    if is_sparse and suffix != ".npz":
        raise ValueError(f"a {suffix} file cannot hold sparse rows; write to .npz")
    if (suffix == ".npy" or is_sparse) and (source.id_name or source.columns.width):
        raise ValueError(f"a {suffix} file would lose the ids and other columns; write to .parquet")
    require_writable(source, suffix)


def write(selections: Iterable[Selection], count: int, suffix: str, file: BinaryIO) -> None:
    if suffix in WRITERS:
        WRITERS[suffix](selections, count, file)
    else:
        tables.WRITERS[suffix](as_tables(selections), file)
