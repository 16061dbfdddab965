"""The k nearest rows to each query.

A row that survives the tile is not scored at once, since better ones usually push it out. It waits, while the
k lowest upper bounds alone tighten the cut-off. At the end, or when there is no more room, the waiting rows
are scored, most promising first, until the rest are out of reach.
"""

import math
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import acquire, as_index, release
from gougu.kernels.jit import helper, kernel, subroutine, with_methods
from gougu.kernels.pool import step_size
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.search import copies, heap, shortcuts, tree_scan
from gougu.search.bound import KeyMap
from gougu.search.plan import AnyScan, scan_for
from gougu.search.scan import FEWEST_CODED_DIMS, Progress, memory_budget
from gougu.search.scorer import EVERY_ROW, Scorer, run_scoring, zero_rows

NOBODY = np.iinfo(np.int64).max
_CEILINGS, _WAITING = 0, 1
# Nanoseconds lost for each neighbour when a query's lines go back and forth between cores.
_SHARING_COST = 3000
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
def _start_within(nearest: Nearest, limits: Array) -> None:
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


def _bytes_per_query(k: int, room: int) -> int:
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


def _room_for_all(data: Array, k: int, wanted: int, budget: int) -> int | None:
    """How many rows may wait for each query if all queries are open at once, or None if that does not pay."""
    room = min(wanted, (budget // len(data) - _bytes_per_query(k, 1)) // 8)
    if room >= min(wanted, 2 * k + 16):
        return room
    # With no room, each query scores some ten times k rows, to save half of its pairs.
    return 0 if len(data) > 1000 * k else None


def _tied_with_every_row(queries: Array, formula: Formula) -> Ids:
    """Zero queries, under cosine or dot. No bound could rule out any row for them."""
    return EVERY_ROW if formula.family == "minkowski" else zero_rows(queries)


def nearest(
    data: AnyRows,
    queries: AnyRows | None,
    k: int,
    formula: Formula,
    progress: Progress | None,
    among: Ids = EVERY_ROW,
    *,
    only: range | None = None,
    limits: Array | None = None,
) -> tuple[Ids, Array]:
    """Ids and distances, nearest first. There must be at least k rows that a query may match.

    Given queries, the search can be kept `among` some rows, which are listed in rising order. It can be run for `only`
    some queries. Rows beyond a query's entry in `limits` may be left out, and its line then ends with `NOBODY`.
    """
    asked, itself = data if queries is None else queries, queries is None
    wanted, budget = only or range(len(asked)), memory_budget(data) * 3 // 4
    count, room, subset, shared_room = len(wanted), 0, among, None
    if not isinstance(data, Sparse):
        assert not isinstance(queries, Sparse)
        if not (len(among) or only) and (found := shortcuts.nearest(data, queries, k, formula, progress)):
            return found
        room = waiting_room(data, k)
        subset = copies.without_crowds(data, k + itself) if count >= 64 and not len(among) else among
        shared_room = _room_for_all(data, k, room, budget) if itself and not (len(subset) or only) else None

    if shared_room is None:
        scan = scan_for(data, asked, formula, subset=subset, skip_diagonal=itself, progress=progress)
        room *= scan.has_bounds
        size = max(1, min(scan.batch_size(count), budget // _bytes_per_query(k, room)))
    else:
        scan = scan_for(data, None, formula, skip_diagonal=True, mutual=True, progress=progress)
        room, size = shared_room * scan.has_bounds, count

    distances, ids = np.full((count, k), math.inf), np.full((count, k), NOBODY)
    for start in range(0, count, size):
        lines = slice(start, start + size)
        part = wanted[lines]
        tied = EVERY_ROW if isinstance(asked, Sparse) else _tied_with_every_row(asked[part.start : part.stop], formula)
        collector = collector_for(part.start, scan.keys, distances[lines], ids[lines], room)
        _search(scan, part, tied, collector, None if limits is None else limits[lines])
        if len(tied):
            first_rows = among[:k] if len(among) else np.arange(k)
            ids[tied + start] = first_rows + (first_rows >= tied[:, None] + part.start) * itself
            distances[tied + start] = 1 if formula.family == "cosine" else 0
    return ids, distances


def nearest_across(left: Array, right: Array, k: int, formula: Formula, limits: Array) -> list[tuple[Ids, Array]]:
    """What each side finds in the other, from one visit to each pair. `limits` are the left's and then the right's."""
    both, split = np.concatenate([left, right]), len(left)
    suits_tree = tree_scan.suits(len(right), both.shape[1], split, formula)
    room = None if suits_tree else _room_for_all(both, k, waiting_room(both, k), memory_budget(both))
    if (
        room is None
        or len(_tied_with_every_row(both, formula)) > len(both) / 100
        or len(copies.without_crowds(both, k))
    ):
        sides = (right, left, limits[:split]), (left, right, limits[split:])
        return [nearest(rows, asked, min(k, len(rows)), formula, None, limits=own) for rows, asked, own in sides]
    scan = scan_for(both, both, formula, subset=np.arange(split, len(both)), mutual=True)
    distances, ids = np.full((len(both), k), math.inf), np.full((len(both), k), NOBODY)
    _search(scan, range(split), EVERY_ROW, collector_for(0, scan.keys, distances, ids, room * scan.has_bounds), limits)
    ids[:split] -= split * (ids[:split] != NOBODY)
    return [(ids[:split], distances[:split]), (ids[split:], distances[split:])]


def _search(scan: AnyScan, part: range, settled: Ids, collector: Nearest, limits: Array | None) -> None:
    k = collector.ids.shape[1]
    if limits is not None:
        _start_within(collector, np.array(limits))
    collector.cutoffs[settled] = -math.inf
    scan.run(lambda: nullcontext(collector), part, sharing_cost=_SHARING_COST * k, k=k)
    finish(collector, scan.scorer, scan.scoring_cost)


def finish(collector: Nearest, scorer: Scorer, scoring_cost: float) -> None:
    """Score the rows that still wait, and put each query's line in order."""
    (count, k), waits = collector.ids.shape, collector.waiting.shape[1] > 0

    def step(start: int, stop: int) -> None:
        run_scoring(partial(finish_lines, collector, start, stop), scorer)

    pool.run_in_slices(step, count, step_size(count, k * (40 + 4 * scoring_cost * waits)))
    for slot in range(count if k > heap.LONG else 0):
        heap.sort_long_heap(collector.distances[slot], collector.ids[slot])
