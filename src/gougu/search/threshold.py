"""Every pair within a distance."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gougu.kernels import memory, pool
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import kernel, with_methods
from gougu.search import heap, regions
from gougu.search.scan import Progress, Scan
from gougu.search.scorer import EVERY_ROW, Array, Ids, Scorer, paired, step_size

_BYTES_PER_PAIR = 48  # as found, and again in order
_ALWAYS_FITS = 1 << 20  # so few pairs are not worth asking how much memory is free
_HITS_AT_THE_LIMIT = 400  # how many pairs of the trial sample match, if the result would just fit


class Found(NamedTuple):
    queries: Array
    rows: Array
    distances: Array


@with_methods
class Threshold(NamedTuple):
    """One step's pairs. It has room for all that a step can score."""

    limit: float
    key: np.float32
    found: Found
    size: Ids

    def cutoff(self, query: int) -> np.float32:
        return self.key

    def offer(self, scorer: Scorer, query: int, row: int, low: np.float32, high: np.float32) -> None:
        self.accept(query, row, scorer.distance(query, row, row))

    def accept(self, query: int, row: int, distance: float) -> None:
        if distance <= self.limit:
            at = self.size[0]
            self.found.queries[at], self.found.rows[at], self.found.distances[at] = query, row, distance
            self.size[0] = at + 1


def _too_many(amount: str, pairs: float, most: int) -> MemoryError:
    return MemoryError(
        f"{amount} {pairs:,.0f} pairs meet this threshold, and the free memory holds {most:,}. Tighten the "
        "threshold, pass the queries in batches, keep the nearest few with knn, or use duplicate_groups, "
        "which never builds the pairs"
    )


def _refuse_early(data: Array, queries: Array | None, limit: float, formula: Formula, most: int) -> None:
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
        raise _too_many("about", float(f"{hits / trials * pairs:.2g}"), most)


@kernel
def _file_by_query(found: Found, ends: Ids, rows: Ids, distances: Array) -> None:
    for pair in range(len(found.rows)):
        at = ends[found.queries[pair]]
        rows[at], distances[at] = found.rows[pair], found.distances[pair]
        ends[found.queries[pair]] = at + 1


@kernel
def _sort_each_query(ends: Ids, rows: Ids, distances: Array, start: int, stop: int) -> None:
    for query in range(start, stop):
        first, last = ends[query - 1] if query else 0, ends[query]
        heap.heapify(distances[first:last], rows[first:last])
        heap.sort_heap(distances[first:last], rows[first:last])


def in_order(pieces: list[Found], queries: int) -> tuple[Ids, Ids, Array]:
    """Join the pieces, by query and then nearest first. The list is emptied."""
    counts = np.zeros(queries, np.int64)
    for piece in pieces:
        np.add.at(counts, piece.queries, 1)
    total = int(counts.sum())
    ends, rows, distances = np.cumsum(counts) - counts, np.empty(total, np.int64), np.empty(total)
    while pieces:
        _file_by_query(pieces.pop(), ends, rows, distances)
    # Pairs crowd on a few queries, so the slices are cut by pairs.
    cuts = np.unique([0, *np.searchsorted(ends, range(0, total, step_size(total, 60))), queries]).tolist()
    pool.run(lambda i: _sort_each_query(ends, rows, distances, cuts[i], cuts[i + 1]), range(len(cuts) - 1))
    return np.repeat(np.arange(queries), counts), rows, distances


def within(
    data: Array, queries: Array | None, limit: float, formula: Formula, progress: Progress | None
) -> tuple[Ids, Ids, Array]:
    """Queries, rows and distances."""
    count = len(data if queries is None else queries)
    most = max(memory.available() // _BYTES_PER_PAIR, 1) if count * len(data) > _ALWAYS_FITS else _ALWAYS_FITS
    _refuse_early(data, queries, limit, formula, most)
    divided = regions.divide(data, EVERY_ROW, count, formula)
    scan = Scan(data, queries, formula, regions=divided, skip_diagonal=queries is None, progress=progress)
    room = min(scan.most_scored_per_step, count * len(data))
    pieces: list[Found] = []
    total = 0

    @contextmanager
    def lend_collector() -> Iterator[Threshold]:
        nonlocal total
        found = Found(np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room))
        collector = Threshold(limit, scan.cutoff_at(limit), found, np.zeros(1, np.int64))
        yield collector
        if size := int(collector.size[0]):
            pieces.append(Found(*(column[:size].copy() for column in found)))
            total += size
            if total > most:
                raise _too_many("more than", most, most)

    scan.run(lend_collector)
    return in_order(pieces, scan.query_count)
