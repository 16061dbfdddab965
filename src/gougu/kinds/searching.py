"""Searches a collection: through its kind, with more effort where a filter calls for it, or else exactly."""

import math
from typing import Any, NamedTuple

import numpy as np

from gougu.kernels.rows import AnyRows, Array, Ids, working_type
from gougu.kernels.sparse import Sparse
from gougu.kinds import choice
from gougu.kinds.collection import Collection
from gougu.kinds.flat import Flat
from gougu.kinds.kind import BLURRED, NONE_HIDDEN, Found, Request
from gougu.search import nearest, threshold
from gougu.search.lines import NOBODY
from gougu.search.scorer import EVERY_ROW, NOT_FINITE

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


def _exactly(collection: Collection, queries: AnyRows, k: int, eligible: Eligible) -> tuple[Ids, Array]:
    return nearest.nearest(_sides(collection, queries), queries, k, collection.formula, None, eligible.slots())


def _serves(collection: Collection, queries: int, k: int, effort: float, eligible: Eligible) -> bool:
    kind, rows = collection.kind, collection.shelf.rows
    if not kind or effort == math.inf:
        return False
    cost = kind.cost(rows, queries, k, effort)  # type: ignore[arg-type]
    if eligible.rows >= _SELECTIVE_SHARE * len(rows):
        return cost < math.inf
    return cost < choice.exact_cost(eligible.rows, rows.shape[1], collection.formula, queries)


def _efforts(collection: Collection, k: int, eligible: Eligible) -> tuple[float, float]:
    """What is due among eligible rows, and what that takes among all. Some queries meet fewer than their share."""
    kind, share = collection.kind, eligible.rows / len(eligible.mask)
    due = 1.0 if not kind or kind.is_exact else collection.calibration.effort(k)
    return due, due if due == math.inf else (due + 2 * math.sqrt(due * (1 - share))) / share


class Rehearsal:
    """A search for one query with no filter, set up once, for one thread at a time. It holds until the next change."""

    def __init__(self, collection: Collection, k: int, dtype: np.dtype[np.floating]) -> None:
        kind, shelf, self._steps = collection.kind, collection.shelf, []
        eligible, rows = Eligible(shelf.alive, shelf.live), shelf.rows
        due, spent = _efforts(collection, k, eligible)
        if kind and not isinstance(rows, Sparse) and k <= shelf.live and _serves(collection, 1, k, spent, eligible):
            self._query = np.zeros((1, rows.shape[1]), working_type(rows, np.empty(0, dtype)))
            self._tally = np.zeros(16, np.int64)
            found, self._least_share = Found.blank(1, k), _LEAST_YIELD * due / spent * (shelf.live < len(rows))
            self._steps = kind.rehearse(
                rows, Request(self._query, k, spent, shelf.alive, NONE_HIDDEN), found, self._tally
            )
            self.slots, self.distances, self._shares = found.slots[0], found.distances[0], found.shares

    def run(self, query: Array) -> bool:
        """Whether `slots` and `distances` now hold the answer. Anything unusual is left to `find_nearest`."""
        if not self._steps:
            return False
        self._query[...] = query
        for step in self._steps:
            step()
        if self._tally.item(NOT_FINITE):
            self._tally[NOT_FINITE] = 0
            return False
        is_finite = self.distances.item(0) > -math.inf and self.distances.item(-1) < math.inf
        return is_finite and self._shares.item(0) >= self._least_share


def find_nearest(
    collection: Collection, queries: Any, k: int, eligible: Eligible, retries: int = 1
) -> tuple[Ids, Array]:
    """Slots and distances. k is at least 1, and at most the number of eligible rows."""
    kind, (due, spent) = collection.kind, _efforts(collection, k, eligible)
    spent *= 1 if retries else _RETRY
    if not kind or not _serves(collection, len(queries), k, spent, eligible):
        return _exactly(collection, queries, k, eligible)
    rows: Any = collection.shelf.rows
    slots, distances, shares = kind.search(rows, Request(queries, k, spent, eligible.mask, NONE_HIDDEN))
    is_thin = (shares * spent < _LEAST_YIELD * due) & (eligible.rows < len(eligible.mask))
    if len(own := np.flatnonzero((slots[:, -1] == NOBODY) | is_thin | (shares == BLURRED))):
        slots[own], distances[own] = (
            find_nearest(collection, queries[own], k, eligible, retries - 1)
            if retries and not kind.is_exact
            else _exactly(collection, queries[own], k, eligible)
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
