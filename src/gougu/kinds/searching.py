"""Searches a collection: through its kind, with more effort where a filter calls for it, or else exactly."""

import math
from typing import Any, NamedTuple

import numpy as np

from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.kinds import choice
from gougu.kinds.collection import Collection
from gougu.kinds.flat import Flat
from gougu.kinds.kind import Request
from gougu.search import nearest, threshold
from gougu.search.nearest import NOBODY
from gougu.search.scorer import EVERY_ROW

_SELECTIVE_SHARE = 0.3  # a filter that admits less may be left to the exact scan
_LEAST_YIELD = 0.6  # of the eligible rows that a query should have met. With fewer it tries again
_RETRY = 4
_KS_FOR_THRESHOLDS = 10, 100, 400


class Eligible(NamedTuple):
    mask: Array
    rows: int

    def slots(self) -> Ids:
        return np.flatnonzero(self.mask) if self.rows < len(self.mask) else EVERY_ROW


def _sides(collection: Collection, queries: AnyRows) -> AnyRows:
    """The rows. Sparse ones have to be of the queries' type."""
    rows = collection.shelf.rows
    return rows.with_values(rows.rows.values.astype(queries.dtype, copy=False)) if isinstance(rows, Sparse) else rows


def _serves(collection: Collection, queries: int, k: int, effort: float, eligible: Eligible) -> bool:
    kind, rows = collection.kind, collection.shelf.rows
    if not kind or effort == math.inf:
        return False
    cost = kind.cost(rows, queries, k, effort)  # type: ignore[arg-type]
    if eligible.rows >= _SELECTIVE_SHARE * len(rows):
        return cost < math.inf
    return cost < choice.exact_cost(eligible.rows, rows.shape[1], collection.formula, queries)


def find_nearest(
    collection: Collection, queries: Any, k: int, eligible: Eligible, effort: float | None = None, retries: int = 1
) -> tuple[Ids, Array]:
    """Slots and distances. k is at least 1, and at most the number of eligible rows."""
    kind, share = collection.kind, eligible.rows / len(eligible.mask)
    due = 1.0 if not kind or kind.is_exact else effort or collection.calibration.effort(k)
    # The spare covers chance: some queries meet fewer eligible rows than their share.
    spent = (due + 2 * math.sqrt(due * (1 - share))) / share * (1 if retries else _RETRY)
    if not kind or not _serves(collection, len(queries), k, spent, eligible):
        return nearest.nearest(_sides(collection, queries), queries, k, collection.formula, None, eligible.slots())
    slots, distances, shares = kind.search(collection.shelf.rows, Request(queries, k, spent, eligible.mask, EVERY_ROW))  # type: ignore[arg-type]
    if share == 1 and len(queries) == 1 and slots[0, -1] != NOBODY:
        return slots, distances
    short = np.flatnonzero((slots[:, -1] == NOBODY) | ((shares * spent < _LEAST_YIELD * due) & (share < 1)))
    if len(short) and retries and not kind.is_exact:
        slots[short], distances[short] = find_nearest(collection, queries[short], k, eligible, effort, retries - 1)
    elif len(short):
        slots[short], distances[short] = nearest.nearest(
            collection.shelf.rows, queries[short], k, collection.formula, None, eligible.slots()
        )
    return slots, distances


def find_within(collection: Collection, queries: Any, limit: float, eligible: Eligible) -> tuple[Ids, Ids, Array]:
    """Queries, slots and distances. A query asks for more and more of its nearest, until the last is out of reach."""
    pieces, open_queries, kind = [], np.arange(len(queries)), collection.kind
    is_scan_quicker = not kind or (
        isinstance(kind, Flat) and not (len(queries) < 8 and _serves(collection, 1, 1, 1, eligible))
    )
    for k in () if is_scan_quicker else _KS_FOR_THRESHOLDS:
        if len(open_queries):
            slots, distances = find_nearest(collection, queries[open_queries], min(k, eligible.rows), eligible)
            is_done = (distances[:, -1] > limit) | (k >= eligible.rows)
            lines, places = np.nonzero((distances <= limit) & is_done[:, None])
            pieces.append((open_queries[lines], slots[lines, places], distances[lines, places]))
            open_queries = open_queries[~is_done]
    if len(open_queries):
        asked = queries[open_queries] if pieces else queries
        left, slots, distances = threshold.within(
            _sides(collection, queries), asked, limit, collection.formula, None, eligible.slots()
        )
        pieces.append((open_queries[left], slots, distances))
    if len(pieces) == 1:
        return pieces[0]
    left, slots, distances = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(left, kind="stable")
    return left[order], slots[order], distances[order]
