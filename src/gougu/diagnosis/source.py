"""Someone's rows, with what their store says about them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gougu.api.inputs import as_unchecked_input
from gougu.api.sharded import as_streamable, is_streamed
from gougu.api.space import AnyMetric
from gougu.backends.budget import budget
from gougu.backends.shards import Shards
from gougu.files import cells, choice
from gougu.files.grid import unique
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Array, Ids

_TEXT_NAMES = "text", "document", "page_content", "content", "body", "chunk", "passage", "sentence"


@dataclass(frozen=True)
class Remedies:
    """How things are done in one store. `{metric}` stands for its word for a metric."""

    remove: str = "Drop them: `gougu fix` sets zero and non-finite rows aside, and `gougu dedupe` copies."
    normalize: str = "Normalise rows and queries in float32, with gougu.normalize or `gougu fix`."
    change_metric: str = "Search under {metric}."
    try_harder: str = "Raise the index's search effort (ef, nprobe), or search exactly with gougu.knn."
    metric_names: Mapping[str, str] | None = None

    def switch_to(self, metric: str) -> str:
        return self.change_metric.replace("{metric}", (self.metric_names or {}).get(metric, metric))


class Texts(NamedTuple):
    name: str
    read: Callable[[Ids], list[str | None]]


@dataclass(frozen=True, eq=False)
class Source:
    name: str  # never with a password
    contents: Vectors
    metric: AnyMetric | None = None  # as declared
    search: Callable[[Array, int], Any] | None = None
    remedies: Remedies = Remedies()
    reports_one_minus_dot: bool = False
    is_lossy: bool = False  # the vectors were decoded from compressed ones
    notes: tuple[str, ...] = ()  # of what cannot be checked
    column_names: tuple[Any, ...] = ()  # of a frame

    @cached_property
    def rows(self) -> Shards:
        if is_streamed(vectors := self.contents.vectors):
            return as_streamable(self.name, vectors).rows
        return Shards.of(as_unchecked_input(self.name, vectors).rows, budget())

    def _cells(self, name: str, rows: Ids) -> pl.Series:
        return self.contents.labels(rows, [name]).to_series()

    def ids(self, rows: Ids) -> Array:
        return rows if self.contents.id_name is None else self._cells(self.contents.id_name, rows).to_numpy()

    def texts(self, wanted: str | Sequence[str] | None) -> Texts | None:
        """Those given, or the column named, or else the one that looks most like the rows' texts."""
        table = self.contents.columns
        if not isinstance(wanted, str | None):
            if len(wanted) != len(self.rows):
                raise ValueError(f"text has {len(wanted):,} entries for {len(self.rows):,} rows; give one for each")
            given = pl.Series(list(wanted), dtype=pl.String)
            return Texts("text", lambda rows: given[rows].to_list())
        columns = [each for each in table if each.dtype == pl.String and each.null_count() < len(each)]
        if not (wanted or columns):
            return None
        name = choice.one_column("text", wanted, table.columns) if wanted else max(columns, key=_likeness_to_texts).name
        return Texts(name, lambda rows: self._cells(name, rows).cast(pl.String).to_list())


def _likeness_to_texts(column: pl.Series) -> tuple[bool, Any]:
    sample = column.drop_nulls().head(1000)
    return column.name.casefold() in _TEXT_NAMES, sample.filter(~sample.str.starts_with("{")).str.len_chars().sum()


class Page(NamedTuple):
    """Some of a store's rows."""

    ids: Sequence[Any]
    vectors: Sequence[Any] | Array  # None for a row that has none
    records: Sequence[Mapping[str, Any]] = ()


def _column(name: str, values: list[Any]) -> pl.Series:
    """Values of mixed or nested types, which stores allow, are kept as JSON."""
    kinds = {type(value) for value in values} - {type(None)}
    if len(kinds) < 2 and not any(issubclass(kind, dict | list | tuple) for kind in kinds):
        column = pl.Series(name, values, None if kinds else pl.String)
        if column.dtype != pl.Object:
            return column
        return pl.Series(name, [None if value is None else str(value) for value in values])
    return pl.Series(name, [None if value is None else json.dumps(value, default=str) for value in values])


def _block(page: Page, dims: int, dtype: Any) -> Array:
    block = np.full((len(page.ids), dims), np.nan, dtype)
    for at, vector in enumerate(page.vectors):
        if vector is not None and len(vector) != dims:
            raise ValueError(f"row {page.ids[at]!r} has {len(vector)} dimensions, and earlier ones have {dims}")
        block[at] = np.nan if vector is None else vector
    return block


def collected(pages: Iterable[Page], dtype: Any = np.float32, own_names: tuple[str, str] = ("id", "vector")) -> Vectors:
    """A missing vector becomes NaN. `own_names` are for the ids and the vectors."""
    ids: list[Any] = []
    records: list[Mapping[str, Any]] = []
    blocks, waiting, dims = [], [], 0
    for page in pages:
        ids += page.ids
        records += page.records
        waiting.append(page)
        if dims := dims or next((len(each) for each in page.vectors if each is not None), 0):
            blocks += [_block(each, dims, dtype) for each in waiting]
            waiting = []
    if not dims:
        raise ValueError("it holds no vectors")
    fields = list(dict.fromkeys(name for record in records for name in record))
    id_name, vector_name, *names = unique([*own_names, *fields])
    own_ids = ids if len(set(map(type, ids))) == 1 else list(map(str, ids))
    columns = [_column(name, [each.get(field) for each in records]) for name, field in zip(names, fields, strict=True)]
    return Vectors(cells.joined(blocks), pl.DataFrame([_column(id_name, own_ids), *columns]), (vector_name,), id_name)
