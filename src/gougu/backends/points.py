"""Shards for k-means. Centres go to the blocks, and labels, distances and each cluster's sum come back."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gougu.backends.engine import Engine
from gougu.backends.runners import Task
from gougu.backends.shards import Shards
from gougu.cluster.dense import DensePoints
from gougu.cluster.points import Points
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.search.threshold import Found, within_own_limits


def _assigned(
    engine: Engine, centres: Array, formula: Formula, rows: Any, factors: Array | None = None
) -> tuple[Array, Array, Array | None]:
    return engine.assign(rows, centres, formula, factors)


class ShardedPoints(DensePoints):
    """No bounds are kept between passes, since they would take as much room as a tenth of the rows."""

    def __init__(self, rows: Any, weights: Array, formula: Formula, *, repeated: bool) -> None:
        Points.__init__(self, rows, weights, formula)
        self._shards: Shards = rows.settled() if repeated else rows
        self._adds_up = repeated
        if self.is_spherical and repeated:
            origin, everyone = np.zeros((1, rows.dims), np.float32), np.broadcast_to(np.int64(0), len(rows))
            self.weigh_by_direction(self._gaps(origin, everyone, Formula("minkowski", 2.0)))

    def _tasks(self, *lines: Array) -> Iterator[Task[slice]]:
        """Each block, and its part of these numbers for each row. One number stands for all if they are alike."""
        for block in self._shards.blocks():
            own = slice(block.start, block.stop)
            yield own, (block, *(line[own] if line.strides[0] else line[:1] for line in lines))

    def assign(self, centres: Array) -> Ids:
        labels, self._distances = np.empty(len(self.rows), np.int64), np.empty(len(self.rows))
        self._totals = np.zeros(centres.shape)
        work = partial(_assigned, self._shards.engine, centres, self.formula)
        tasks = self._tasks(self._factors) if self._adds_up else self._tasks()
        for own, (own_labels, distances, sums) in self._shards.runner.map(work, tasks):
            labels[own], self._distances[own] = own_labels, distances
            with np.errstate(all="ignore"):
                self._totals += 0 if sums is None else sums
        return labels

    def reassign(self, centres: Array, drifts: Array) -> Ids:
        return self.assign(centres)

    def distances(self) -> Array:
        return self._distances

    def sums(self, labels: Ids, totals: Array) -> Array:
        return self._totals

    def gaps(self, leaders: Ids, labels: Ids) -> Array:
        return self._gaps(self._shards[leaders], labels, self.formula)

    def _gaps(self, leaders: Array, labels: Ids, formula: Formula) -> Array:
        work = partial(self._shards.engine.gaps, leaders, formula)
        return np.concatenate([own for _, own in self._shards.runner.map(work, self._tasks(labels))])

    def within_reach(self, candidates: Ids, jurors: Ids, limits: Array) -> Found:
        rows = self._shards[jurors]
        own = rows[np.searchsorted(jurors, candidates)]
        return within_own_limits(own, rows, np.arange(len(jurors)), limits[jurors], self.formula)
