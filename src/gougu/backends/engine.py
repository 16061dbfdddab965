"""What is asked of a processor, one block or two at a time. This is the CPU's answer, and `gpu` has another."""

from typing import Any

import numpy as np

from gougu.cluster.dense import DensePoints
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.search import groups, nearest, scorer, threshold
from gougu.search.plan import scan_for
from gougu.search.scorer import EVERY_ROW


class Engine:
    """Where a second block is None, the first is compared with itself."""

    largest_block: int = 128 << 20  # bytes; larger ones are no faster

    def holds(self, value: Any) -> bool:
        """Whether this is a tensor that it reads in place."""
        return False

    def placed(self, rows: Any) -> Any:
        """The rows, in its own memory."""
        return rows

    def nearest(
        self, rows: Any, queries: Any, k: int, formula: Formula, among: Ids = EVERY_ROW, limits: Array | None = None
    ) -> tuple[Ids, Array]:
        return nearest.nearest(rows, queries, k, formula, None, among, limits=limits)

    def nearest_across(self, left: Any, right: Any, k: int, formula: Formula, limits: Array) -> list[tuple[Ids, Array]]:
        return nearest.nearest_across(left, right, k, formula, limits)

    def pairs(
        self, left: Any, right: Any, part: range | Ids, limit: float, formula: Formula, most: float
    ) -> list[threshold.Found]:
        scan = scan_for(left, None, formula, skip_diagonal=True) if right is None else scan_for(right, left, formula)
        return threshold.collect(scan, part, len(left if right is None else right), limit, most)

    def forest(self, left: Any, right: Any, limit: float, formula: Formula) -> Ids:
        if right is not None:
            return groups.forest_across(left, right, limit, formula)
        return groups.forest(left, limit, formula, None) if len(left) > 1 else np.arange(1)

    def gaps(self, leaders: Array, formula: Formula, rows: Any, labels: Ids) -> Array:
        """From each row to the leader that its label names. One label stands for all."""
        return scorer.paired(
            leaders, rows, formula, (np.array(np.broadcast_to(labels, len(rows))), EVERY_ROW), len(rows)
        )

    def assign(
        self, rows: Any, centres: Array, formula: Formula, factors: Array | None
    ) -> tuple[Array, Array, Array | None]:
        """Each row's nearest centre and its distance. Given `factors`, each cluster's weighted sum too."""
        weights = np.broadcast_to(1.0 if factors is None else factors, len(rows))
        points = DensePoints(rows, weights, formula, len(centres), repeated=False)
        labels = points.assign(np.array(centres))
        sums = None if factors is None else points.sums(labels, points.totals(labels, len(centres)))
        return labels.astype(np.min_scalar_type(len(centres))), points.distances(), sums


CPU = Engine()
