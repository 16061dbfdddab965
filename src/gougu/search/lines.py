"""The collector of nearest rows, which keeps a line of k for each query.

A row that survives the tile is not scored at once, since better ones usually push it out. It waits, while the
k lowest upper bounds alone tighten the cut-off. At the end, or when there is no more room, the waiting rows
are scored, most promising first, until the rest are out of reach.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gougu.kernels import pool
from gougu.kernels.intrinsics import acquire, as_index, release
from gougu.kernels.jit import helper, kernel, subroutine, with_methods
from gougu.kernels.pool import step_size
from gougu.kernels.rows import Array, Ids
from gougu.search import heap
from gougu.search.bound import KeyMap
from gougu.search.scan import FEWEST_CODED_DIMS
from gougu.search.scorer import Scorer, run_scoring

NOBODY = np.iinfo(np.int64).max
_CEILINGS, _WAITING = 0, 1
_LOOKAHEAD = 2  # rows on their way from memory while one is scored


@with_methods
class Nearest(NamedTuple):
    """Each array has a line for each query, from `first` on."""

    first: int
    keys: KeyMap
    distances: Array  # with `ids`, a heap of the k nearest that have been scored
    ids: Ids
    vacancies: Array
    cutoffs: Array
    locks: Array
    ceilings: Array  # upper bounds, cut back to the lowest k whenever the line is full
    floors: Array  # the lower bound of each waiting row
    waiting: Array
    counts: Array

    def cutoff(self, query: int) -> np.float32:
        return self.cutoffs[query - self.first]

    def offer(self, scorer: Scorer, query: int, row: int, low: np.float32, high: np.float32) -> None:
        room = self.waiting.shape[1]
        if room == 0 or not abs(high) < math.inf:
            self.accept(query, row, scorer.distance(query, row, row))
            return
        slot = query - self.first
        acquire(self.locks, slot)
        ceilings, waiting = self.counts[slot, _CEILINGS], self.counts[slot, _WAITING]
        self.ceilings[slot, ceilings] = high
        self.floors[slot, waiting], self.waiting[slot, waiting] = low, row
        self.counts[slot, _CEILINGS] = ceilings + (high < self.cutoffs[slot])
        self.counts[slot, _WAITING] = waiting + 1
        if self.counts[slot, _CEILINGS] == self.ceilings.shape[1] or waiting + 1 == room:
            _make_room(self, scorer, slot, False)
        release(self.locks, slot)

    def accept(self, query: int, row: int, distance: float) -> bool:
        slot = query - self.first
        if not distance <= self.distances[slot, 0]:  # safe without the lock, since the top only ever falls
            return False
        acquire(self.locks, slot)
        kept = _keep(self, slot, row, distance)
        release(self.locks, slot)
        return kept


@helper
def _keep(nearest: Nearest, slot: int, row: int, distance: float) -> bool:
    distances, ids = nearest.distances[slot], nearest.ids[slot]
    if not heap.is_after(distances[0], ids[0], distance, row):
        return False
    # The heap is built from its end, so most of the first k have no way to sink.
    at = nearest.vacancies[slot] = max(nearest.vacancies[slot] - 1, 0)
    heap.sink(distances, ids, len(ids), at, distance, row)
    nearest.cutoffs[slot] = min(nearest.cutoffs[slot], nearest.keys.key_above(distances[0]))
    return True


@helper
def _drop_those_out_of_reach(floors: Array, rows: Array, start: int, stop: int, cutoff: np.float32) -> int:
    """Move the rest to the front, and count them."""
    count = 0
    for at in range(start, stop):
        floor = floors[at]
        floors[count], rows[count] = floor, rows[at]
        count += floor <= cutoff
    return count


@subroutine
def _make_room(nearest: Nearest, scorer: Scorer, slot: int, at_the_end: bool) -> None:
    """Tighten the cut-off. If the waiting line is full, thin it; and if that is not enough, score it."""
    counts, k = nearest.counts[slot], nearest.ids.shape[1]
    if counts[_CEILINGS] >= k:
        heap.select(nearest.ceilings[slot], None, counts[_CEILINGS], k)
        nearest.cutoffs[slot] = min(nearest.cutoffs[slot], nearest.ceilings[slot, k - 1])
        counts[_CEILINGS] = k
    floors, rows = nearest.floors[slot], nearest.waiting[slot]
    if counts[_WAITING] < len(rows) and not at_the_end:
        return
    count = _drop_those_out_of_reach(floors, rows, 0, counts[_WAITING], nearest.cutoffs[slot])
    if at_the_end or 4 * count > 3 * len(rows):
        # The k most promising give a true k-th distance, which rules out most of the others.
        batch = min(count, k)
        heap.select(floors, rows, count, batch)
        while count:
            for at in range(batch):
                row, upcoming_row = as_index(rows[at]), as_index(rows[min(at + _LOOKAHEAD, count - 1)])
                _keep(nearest, slot, row, scorer.distance(nearest.first + slot, row, upcoming_row))
            batch = count = _drop_those_out_of_reach(floors, rows, batch, count, nearest.cutoffs[slot])
    counts[_WAITING] = count


@kernel
def finish_lines(nearest: Nearest, start: int, stop: int, scorer: Scorer) -> None:
    for slot in range(start, stop):
        if nearest.waiting.shape[1]:
            _make_room(nearest, scorer, slot, True)
        heap.sort_heap(nearest.distances[slot], nearest.ids[slot])


@kernel
def clear(nearest: Nearest) -> None:
    """Make it as `collector_for` does."""
    for slot in range(len(nearest.ids)):
        nearest.vacancies[slot], nearest.cutoffs[slot] = nearest.ids.shape[1], math.inf
        for at in range(nearest.ids.shape[1]):
            nearest.distances[slot, at], nearest.ids[slot, at] = math.inf, NOBODY
        for at in range(nearest.counts.shape[1]):
            nearest.counts[slot, at] = 0


@kernel
def start_within(nearest: Nearest, limits: Array) -> None:
    for slot in range(len(limits)):
        nearest.cutoffs[slot] = nearest.keys.key_above(limits[slot])
        for at in range(nearest.ids.shape[1]):
            nearest.distances[slot, at] = limits[slot]


@kernel
def _merge(ids: Ids, distances: Array, lines: Ids, new_ids: Ids, new_distances: Array) -> None:
    for number, line in enumerate(lines):
        own, apart, old, new = ids[line], distances[line], 0, 0
        for _ in range(len(own)):  # how many of each side stay
            is_new = new < new_ids.shape[1] and heap.is_after(
                apart[old], own[old], new_distances[number, new], new_ids[number, new]
            )
            old, new = old + (not is_new), new + is_new
        while new:  # from the far end, so that nothing is overwritten before it has moved
            at = old + new - 1
            if old and heap.is_after(
                apart[old - 1], own[old - 1], new_distances[number, new - 1], new_ids[number, new - 1]
            ):
                old -= 1
                own[at], apart[at] = own[old], apart[old]
            else:
                new -= 1
                own[at], apart[at] = new_ids[number, new], new_distances[number, new]


def merge(ids: Ids, distances: Array, lines: Ids, new_ids: Ids, new_distances: Array) -> None:
    """Take what another search found into some of these lines. Both are nearest first."""
    _merge(ids, distances, *(np.require(each, requirements=["C", "W"]) for each in (lines, new_ids, new_distances)))


def _ceilings(k: int) -> int:
    return k + k // 2 + 4


def bytes_per_query(k: int, room: int) -> int:
    return 9 + (8 + 4 * _ceilings(k) + 8 * room if room else 0)


def collector_for(first: int, keys: KeyMap, distances: Array, ids: Ids, room: int) -> Nearest:
    """For the queries from `first` on, whose lines these are."""
    count, k = ids.shape
    return Nearest(
        first,
        keys,
        distances,
        ids,
        vacancies=np.full(count, k, np.uint32),
        cutoffs=np.full(count, math.inf, np.float32),
        locks=np.zeros(count, np.uint8),
        ceilings=np.empty((count, _ceilings(k) if room else 0), np.float32),
        floors=np.empty((count, room), np.float32),
        waiting=np.empty((count, room), np.uint32),
        counts=np.zeros((count, 2 if room else 0), np.int32),
    )


def waiting_room(data: Array, k: int) -> int:
    """Short rows are scored faster than they are kept waiting."""
    return min(4 * k + 128, len(data) + 1) if data.shape[1] >= FEWEST_CODED_DIMS else 0


def finish(collector: Nearest, scorer: Scorer, scoring_cost: float) -> None:
    """Score the rows that still wait, and put each query's line in order."""
    (count, k), waits = collector.ids.shape, collector.waiting.shape[1] > 0

    def step(start: int, stop: int) -> None:
        run_scoring(partial(finish_lines, collector, start, stop), scorer)

    pool.run_in_slices(step, count, step_size(count, k * (40 + 4 * scoring_cost * waits)))
    for slot in range(count if k > heap.LONG else 0):
        heap.sort_long_heap(collector.distances[slot], collector.ids[slot])
