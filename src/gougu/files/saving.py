"""Writes some of a file's rows out again, in a form that `read_vectors` reads."""

import logging
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import polars as pl

from gougu.files import tables
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Ids

logger = logging.getLogger("gougu.files")


def as_table(source: Vectors, rows: Ids) -> pl.DataFrame:
    """With every column. Vectors from an array become a column, and their row numbers the ids if there are none."""
    if set(source.vector_names) <= set(source.table.columns):
        return source.table[rows]
    columns = [column.gather(rows) for column in source.table]
    if source.id_name is None and "id" not in source.table.columns:
        columns.insert(0, pl.Series("id", rows))
    if isinstance(source.vectors, np.ndarray):
        columns.append(pl.Series(source.vector_names[0], source.vectors[rows]))
    else:
        logger.info("A table cannot hold sparse rows, so it lists their ids. For the rows, write to .npz.")
    return pl.DataFrame(columns)


def _note_columns_left_out(source: Vectors) -> None:
    if source.id_name or source.columns.width:
        logger.info("This format holds the vectors alone. For the ids and other columns, write to .parquet.")


def _write_npy(source: Vectors, rows: Ids, file: BinaryIO) -> None:
    if not isinstance(source.vectors, np.ndarray):
        raise ValueError("a .npy file cannot hold sparse rows; write to .npz, or to a table")
    _note_columns_left_out(source)
    np.save(file, source.vectors[rows])


def _write_npz(source: Vectors, rows: Ids, file: BinaryIO) -> None:
    if not isinstance(source.vectors, np.ndarray):
        from scipy.sparse import save_npz

        _note_columns_left_out(source)
        save_npz(file, source.vectors[rows])
        return
    arrays = {"vector": source.vectors[rows]}
    for column in source.table:
        if column.name not in source.vector_names:
            if column.dtype.is_nested() or column.has_nulls() or column.name in (*arrays, "file", "allow_pickle"):
                raise ValueError(f"a .npz file cannot hold the column {column.name!r}; write to .parquet")
            values = column.gather(rows).to_numpy()
            arrays[column.name] = values.astype(str) if values.dtype.hasobject else values
    np.savez(file, allow_pickle=False, **arrays)


WRITERS: dict[str, Callable[[Vectors, Ids, BinaryIO], None]] = {".npy": _write_npy, ".npz": _write_npz}


def require_whole(source: Vectors, suffix: str) -> None:
    """Refuse a format that would leave something out."""
    is_sparse = not isinstance(source.vectors, np.ndarray)
    if is_sparse and suffix != ".npz":
        raise ValueError(f"a {suffix} file cannot hold sparse rows; write to .npz")
    if (suffix == ".npy" or is_sparse) and (source.id_name or source.columns.width):
        raise ValueError(f"a {suffix} file would lose the ids and other columns; write to .parquet")


def write(source: Vectors, rows: Ids, suffix: str, file: BinaryIO) -> None:
    if suffix in WRITERS:
        WRITERS[suffix](source, rows, file)
    else:
        tables.WRITERS[suffix]([as_table(source, rows)], file)
