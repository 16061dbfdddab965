"""A repaired copy of a source's rows."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gougu.api.inputs import as_unchecked_input
from gougu.diagnosis.source import Source
from gougu.diagnosis.survey import Survey
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Array, Ids, working_type
from gougu.kernels.sparse import Sparse
from gougu.search.unit import any_unit_rows


@dataclass(frozen=True, eq=False)
class Repair:
    contents: Vectors  # every row, of which only those that are kept mean anything
    kept: Ids
    rejected: Ids
    reasons: pl.Series


def _column_like(model: pl.Series, values: Array) -> pl.Series:
    if not (model.dtype.is_nested() or values.shape[1] > 1):
        return pl.Series(model.name, values[:, 0])
    column = pl.Series(model.name, values)
    return column if isinstance(model.dtype, pl.Array) else column.arr.to_list()


def _with_vectors(contents: Vectors, vectors: Array) -> Vectors:
    """Each column that gave some of the dimensions gets them back."""
    table = contents.table
    if set(contents.vector_names) <= set(table.columns):
        parts = np.split(vectors, np.cumsum(contents.widths)[:-1], axis=1)
        table = table.with_columns(
            _column_like(table[name], part) for name, part in zip(contents.vector_names, parts, strict=True)
        )
    return replace(contents, vectors=vectors, table=table)


def repaired(source: Source, *, normalises: bool, dtype: str | None) -> Repair:
    survey, contents = Survey.of(source.rows), source.contents
    rejected = np.setdiff1d(np.arange(len(contents)), survey.sound, assume_unique=True)
    if not len(survey.sound):
        raise ValueError(f"every row of {source.name} is zero or not finite, so nothing can be kept; embed them again")
    reasons = pl.Series("reason", np.where(survey.is_finite[rejected], "zero-vector", "non-finite"), pl.String)
    if normalises or dtype:
        original = as_unchecked_input(source.name, contents.vectors).rows
        rows = (survey.rows.then(any_unit_rows) if normalises else survey.rows)[np.arange(len(contents))]
        wanted = np.dtype(dtype or (original.dtype if original.dtype.kind == "f" else working_type(original)))
        if isinstance(rows, Sparse):
            if wanted == np.float16:
                raise ValueError("sparse rows cannot be float16; use --dtype float32")
            contents = replace(contents, vectors=rows.to_scipy().astype(wanted))
        else:
            with np.errstate(over="ignore"):
                rows = rows.astype(wanted, copy=False)
            for row in np.flatnonzero(
                ~np.isfinite(rows).all(axis=1) | ~rows.any(axis=1) & (survey.lengths > 0) & survey.is_finite
            )[:1]:
                raise ValueError(f"row {row} does not fit in {wanted}; normalise it, or use a wider --dtype")
            contents = _with_vectors(contents, rows)
    return Repair(contents, survey.sound, rejected, reasons)
