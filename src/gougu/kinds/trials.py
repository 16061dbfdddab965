"""Queries whose true neighbours are known, to measure a kind on. Recall is counted by distance, so a tie is no miss."""

from typing import NamedTuple

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.kinds.kind import BLURRED, Kind, Request
from gougu.search.nearest import nearest
from gougu.search.scorer import EVERY_ROW, norms, paired

_USUAL_DEPTH = 100
_TWIN_SHARE = 0.25  # of the distance to the hundredth neighbour
_MOST_TWINS = 64


class Trials(NamedTuple):
    rows: Array
    alive: Array
    formula: Formula
    queries: Array
    hidden: Ids  # as in `Request`
    limits: Array  # each query's true distances in order, without those to its hidden rows

    @staticmethod
    def of(rows: Array, alive: Array, formula: Formula, queries: Array, hidden: Ids, k: int = _USUAL_DEPTH) -> "Trials":
        slots, distances = _truth(rows, alive, formula, queries, k + hidden.shape[1])
        if hidden.size:
            distances = np.sort(np.where((slots[:, :, None] == hidden[:, None]).any(axis=2), np.inf, distances))
        return Trials(rows, alive, formula, queries, hidden, distances[:, :k])

    @staticmethod
    def held_out(rows: Array, alive: Array, formula: Formula, own: Ids) -> "Trials":
        """Rows stand in for queries. Each is hidden from its own search, with the twins that would give it away.

        A row that has too many is left out, unless all have.
        """
        slots, distances = _truth(rows, alive, formula, rows[own], _USUAL_DEPTH + _MOST_TWINS)
        pairs = own.repeat(slots.shape[1]), slots.ravel()
        apart = paired(rows, rows, Formula("minkowski", 2.0), pairs) if formula.family == "dot" else distances
        apart = (np.sqrt(apart) if formula.family == "cosine" else apart).reshape(slots.shape)
        is_twin = apart <= _TWIN_SHARE * np.median(apart, axis=1, keepdims=True)
        if formula.family == "dot":  # whose neighbours may all be far longer than the row
            is_twin &= apart <= _TWIN_SHARE * norms(rows, own)[:, None]
        # Under cosine, a zero row is not even near itself, and ties with every row.
        is_crowded = (is_twin.sum(axis=1) > min(_MOST_TWINS, slots.shape[1] // 2)) | (apart[:, 0] > 0) & (
            formula.family == "cosine"
        )
        is_hidden = (is_twin & ~is_crowded[:, None]) | (slots == own[:, None])
        twins = np.sort(np.where(is_hidden, slots, -1))[:, ::-1][:, : is_hidden.sum(axis=1).max()]
        kept = ~is_crowded | is_crowded.all()
        limits = np.sort(np.where(is_hidden, np.inf, distances))[kept, :_USUAL_DEPTH]
        return Trials(rows, alive, formula, rows[own[kept]], np.column_stack([own, twins])[kept].copy(), limits)

    def deepened(self, k: int, count: int) -> "Trials":
        """The first `count`, with at least k neighbours."""
        queries, hidden = self.queries[:count], self.hidden[:count]
        if k <= self.limits.shape[1]:
            return self._replace(queries=queries, hidden=hidden, limits=self.limits[:count])
        return Trials.of(self.rows, self.alive, self.formula, queries, hidden, k)

    def recalls(self, kind: Kind, k: int, effort: float) -> Array:
        """For each query. One that the kind hands over to the exact scan has them all."""
        found = kind.search(self.rows, Request(self.queries, k, effort, self.alive, self.hidden))
        return np.where(found.shares == BLURRED, 1, (found.distances <= self.limits[:, k - 1 : k]).mean(axis=1))


def _truth(rows: Array, alive: Array, formula: Formula, queries: Array, k: int) -> tuple[Ids, Array]:
    live = np.flatnonzero(alive)
    return nearest(rows, queries, min(k, len(live)), formula, None, live if len(live) < len(rows) else EVERY_ROW)
