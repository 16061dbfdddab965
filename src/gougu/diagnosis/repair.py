"""A repaired copy of a source's rows, made a piece at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from gougu.api.inputs import as_unchecked_input
from gougu.diagnosis.source import Source
from gougu.diagnosis.survey import Survey, finite_or_zero
from gougu.files import saving
from gougu.files.grid import unique
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Array, working_type
from gougu.kernels.sparse import Sparse
from gougu.search.unit import any_unit_rows


def _column_like(model: pl.Series, values: Array) -> pl.Series:
    if not (model.dtype.is_nested() or values.shape[1] > 1):
        return pl.Series(model.name, values[:, 0])
    column = pl.Series(model.name, values)
    return column if isinstance(model.dtype, pl.Array) else column.arr.to_list()


def _with_vectors(contents: Vectors, vectors: Array) -> Vectors:
    """Each column that gave some of the dimensions gets them back."""
    table = contents.table
    if set(contents.vector_names) <= set(table.columns):
        parts = zip(contents.vector_names, np.split(vectors, np.cumsum(contents.widths)[:-1], axis=1), strict=True)
        table = table.with_columns(_column_like(table[name], part) for name, part in parts)
    return replace(contents, vectors=vectors, table=table)


class Repair:
    def __init__(self, source: Source) -> None:
        self.survey, self._contents = Survey.of(source.rows), source.contents
        self.kept = self.survey.sound
        self.rejected = np.delete(np.arange(len(source.rows)), self.kept)
        if not len(self.kept):
            raise ValueError(f"every row of {source.name} is zero or not finite; embed them again")

    def rejects(self) -> Iterator[pl.DataFrame]:
        for piece, rows, start in saving.selected(self._contents, self.rejected):
            table = saving.as_table(piece, rows, start)
            reasons = np.where(self.survey.is_finite[start + rows], "zero-vector", "non-finite")
            row, reason = unique([*table.columns, "row", "reason"])[-2:]
            yield table.with_columns(pl.Series(row, start + rows), pl.Series(reason, reasons, pl.String))

    def copy(self, normalises: bool, dtype: str | None) -> Iterator[saving.Selection]:
        for piece, rows, start in saving.selected(self._contents, self.kept):
            if normalises or dtype:
                original = as_unchecked_input("source", piece.vectors).rows
                vectors = any_unit_rows(finite_or_zero(original)) if normalises else original
                wanted = np.dtype(dtype or (original.dtype if original.dtype.kind == "f" else working_type(original)))
                if isinstance(vectors, Sparse):
                    if wanted == np.float16:
                        raise ValueError("sparse rows cannot be float16; use --dtype float32")
                    yield replace(piece, vectors=vectors.to_scipy().astype(wanted)), rows, start
                    continue
                with np.errstate(over="ignore"):
                    vectors = vectors.astype(wanted, copy=False)
                for row in rows[~np.logical_and(np.isfinite(vectors).all(axis=1), vectors.any(axis=1))[rows]][:1]:
                    raise ValueError(f"row {start + row} does not fit in {wanted}; normalise it, or widen --dtype")
                piece = _with_vectors(piece, vectors)
            yield piece, rows, start
