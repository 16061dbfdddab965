"""The k nearest rows to each query: chooses the scan, and feeds it to `lines` in batches that fit the budget."""

import math
from contextlib import nullcontext

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.search import copies, shortcuts, tree_scan
from gougu.search.lines import NOBODY, Nearest, bytes_per_query, collector_for, finish, start_within, waiting_room
from gougu.search.plan import AnyScan, scan_for
from gougu.search.scan import Progress, memory_budget
from gougu.search.scorer import EVERY_ROW, zero_rows

# Nanoseconds lost for each neighbour when a query's lines go back and forth between cores.
_SHARING_COST = 3000


def _room_for_all(data: Array, k: int, wanted: int, budget: int) -> int | None:
    """How many rows may wait for each query if all queries are open at once, or None if that does not pay."""
    room = min(wanted, (budget // len(data) - bytes_per_query(k, 1)) // 8)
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
        size = max(1, min(scan.batch_size(count), budget // bytes_per_query(k, room)))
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
        del collector  # before the next is made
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
        start_within(collector, np.array(limits))
    collector.cutoffs[settled] = -math.inf
    scan.run(lambda: nullcontext(collector), part, sharing_cost=_SHARING_COST * k, k=k)
    finish(collector, scan.scorer, scan.scoring_cost)
