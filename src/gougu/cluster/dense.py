"""Dense rows for k-means. Sums are kept from one iteration to the next, and only rows that change cluster are read."""

import math

import numpy as np

from gougu.cluster.points import Points
from gougu.kernels import pool, routines
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import run_routine
from gougu.kernels.memory import aligned
from gougu.kernels.rows import OCTET, Array, Element, Ids, rows_of
from gougu.kernels.transfer import transfer
from gougu.search.scorer import norms
from gougu.search.short_centres import centre_scan_for
from gougu.search.tasks import round_up
from gougu.search.unit import unit_rows

# A sum is made afresh once it is this much smaller than what has passed through it, whose rounding it still holds.
_MOST_CANCELLATION = 1024
_FEW_VALUES = 1 << 17  # these are summed afresh each time, so that even their rounding is that of a plain mean
_FEWEST_COLUMNS = 64  # for a thread


class DensePoints(Points[Array]):
    def __init__(self, rows: Array, weights: Array, formula: Formula, clusters: int, *, repeated: bool) -> None:
        super().__init__(rows, weights, formula)
        self._scan = centre_scan_for(rows, formula, clusters, repeated=repeated)
        if self.is_spherical and repeated:
            self.weigh_by_direction(norms(rows))

    def centres_at(self, rows: Ids) -> Array:
        centres = np.ascontiguousarray(self.rows[rows], np.float64)
        return unit_rows(centres) if self.is_spherical else centres

    def replaced(self, centres: Array, places: Ids, others: Array) -> Array:
        centres = centres.copy()
        centres[places] = others
        return centres

    def assign(self, centres: Array) -> Ids:
        # Threads share out the columns, so each sum takes its rows in one order however many threads there are.
        count, dims = centres.shape
        width = round_up(min(max(-(-dims // pool.thread_count()), _FEWEST_COLUMNS), dims), OCTET)
        # [part of the columns][cluster][column]. Rows that are in no sum yet come from one more cluster.
        shape = -(-dims // width), count + 1, width
        self._sums = aligned(8 * math.prod(shape)).view(np.float64).reshape(shape)
        self._sums[:] = 0
        self._summed, self._high_water = np.full(len(self.rows), count), np.zeros(count + 1)
        return self._scan.assign(centres)

    def reassign(self, centres: Array, drifts: Array) -> Ids:
        return self._scan.reassign(centres, drifts)

    def distances(self) -> Array:
        return self._scan.distances()

    @np.errstate(all="ignore")
    def sums(self, labels: Ids, totals: Array) -> Array:
        """Of each cluster's weighted rows, for the labels that were last assigned."""
        self._update_sums(labels, totals)
        return np.hstack(tuple(self._sums))[: len(totals), : self.rows.shape[1]]

    @np.errstate(all="ignore")
    def means(self, labels: Ids, totals: Array, centres: Array) -> Array:
        sums = self.sums(labels, totals)
        if not np.isfinite(sums).all():
            raise OverflowError
        means = unit_rows(sums) if self.is_spherical else sums / totals[:, None]
        stays = ~sums.any(axis=1) if self.is_spherical else totals == 0
        means[stays] = centres[stays]
        return means

    def _update_sums(self, labels: Ids, totals: Array) -> None:
        if self.rows.size <= _FEW_VALUES:
            self._sums[:], self._high_water[:], self._summed[:] = 0, 0, len(totals)
        moved = np.flatnonzero(labels != self._summed)
        left = np.bincount(self._summed[moved], minlength=len(totals) + 1) > 0
        largest = self._transfer(moved, labels)
        peaks = np.maximum(self._sums.max(axis=(0, 2)), -self._sums.min(axis=(0, 2)))
        self._high_water = np.maximum(self._high_water, np.maximum(peaks, left * largest))
        stale = np.flatnonzero(((self._high_water > _MOST_CANCELLATION * peaks)[:-1] | (totals == 0)) & left[:-1])
        if len(stale):
            members = np.flatnonzero(np.isin(labels, stale))
            self._sums[:, stale], self._high_water[stale], self._summed[members] = 0, 0, len(totals)
            self._transfer(members, labels)

    def _transfer(self, rows: Ids, labels: Ids) -> float:
        routine, data = routines.address(transfer, element=Element.of(self.rows)), rows_of(self.rows)
        parts, _, width = self._sums.shape
        length, peaks = int(pool.STEP // (10 + width / 2)) + 1, [0.0]

        def step(task: tuple[int, int]) -> list[tuple[int, int]]:
            start, part = task
            own = rows[start : start + length]
            moves = own, self._summed[own], labels[own], self._factors[own], len(own)
            peaks.append(run_routine(routine, (data, *moves, self._sums[part], part * width, width)))
            return [(start + length, part)] if start + length < len(rows) else []

        pool.run(step, [(0, part) for part in range(parts)])
        self._summed[rows] = labels[rows]
        return max(peaks)
