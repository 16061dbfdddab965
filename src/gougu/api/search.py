"""Exact search."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gougu.api.inputs import (
    Input,
    as_collection,
    as_partner,
    naming_bad_rows,
    require_count,
    require_finite,
    require_representable,
)
from gougu.api.results import Neighbors, Pairs
from gougu.api.space import AnyMetric, base_metric, prepared
from gougu.kernels.rows import Ids
from gougu.search import dedupe, groups, nearest, threshold
from gougu.search.scan import Progress


def _inputs(data: Any, queries: Any, metric: AnyMetric) -> tuple[Input, Input | None, int, int]:
    """Both inputs, the number of queries, and the number of rows that each may match."""
    rows = as_collection("data", data)
    rows, asked = prepared(metric, rows, None if queries is None else as_partner("queries", queries, rows))
    count, eligible = (len(asked.rows), len(rows.rows)) if asked else (len(rows.rows), max(len(rows.rows) - 1, 0))
    if not (count and eligible):  # no scan will read the rows
        require_finite(rows, asked)
    return rows, asked, count, eligible


def _done(progress: Progress | None) -> None:
    if progress:
        progress(1.0)


def knn(
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: AnyMetric,
    progress: Progress | None = None,
) -> Neighbors:
    """The `k` nearest rows of `data` (n, d) to each of `queries` (m, d) or (d,), exactly.

    Without queries, each row is a query, and never matches itself. If there are fewer than `k` rows to match,
    all are returned. `progress` is called now and then, on the calling thread, with the share that is done.

    >>> found = knn([[0, 0], [3, 4], [1, 0]], [[0, 0]], k=2, metric="euclidean")
    >>> found.ids.tolist(), found.distances.tolist(), found.similarities.tolist()
    ([[0, 2]], [[0.0, 1.0]], [[1.0, 0.5]])
    """
    chosen = base_metric(metric)
    k = require_count("k", k)
    rows, asked, count, eligible = _inputs(data, queries, metric)
    k = min(k, eligible)
    if count and k:
        with naming_bad_rows(rows, asked):
            ids, distances = nearest.nearest(rows.rows, asked.rows if asked else None, k, chosen.formula, progress)
    else:
        ids, distances = np.empty((count, k), np.int64), np.empty((count, k))
    if asked and asked.is_single:
        ids, distances = ids[0], distances[0]
    _done(progress)
    return Neighbors(ids, require_representable(distances), chosen.similarities(distances))


def within(
    data: Any,
    queries: Any = None,
    *,
    metric: AnyMetric,
    max_distance: float | None = None,
    min_similarity: float | None = None,
    progress: Progress | None = None,
) -> Pairs:
    """Every pair of a query and a row of `data` that meets the threshold, which is inclusive.

    Without queries, each pair of rows is listed once, with `left < right`. Raises `MemoryError`, early, if the
    pairs would not fit in memory.

    >>> pairs = within([[0, 0], [3, 4], [1, 0]], metric="euclidean", max_distance=4.5)
    >>> pairs.left.tolist(), pairs.right.tolist()
    ([0, 1], [2, 2])
    """
    chosen = base_metric(metric)
    limit = chosen.max_distance(max_distance, min_similarity)
    rows, asked, count, eligible = _inputs(data, queries, metric)
    if count and eligible:
        with naming_bad_rows(rows, asked):
            left, right, distances = threshold.within(
                rows.rows, asked.rows if asked else None, limit, chosen.formula, progress
            )
    else:
        left, right, distances = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    _done(progress)
    return Pairs(left, right, require_representable(distances), chosen.similarities(distances))


def duplicate_groups(
    data: Any,
    *,
    metric: AnyMetric,
    max_distance: float | None = None,
    min_similarity: float | None = None,
    progress: Progress | None = None,
) -> Ids:
    """A label for each row of `data`. Rows share one if a chain of pairs that meet the threshold joins them.

    Labels count up from 0, in the order of each group's first row. The pairs are never built.

    >>> duplicate_groups([[0], [9], [1], [2]], metric="euclidean", max_distance=1).tolist()
    [0, 1, 0, 0]
    """
    chosen = base_metric(metric)
    limit = chosen.max_distance(max_distance, min_similarity)
    rows, _, count, eligible = _inputs(data, None, metric)
    with naming_bad_rows(rows):
        labels = groups.groups(rows.rows, limit, chosen.formula, progress) if eligible else np.arange(count)
    _done(progress)
    return labels


def stream_pairs(
    data: Any, queries: Any, metric: AnyMetric, limit: float, progress: Progress | None = None
) -> Iterator[Pairs]:
    """The result of `within`, in order, in pieces of bounded size. Bad input is refused before the first."""
    chosen = base_metric(metric)
    rows, asked, count, eligible = _inputs(data, queries, metric)
    require_finite(rows, asked)
    if count and eligible:
        for left, right, distances in threshold.stream(
            rows.rows, asked.rows if asked else None, limit, chosen.formula, progress
        ):
            yield Pairs(left, right, require_representable(distances), chosen.similarities(distances))


def repeats(data: Any, metric: AnyMetric, limit: float, progress: Progress | None = None) -> Pairs:
    """The rows to drop (`right`), each within the limit of an earlier row that is kept (`left`, the nearest such)."""
    chosen = base_metric(metric)
    rows, _, _, eligible = _inputs(data, None, metric)
    if not eligible:
        return Pairs.none()
    require_finite(rows)
    right, left, distances = dedupe.dropped_rows(rows.rows, limit, chosen.formula, progress)
    return Pairs(left, right, require_representable(distances), chosen.similarities(distances))
