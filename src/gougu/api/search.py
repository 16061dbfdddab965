"""Exact search."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gougu.api.device import engine_for
from gougu.api.inputs import (
    Input,
    aligned,
    naming_bad_rows,
    require_count,
    require_finite,
    require_representable,
)
from gougu.api.results import Neighbors, Pairs
from gougu.api.sharded import alike, as_streamable
from gougu.api.space import AnyMetric, base_metric, prepared
from gougu.backends import nearest as sharded_nearest
from gougu.backends import threshold as sharded_threshold
from gougu.backends.shards import Shards
from gougu.kernels import memory
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.search import dedupe, groups, nearest, threshold
from gougu.search.scan import Progress


def _inputs(data: Any, queries: Any, metric: AnyMetric, device: Any) -> tuple[Input[Any], Input[Any] | None, int, int]:
    """Both inputs, the number of queries, and the number of rows that each may match."""
    engine = engine_for(device, base_metric(metric), data, queries)
    rows, asked = as_streamable("data", data, engine=engine), None
    if queries is not None:
        asked = aligned(
            as_streamable("queries", queries, may_be_single=True, engine=engine), "data", rows.rows.shape[1], rows.names
        )
    rows, asked = prepared(metric, *alike(rows, asked))
    count, eligible = (len(asked.rows), len(rows.rows)) if asked else (len(rows.rows), max(len(rows.rows) - 1, 0))
    if not (count and eligible):  # no scan will read the rows
        require_finite(rows, asked)
    return rows, asked, count, eligible


def _lines(
    rows: Input[Any], asked: Input[Any] | None, count: int, k: int, formula: Formula, progress: Progress | None
) -> Iterator[tuple[Ids, Array]]:
    """All at once, or for one block of queries after another."""
    with naming_bad_rows(rows, asked):
        if not (count and k):
            yield np.empty((count, k), np.int64), np.empty((count, k))
        elif isinstance(rows.rows, Shards):
            yield from sharded_nearest.nearest(rows.rows, asked.rows if asked else None, k, formula, progress)
        else:
            yield nearest.nearest(rows.rows, asked.rows if asked else None, k, formula, progress)


def _streamed_pairs(
    rows: Input[Any],
    asked: Input[Any] | None,
    limit: float,
    formula: Formula,
    progress: Progress | None,
    wanted: Array | None = None,
) -> Iterator[tuple[Ids, Ids, Array]]:
    is_sharded = isinstance(rows.rows, Shards)
    if not is_sharded:  # the scan of a window of queries could miss a bad row
        require_finite(rows, asked)
    with naming_bad_rows(rows, asked):
        stream: Any = sharded_threshold.stream if is_sharded else threshold.stream
        yield from stream(rows.rows, asked.rows if asked else None, limit, formula, progress, wanted)


def joined(pieces: Iterable[tuple[Array, ...]]) -> list[Array]:
    return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*pieces, strict=True)]


def while_they_fit(pieces: Iterable[tuple[Ids, Ids, Array]]) -> Iterator[tuple[Ids, Ids, Array]]:
    most, total = memory.available() // threshold.BYTES_PER_PAIR, 0
    for piece in pieces:
        if (total := total + len(piece[0])) > most:
            raise threshold.too_many("more than", most, most)
        yield piece


def _done(progress: Progress | None) -> None:
    if progress:
        progress(1.0)


def knn(
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: AnyMetric,
    device: Any = None,
    progress: Progress | None = None,
) -> Neighbors:
    """The `k` nearest rows of `data` (n, d) to each of `queries` (m, d) or (d,), exactly.

    Without queries, each row is a query, and never matches itself. If there are fewer than `k` rows to match,
    all are returned. `progress` is called now and then, on the calling thread, with the share that is done.
    `device="cuda"` searches on a GPU, as CUDA tensors are by default. The result is the same.

    >>> found = knn([[0, 0], [3, 4], [1, 0]], [[0, 0]], k=2, metric="euclidean")
    >>> found.ids.tolist(), found.distances.tolist(), found.similarities.tolist()
    ([[0, 2]], [[0.0, 1.0]], [[1.0, 0.5]])
    """
    chosen = base_metric(metric)
    k = require_count("k", k)
    rows, asked, count, eligible = _inputs(data, queries, metric, device)
    ids, distances = joined(_lines(rows, asked, count, min(k, eligible), chosen.formula, progress))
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
    device: Any = None,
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
    rows, asked, count, eligible = _inputs(data, queries, metric, device)
    if count and eligible and isinstance(rows.rows, Shards):
        left, right, distances = joined(while_they_fit(_streamed_pairs(rows, asked, limit, chosen.formula, progress)))
    elif count and eligible:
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
    device: Any = None,
    progress: Progress | None = None,
) -> Ids:
    """A label for each row of `data`. Rows share one if a chain of pairs that meet the threshold joins them.

    Labels count up from 0, in the order of each group's first row. The pairs are never built.

    >>> duplicate_groups([[0], [9], [1], [2]], metric="euclidean", max_distance=1).tolist()
    [0, 1, 0, 0]
    """
    chosen = base_metric(metric)
    limit = chosen.max_distance(max_distance, min_similarity)
    rows, _, count, eligible = _inputs(data, None, metric, device)
    find: Any = sharded_threshold.groups if isinstance(rows.rows, Shards) else groups.groups
    with naming_bad_rows(rows):
        labels = find(rows.rows, limit, chosen.formula, progress) if eligible else np.arange(count)
    _done(progress)
    return labels


def stream_knn(
    data: Any,
    queries: Any = None,
    *,
    k: int = 10,
    metric: AnyMetric,
    device: Any = None,
    progress: Progress | None = None,
) -> Iterator[Neighbors]:
    """The result of `knn`, for one block of queries after another, so that it need not fit in memory."""
    chosen, k = base_metric(metric), require_count("k", k)
    rows, asked, count, eligible = _inputs(data, queries, metric, device)
    for ids, distances in _lines(rows, asked, count, min(k, eligible), chosen.formula, progress):
        yield Neighbors(ids, require_representable(distances), chosen.similarities(distances))


def stream_within(
    data: Any,
    queries: Any = None,
    *,
    metric: AnyMetric,
    max_distance: float | None = None,
    min_similarity: float | None = None,
    device: Any = None,
    progress: Progress | None = None,
) -> Iterator[Pairs]:
    """The result of `within`, in order, in pieces of bounded size."""
    chosen = base_metric(metric)
    limit = chosen.max_distance(max_distance, min_similarity)
    rows, asked, count, eligible = _inputs(data, queries, metric, device)
    if count and eligible:
        for left, right, distances in _streamed_pairs(rows, asked, limit, chosen.formula, progress):
            yield Pairs(left, right, require_representable(distances), chosen.similarities(distances))


def repeats(data: Any, metric: AnyMetric, limit: float, progress: Progress | None = None, device: Any = None) -> Pairs:
    """The rows to drop (`right`), each within the limit of an earlier row that is kept (`left`, the nearest such)."""
    chosen = base_metric(metric)
    rows, _, _, eligible = _inputs(data, None, metric, device)
    if not eligible:
        return Pairs.none()
    stream = partial(_streamed_pairs, rows, None, limit, chosen.formula, progress)
    right, left, distances = dedupe.dropped_rows(len(rows.rows), stream)
    return Pairs(left, right, require_representable(distances), chosen.similarities(distances))
