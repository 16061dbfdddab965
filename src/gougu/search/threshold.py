"""Every pair within a distance."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gougu.kernels import memory, pool
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import kernel, with_methods
from gougu.kernels.pool import step_size
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.search import heap
from gougu.search.bound import KeyMap
from gougu.search.plan import AnyScan, scan_for
from gougu.search.scan import Progress
from gougu.search.scorer import EVERY_ROW, Scorer, paired

BYTES_PER_PAIR = 48  # as found, and again in order
_ALWAYS_FITS = 1 << 20  # so few pairs are not worth asking how much memory is free
_STREAMED_AT_ONCE = 1 << 21
_HITS_AT_THE_LIMIT = 400  # how many pairs of the trial sample match, if the result would just fit


class Found(NamedTuple):
    queries: Array
    rows: Array
    distances: Array


_NOTHING = Found(np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0))


@with_methods
class Threshold(NamedTuple):
    """One step's pairs. It has room for all that a step can score."""

    limits: Array  # one for each query, or one for all
    keys: KeyMap
    found: Found
    size: Ids

    def cutoff(self, query: int) -> np.float32:
        return self.keys.key_above(self.limits[min(query, len(self.limits) - 1)])

    def offer(self, scorer: Scorer, query: int, row: int, low: np.float32, high: np.float32) -> None:
        self.accept(query, row, scorer.distance(query, row, row))

    def accept(self, query: int, row: int, distance: float) -> bool:
        meets = distance <= self.limits[min(query, len(self.limits) - 1)]
        if meets:
            at = self.size[0]
            self.found.queries[at], self.found.rows[at], self.found.distances[at] = query, row, distance
            self.size[0] = at + 1
        return meets


def too_many(amount: str, pairs: float, most: int) -> MemoryError:
    return MemoryError(
        f"{amount} {pairs:,.0f} pairs meet this threshold, and the free memory holds {most:,}. Tighten the "
        "threshold, stream them to a file with `gougu pairs`, keep the nearest few with knn, or use duplicate_groups, "
        "which never builds the pairs"
    )


def _refuse_early(data: AnyRows, queries: AnyRows | None, limit: float, formula: Formula, most: int) -> None:
    """Estimate the result's size from random pairs. A near miss is left for the scan itself to find."""
    asked = data if queries is None else queries
    pairs = len(asked) * len(data) // (2 if queries is None else 1)
    if pairs <= most:
        return
    trials = min(_HITS_AT_THE_LIMIT * pairs // most, 1 << 22)
    random = np.random.default_rng(0)
    left, right = random.integers(len(asked), size=trials), random.integers(len(data), size=trials)
    matches = paired(asked, data, formula, (left, right)) <= limit
    hits = np.count_nonzero(matches & (left != right) if queries is None else matches)
    if hits > 1.25 * _HITS_AT_THE_LIMIT:
        raise too_many("about", float(f"{hits / trials * pairs:.2g}"), most)


@kernel
def _file_by_query(found: Found, first: int, ends: Ids, rows: Ids, distances: Array) -> None:
    for pair in range(len(found.rows)):
        at = ends[found.queries[pair] - first]
        rows[at], distances[at] = found.rows[pair], found.distances[pair]
        ends[found.queries[pair] - first] = at + 1


@kernel
def _sort_each_query(ends: Ids, rows: Ids, distances: Array, start: int, stop: int) -> None:
    for query in range(start, stop):
        first, last = ends[query - 1] if query else 0, ends[query]
        heap.heapify(distances[first:last], rows[first:last])
        heap.sort_heap(distances[first:last], rows[first:last])


def _in_order(pieces: list[Found], queries: range) -> tuple[Ids, Ids, Array]:
    """Join the pieces, by query and then nearest first. The list is emptied."""
    counts = np.zeros(len(queries), np.int64)
    for piece in pieces:
        np.add.at(counts, piece.queries - queries.start, 1)
    total = int(counts.sum())
    ends, rows, distances = np.cumsum(counts) - counts, np.empty(total, np.int64), np.empty(total)
    while pieces:
        _file_by_query(pieces.pop(), queries.start, ends, rows, distances)
    # Pairs crowd on a few queries, so the slices are cut by pairs.
    cuts = sorted({0, *np.searchsorted(ends, range(0, total, step_size(total, 60))).tolist(), len(queries)})
    pool.run(lambda i: _sort_each_query(ends, rows, distances, cuts[i], cuts[i + 1]), range(len(cuts) - 1))
    for query in np.flatnonzero(counts > heap.LONG):
        own = slice(ends[query] - counts[query], ends[query])
        heap.sort_long_heap(distances[own], rows[own])
    return np.repeat(np.arange(queries.start, queries.stop), counts), rows, distances


class TooManyPairsError(Exception):
    pass


def collect(scan: AnyScan, part: range | Ids, rows: int, limit: float | Array, most: float) -> list[Found]:
    """The pairs of some queries, in no order, unless there are more than `most`."""
    room, limits = min(scan.most_scored_per_step, len(part) * rows), np.array(limit, np.float64, ndmin=1)
    pieces: list[Found] = []
    total = 0

    @contextmanager
    def lend_collector() -> Iterator[Threshold]:
        nonlocal total
        found = Found(np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room))
        collector = Threshold(limits, scan.keys, found, np.zeros(1, np.int64))
        yield collector
        if size := int(collector.size[0]):
            pieces.append(Found(*(column[:size].copy() for column in found)))
            total += size
            if total > most:
                raise TooManyPairsError

    scan.run(lend_collector, part)
    return pieces


