"""`read_vectors`."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gougu.files import cells, choice, formats
from gougu.files.contents import Contents, Hints
from gougu.kernels.rows import Array, Ids

logger = logging.getLogger("gougu.files")

_TOTAL = r"(?i)^\s*((grand )?totals?|sum|summe|合计|总计):?\s*$"


@dataclass(frozen=True, eq=False)
class Vectors:
    """A file's rows."""

    vectors: Any  # (n, d): a NumPy array, which may be a read-only memory map, or a SciPy sparse matrix
    table: pl.DataFrame  # every column of the file, in its order; none for a bare array
    vector_names: tuple[str, ...]  # where the vectors came from
    id_name: str | None
    widths: tuple[int, ...] = ()  # how many dimensions each of `vector_names` gave
    unread: tuple[str, ...] = ()  # the file's other arrays

    def __len__(self) -> int:
        return len(self.table) if self.vectors is None else int(self.vectors.shape[0])

    @property
    def ids(self) -> Array:
        """The id column, or else the row numbers."""
        return (
            np.arange(len(self))
            if self.id_name is None
            else self.labels(np.arange(len(self)), [self.id_name])[self.id_name].to_numpy()
        )

    @property
    def columns(self) -> pl.DataFrame:
        """The columns other than the ids and the vectors."""
        taken = {self.id_name, *self.vector_names}
        return self.table[:, [at for at, name in enumerate(self.table.columns) if name not in taken]]

    def labels(self, rows: Ids, names: Sequence[str]) -> pl.DataFrame:
        """These rows of some columns."""
        return pl.DataFrame([self.table[name].gather(rows) for name in names])

    def pieces(self) -> Iterator[tuple[int, "Vectors"]]:
        """The rows in parts that fit in memory, each with the number of its first row."""
        yield 0, self


# Given a file's contents, returns the names of its vectors and of its ids.
Chooser = Callable[[Contents], tuple[list[str], str | None]]


def read_vectors(
    path: str | os.PathLike[str],
    *,
    vector: str | Sequence[str] | None = None,
    id: str | None = None,
    decimal: cells.Decimal | None = None,
    header: bool | None = None,
) -> Vectors:
    """The vectors in a file, or in all files that match a pattern, with their ids and other columns.

    `vector` names the column or array that holds them, or several columns of numbers, and is needed only if there
    is a choice. `id` names the ids, if they are not in a column called "id". `decimal` ("." or ",") and `header`
    are for a text file that could be read either way. docs/files.md lists the formats.
    """
    return read(Path(path), *by_name(vector, id, Hints(decimal, header)))


def by_name(vector: str | Sequence[str] | None, id: str | None, hints: Hints) -> tuple[Chooser, Hints]:
    def choose(contents: Contents) -> tuple[list[str], str | None]:
        id_name = choice.id_column(contents, id)
        is_benchmark = vector is None and {"train", "test"} <= contents.arrays.keys()
        return choice.vector_columns(contents, "train" if is_benchmark else vector, id_name), id_name

    expected = re.split("[,:]", vector) if isinstance(vector, str) else vector or []
    return choose, replace(hints, names=[id, *expected])


def read_queries(path: Path, data: Vectors, hints: Hints) -> Vectors:
    return read(path, *as_queries_for(data, hints))


def as_queries_for(data: Vectors, hints: Hints) -> tuple[Chooser, Hints]:
    """Queries are read from the same columns as the data, if they have them."""

    def choose(contents: Contents) -> tuple[list[str], str | None]:
        id_name, names = _id_like(contents, data), [*contents.arrays, *contents.table.columns]
        if {"train", "test"} <= contents.arrays.keys():
            return ["test"], id_name
        if len(contents.arrays) == 1 or not any(choice.matching(name, names) for name in data.vector_names):
            return choice.vector_columns(contents, None, id_name), id_name
        return choice.vector_columns(contents, data.vector_names, id_name), id_name

    return choose, replace(hints, is_queries=True)


