"""A command's result, as a table, and where it goes."""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from gougu.api.results import Neighbors
from gougu.cli import console
from gougu.files import tables
from gougu.files.grid import unique
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Array, Ids
from gougu.storage.atomic import replacing

_SHOWN_ROWS, _SHOWN_COLUMNS = 50, 10


def described(source: Vectors, rows: Ids, name: str, prefix: str = "") -> tuple[pl.Series, list[pl.Series]]:
    """These rows' ids, under `name`, and their other columns."""
    others = source.columns.columns
    table = source.labels(rows, [*filter(None, [source.id_name]), *others])
    ids = pl.Series(name, rows) if source.id_name is None else table[source.id_name].alias(name)
    return ids, [table[each].alias(prefix + each) for each in others]


def neighbours(
    asked: Vectors, first_query: int, found: Neighbors, ids: pl.Series, others: list[pl.Series]
) -> pl.DataFrame:
    count, k = found.distances.shape
    queries, their_columns = described(
        asked, np.repeat(np.arange(first_query, first_query + count), k), "query", "query_"
    )
    rank = pl.Series("rank", np.tile(np.arange(1, k + 1), count))
    return side_by_side(queries, rank, ids, *measures(found.distances, found.similarities), *others, *their_columns)


def measures(distances: Array, similarities: Array) -> list[pl.Series]:
    return [pl.Series("distance", distances.ravel()), pl.Series("similarity", similarities.ravel())]


def side_by_side(*columns: pl.Series) -> pl.DataFrame:
    """A user's column that has the name of one of ours gets a number."""
    return pl.DataFrame(dict(zip(unique([column.name for column in columns]), columns, strict=True)))


def _show(pieces: Iterable[pl.DataFrame]) -> None:
    shown, count = pl.DataFrame(), 0
    for piece in pieces:
        shown, count = shown.vstack(piece.head(_SHOWN_ROWS - len(shown))), count + len(piece)
    visible = tables.flattened(shown[:, :_SHOWN_COLUMNS])
    console.show(
        visible.columns, visible.rows(), [name for name, dtype in visible.schema.items() if dtype.is_numeric()]
    )
    sizes = (len(shown), count, "rows"), (visible.width, shown.width, "columns")
    if cuts := [f"{seen} of {total:,} {unit}" for seen, total, unit in sizes if seen < total]:
        console.note(f"These are the first {' and '.join(cuts)}. For all, add -o FILE or a pipe.")


def deliver(pieces: Iterable[pl.DataFrame], path: Path | None) -> None:
    """Into the file if there is one, as a readable table on a terminal, and as CSV into a pipe."""
    if path:
        with replacing(path) as file:
            tables.WRITERS[path.suffix.lower()](pieces, file)
    elif sys.stdout.isatty():
        _show(pieces)
    else:
        tables.write_csv(pieces, sys.stdout.buffer)
        sys.stdout.buffer.flush()