def within(
    data: AnyRows,
    queries: AnyRows | None,
    limit: float,
    formula: Formula,
    progress: Progress | None,
    among: Ids = EVERY_ROW,
) -> tuple[Ids, Ids, Array]:
    """Queries, rows and distances."""
    asked = range(len(data if queries is None else queries))
    most = max(memory.available() // BYTES_PER_PAIR, 1) if len(asked) * len(data) > _ALWAYS_FITS else _ALWAYS_FITS
    if not len(among):
        _refuse_early(data, queries, limit, formula, most)
    scan = scan_for(data, queries, formula, subset=among, skip_diagonal=queries is None, progress=progress)
    try:
        return _in_order(collect(scan, asked, len(data), limit, most), asked)
    except TooManyPairsError:
        raise too_many("more than", most, most) from None


def within_own_limits(data: AnyRows, queries: AnyRows, asked: Ids, limits: Array, formula: Formula) -> Found:
    """The pairs that meet their query's limit, by row and then by query. Queries count by their place in `asked`."""
    part, places = asked, np.zeros(len(queries), np.uint32)
    if isinstance(queries, Sparse):  # the scan prepares for every query that it is given
        queries, limits, part = queries[asked], limits[asked], np.arange(len(asked))
    places[part] = np.arange(len(asked))
    pieces = collect(scan_for(data, queries, formula), part, len(data), limits, math.inf)
    left, right, distances = (np.concatenate(columns) for columns in zip(_NOTHING, *pieces, strict=True))
    pieces.clear()
    order = np.argsort(right.astype(np.int64) * len(queries) + left)
    return Found(places[left[order]], right[order], distances[order])


def in_windows(
    search: Callable[[Iterator[range]], Iterator[tuple[range, list[Found]]]],
    ends: Sequence[int],
    sizes: tuple[int, int],
    most: float,
    progress: Progress | None,
    *,
    is_self_join: bool,
) -> Iterator[tuple[Ids, Ids, Array]]:
    """The pairs in order, for one window of queries after another. No window runs past one of the `ends`.

    Windows grow from the first of the `sizes` to the second, and shrink when `search` finds more than `most` pairs.
    """
    start, (size, largest) = 0, sizes

    def windows(first: int) -> Iterator[range]:
        while first < ends[-1]:
            window = range(first, min(first + size, ends[bisect.bisect_right(ends, first)]))
            yield window
            first = window.stop

    while True:
        try:
            for window, pieces in search(windows(start)):
                pairs, start = _in_order(pieces, window), window.stop
                yield pairs
                size = min(4 * len(window), largest) if len(pairs[0]) < most / 8 and len(window) == size else size
                if progress:
                    progress(1 - (1 - start / ends[-1]) ** (1 + is_self_join))
            return
        except TooManyPairsError:
            size = max(1, size // 8)


def stream(
    data: AnyRows,
    queries: AnyRows | None,
    limit: float,
    formula: Formula,
    progress: Progress | None,
    wanted: Array | None = None,
) -> Iterator[tuple[Ids, Ids, Array]]:
    """As `within`, in pieces of bounded size. Queries that `wanted` does not mark when their turn comes are skipped."""
    scan = scan_for(data, queries, formula, skip_diagonal=queries is None)

    def search(windows: Iterator[range]) -> Iterator[tuple[range, list[Found]]]:
        for window in windows:
            part = window if wanted is None else window.start + np.flatnonzero(wanted[window.start : window.stop])
            most = _STREAMED_AT_ONCE if len(part) > 1 else math.inf
            yield window, collect(scan, part, len(data), limit, most) if len(part) else []

    return in_windows(search, [scan.query_count], (64, 4096), _STREAMED_AT_ONCE, progress, is_self_join=queries is None)