def read_texts(
    path: Path, text: str, id: str | None, hints: Hints, data: Vectors | None = None
) -> tuple[Vectors, pl.Series]:
    """A table that has no vectors yet, and the texts in one of its columns. Queries are given the `data`."""

    def choose(contents: Contents) -> tuple[list[str], str | None]:
        choice.one_column("--text", text, contents.table.columns)
        return [], _id_like(contents, data) if data is not None else choice.id_column(contents, id)

    found = read(path, choose, replace(hints, names=[id], text=text))
    column = found.table[choice.one_column("--text", text, found.table.columns)]
    if column.dtype.is_nested():
        raise ValueError(f"{path}: column {column.name!r} holds {column.dtype}, and --text needs text")
    return found, column.cast(pl.String).fill_null("")


def read_ids(path: Path, id: str | None, hints: Hints) -> pl.Series:
    """A table's ids, or its only column."""

    def choose(contents: Contents) -> tuple[list[str], str | None]:
        name = contents.table.columns[0] if contents.table.width == 1 else choice.id_column(contents, id)
        if name is None:
            raise ValueError("it has no column called id; name one with --id")
        return [], name

    found = read(path, choose, replace(hints, names=[id]))
    return found.table[found.id_name or ""]


def _id_like(contents: Contents, data: Vectors) -> str | None:
    shared = data.id_name and choice.matching(data.id_name, contents.table.columns)
    return choice.id_column(contents, data.id_name if shared else None)


def read(pattern: Path, choose: Chooser, hints: Hints) -> Vectors:
    paths, is_text = formats.shards(pattern), False
    parts: list[Vectors] = []
    for path in paths:
        with formats.opened(path, hints) as contents:
            if len(paths) > 1 and contents.is_empty:
                continue
            # The first shard's choice holds for all, so that no shard's columns come in another order.
            chosen = as_before(contents, parts[0]) if parts else choose(contents)
            parts.append(take(contents, *chosen, replace(hints, first_row=sum(map(len, parts)))))
            check_fits(parts[-1], parts[0])
            is_text |= contents.is_text
            if len(parts) == 1:
                say_what_was_chosen(path, contents, chosen[0])
    if not parts:
        raise ValueError(f"the files that match {pattern} have no rows")
    return _joined(parts, is_text)


def say_what_was_chosen(path: Path, contents: Contents, names: list[str]) -> None:
    if len(names) > 1:
        header = "" if contents.has_header else "it has no header; "
        logger.info("%s: %sthe vectors are the columns %s", path, header, choice.listed(names))


def as_before(contents: Contents, first: Vectors) -> tuple[list[str], str | None]:
    id_name = first.id_name and choice.id_column(contents, first.id_name)
    return choice.vector_columns(contents, first.vector_names, id_name) if first.vector_names else [], id_name


def take(contents: Contents, names: list[str], id_name: str | None, hints: Hints) -> Vectors:
    table = contents.table
    if id_name and contents.is_text:
        table = table.with_columns(table[id_name].str.strip_chars())
    if arrays := [name for name in names if name in contents.arrays]:
        if len(names) > 1:
            raise ValueError(f"--vector must name one array, not {choice.listed(names)}")
        vectors = contents.arrays[arrays[0]]()
        if vectors.ndim not in (2, 2 - hints.is_queries) or vectors.dtype.kind not in "biuf":
            raise ValueError(f"it holds {vectors.dtype} of shape {vectors.shape}, where rows of real numbers belong")
        vectors = vectors.reshape(1, -1) if vectors.ndim == 1 else vectors
        others = *(name for name in contents.arrays if name not in names), *contents.unread
        return Vectors(vectors, table, tuple(names), id_name, vectors.shape[1:], others)
    if table.is_empty():
        raise ValueError("it has no rows")
    if not names:
        return Vectors(None, table, (), id_name)

    return _from_columns(table, names, id_name, contents.is_text, hints)


