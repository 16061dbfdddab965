"""Lloyd's loop: give each row to its nearest centre, move each centre to the mean of its rows, and repeat."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

import numpy as np

from gougu.cluster.points import Form, Points
from gougu.kernels.rows import Array, Ids
from gougu.search.scorer import EVERY_ROW, paired

# Rows that point the same way can be this far apart under cosine, through rounding alone.
_COSINE_NOISE = 2.0**-46


@dataclass(frozen=True)
class Clustering(Generic[Form]):
    centres: Form
    labels: Ids
    distances: Array  # from each row to its centre
    iterations: int


def _refilled(points: Points[Form], labels: Ids, totals: Array, centres: Form) -> tuple[Form, bool]:
    """Move the centres of empty clusters onto the rows that lie farthest from theirs. Says if any was moved."""
    empty = np.flatnonzero(totals == 0)
    if not len(empty) or not len(voters := np.flatnonzero(points.votes)):
        return centres, False
    own, leaders = labels[voters], np.zeros(len(centres), np.int64)
    leaders[own] = voters
    gaps = points.gaps(leaders, labels)[voters]
    is_varied = np.bincount(own, gaps > _COSINE_NOISE * points.is_spherical, len(centres)) > 0
    donors = voters[is_varied[own]]
    if not len(donors):  # each cluster is copies of one row, which is its mean without the rounding
        filled = np.unique(own)
        return points.replaced(centres, filled, points.centres_at(leaders[filled])), False
    # Rows at one distance may be copies, so only the first is taken.
    distances, firsts = np.unique(points.distances()[donors], return_index=True)
    farthest = donors[firsts[distances > 0][::-1][: len(empty)]]
    return points.replaced(centres, empty[: len(farthest)], points.centres_at(farthest)), len(farthest) > 0


def _length(points: Points[Form], distances: Array, weights: Array | float = 1.0) -> float:
    """The root of the weighted sum of the losses. It is in range even where that sum is not."""
    unit = float(distances.max(where=np.greater(weights, 0), initial=0))
    if not 0 < unit < math.inf:
        return unit
    total = (points.losses(np.minimum(distances, unit) / unit) * weights).sum()
    return math.sqrt(total) * (math.sqrt(unit) if points.is_spherical else unit)


def misfit(points: Points[Form], distances: Array) -> float:
    """The root of the mean loss."""
    return _length(points, distances, points.votes) / math.sqrt(points.votes.sum() or 1)


def spread(points: Points[Form]) -> float:
    """The root of the columns' mean variance, against which the centres' moves are measured."""
    start = points.centres_at(np.zeros(1, np.int64))
    labels = points.assign(start)
    points.assign(points.means(labels, points.totals(labels, 1), start))
    return misfit(points, points.distances()) / math.sqrt(start.shape[1])


def lloyd(
    points: Points[Form], centres: Form, max_iter: int, settled: float, progress: Callable[[float], None]
) -> Clustering[Form]:
    """Stops when no label changes, or the centres together move by `settled` or less."""
    labels, previous, iteration = points.assign(centres), EVERY_ROW, 0
    for iteration in range(1, max_iter + 1):
        if np.array_equal(labels, previous):
            break
        previous, totals = labels.copy(), points.totals(labels, len(centres))
        moved, was_refilled = _refilled(points, labels, totals, points.means(labels, totals, centres))
        centres, drifts = moved, paired(centres, moved, points.formula)
        labels = points.reassign(centres, drifts)
        progress(iteration / max_iter)
        if not was_refilled and _length(points, drifts) <= settled:
            break
    # The last assignment may have emptied a cluster. A centre that sits on a row keeps it, so this ends.
    for _ in range(len(centres)):
        moved, was_refilled = _refilled(points, labels, points.totals(labels, len(centres)), centres)
        if moved is not centres:
            centres, labels = moved, points.reassign(moved, paired(centres, moved, points.formula))
        if not was_refilled:
            break
    return Clustering(centres, labels.copy(), points.distances(), iteration)
