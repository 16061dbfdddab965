"""The queries on which harm is measured: the user's, or else stored rows."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gougu.api.inputs import aligned, as_unchecked_input
from gougu.diagnosis.pipeline import NO_ROW
from gougu.diagnosis.source import Source
from gougu.files.contents import Hints
from gougu.files.vectors import Vectors, read_queries
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.search.bound import spread_out

Embed = Callable[[list[str]], Any]


@dataclass(frozen=True, eq=False)
class Queries:
    vectors: AnyRows  # as the application has them
    places: Ids  # among the user's queries, or among the rows
    names: Array  # their ids, or their texts
    are_stored: bool

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, picks: Ids) -> "Queries":
        return replace(self, vectors=self.vectors[picks], places=self.places[picks], names=self.names[picks])

    def at_most(self, count: int) -> "Queries":
        return self[np.unique(spread_out(count, len(self)))]

    @property
    def own_rows(self) -> Ids:
        return self.places if self.are_stored else np.full(len(self), NO_ROW)


def stored_rows(source: Source, rows: Ids) -> Queries:
    return Queries(source.rows[rows], rows, source.ids(rows), are_stored=True)


def embedded(embed: Embed, texts: list[str]) -> AnyRows:
    rows = as_unchecked_input("what embed returns", embed(texts)).rows
    if len(rows) != len(texts):
        raise ValueError(f"embed returned {len(rows):,} vectors for {len(texts):,} texts; it is given a list of texts")
    return rows


def given_queries(source: Source, queries: Any, embed: Embed | None, hints: Hints) -> Queries:
    """Vectors, a file of them, or texts for `embed`."""
    names = None
    if isinstance(queries, str | os.PathLike):
        queries = read_queries(Path(queries), source.contents, hints)
    if isinstance(queries, Vectors):
        queries, names = queries.vectors, queries.ids
    elif isinstance(queries, list | tuple) and queries and all(isinstance(each, str) for each in queries):
        if embed is None:
            raise ValueError("queries that are texts need embed=, the function that the application embeds them with")
        queries, names = embedded(embed, list(queries)), np.array(queries, object)
    rows = aligned(as_unchecked_input("queries", queries), source.name, source.rows.dims, source.column_names).rows
    if not len(rows):
        raise ValueError("queries has no rows; give some, or none to use stored rows")
    places = np.arange(len(rows))
    return Queries(rows, places, places if names is None else names, are_stored=False)