def _from_columns(table: pl.DataFrame, names: list[str], id_name: str | None, is_text: bool, hints: Hints) -> Vectors:
    """Each column gives a number, or a whole vector, and they are joined end to end."""
    whole = {name for name in names if not cells.holds_numbers(table[name], True) and cells.holds_vectors(table[name])}
    own = {name: cells.gaps_as_nan(table[name], name in whole) if hints.allows_gaps else table[name] for name in names}
    single = [own[name] for name in names if name not in whole]
    for column in single:
        if column.dtype != pl.String and not cells.holds_numbers(column, False):
            raise ValueError(f"column {column.name!r} holds {column.dtype}, where numbers or vectors belong")
    numbers = cells.numbers(pl.DataFrame(single), hints.decimal, hints.first_row) if single else pl.DataFrame()
    numbers = numbers.with_columns(pl.selectors.decimal().cast(pl.Float64))
    _refuse_totals(table, numbers)
    if whole:
        known = dict(zip(names, hints.widths, strict=False))
        blocks = [
            cells.vectors(own[name], hints.first_row, known.get(name, 0))
            if name in whole
            else numbers[name].to_numpy()[:, None]
            for name in names
        ]
        vectors, widths = np.hstack(blocks) if blocks[1:] else blocks[0], [block.shape[1] for block in blocks]
    else:
        vectors, widths = numbers.to_numpy(order="c"), [1] * len(names)
    if is_text:
        table = table.with_columns(map(cells.whole_if_possible, numbers))
    return Vectors(vectors, table, tuple(names), id_name, tuple(widths))


def _refuse_totals(table: pl.DataFrame, numbers: pl.DataFrame) -> None:
    labelled = any(column.str.contains(_TOTAL).any() for column in table.tail(1).select(pl.col(pl.String)))
    if labelled and numbers.width:
        values = numbers.cast(pl.Float64).to_numpy()
        if np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-3):
            raise ValueError(f"row {len(table) - 1} holds the totals of the rows above it; delete that row")


def check_fits(part: Vectors, first: Vectors) -> None:
    if part.vectors is not None and part.vectors.shape[1] != first.vectors.shape[1]:
        raise ValueError(f"it has {part.vectors.shape[1]} dimensions, but the first shard has {first.vectors.shape[1]}")
    if set(part.table.columns) != set(first.table.columns):
        raise ValueError(f"its columns are {choice.listed(part.table.columns)}, unlike the first shard's")


def common_schema(schemas: list[pl.Schema], texts: Sequence[str]) -> pl.Schema:
    """Types that hold every shard's columns. Any of `texts` that reads as whole numbers in only some stays text."""
    names = list(schemas[0])
    schema = _stacked([pl.DataFrame(schema=each) for each in schemas], names).schema
    mixed = [name for name in names if schema[name].is_float() and any(each[name].is_integer() for each in schemas)]
    return pl.Schema({**schema, **{name: pl.String() for name in mixed if name in texts}})


def _stacked(tables: list[pl.DataFrame], names: list[str]) -> pl.DataFrame:
    try:
        return pl.concat([table[:, names] for table in tables], how="vertical_relaxed") if names else tables[0]
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"the shards' columns are of different types ({error})") from None


def _joined(parts: list[Vectors], is_text: bool) -> Vectors:
    first, blocks = parts[0], [part.vectors for part in parts]
    table = _stacked([part.table for part in parts], first.table.columns)
    if is_text:
        table = cells.all_retyped(table)
    if len(parts) == 1 or first.vectors is None:
        vectors = first.vectors
    elif all(isinstance(block, np.ndarray) for block in blocks):
        vectors = cells.joined(blocks)
    else:
        from scipy.sparse import vstack

        vectors = vstack(blocks, format="csr")
    return replace(first, vectors=vectors, table=table)
