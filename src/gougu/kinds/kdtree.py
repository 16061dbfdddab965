"""`kdtree`: exact, and fast in few dimensions.

Added rows get a tree of their own, which is merged with those before it once they are not much larger. So there are
few trees, and a row is in few merges. Under cosine, in many dimensions, and for unusual exponents, the trees hold
stand-ins that are never farther apart than the rows, and the exact routine scores what they let through.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from gougu.kernels import pool
from gougu.kernels.boxes import FAN, LEAF
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import bound
from gougu.kernels.rows import Array, Ids, NotFiniteError
from gougu.kinds import climb
from gougu.kinds.kind import Found, Kind, Request
from gougu.search import heap, tree
from gougu.search.bound import spread_out
from gougu.search.lines import NOBODY
from gougu.search.scorer import run_scoring, scorer_for
from gougu.search.tree import Climber, Ruler, Tree
from gougu.search.unit import unit_rows
from gougu.storage.container import Stored, prefixed, require

_MOST_BYTES = 192  # of a row that a tree holds
_MERGING_RATIO = 8
_ALLOWANCE = 1 << 17  # nodes to a step


class KdTree(Kind):
    name, is_exact = "kdtree", True

    def __init__(self, rows: Array, formula: Formula, columns: Ids) -> None:
        self._formula, self._columns = formula, columns
        self._trees: list[Tree] = []
        self._firsts: list[int] = []  # each tree has the slots up to the next one's first
        self._ruler = Ruler.under(formula, rows.dtype, len(columns) == rows.shape[1])

    @staticmethod
    def serves(formula: Formula) -> bool:
        return formula.family != "dot"

    @classmethod
    def build(cls, rows: Array, formula: Formula, random: np.random.Generator) -> Self:
        sample = rows[spread_out(256, len(rows))]
        sample = unit_rows(sample) if formula.family == "cosine" else sample
        spreads = np.subtract(*np.quantile(sample / 2, [0.9, 0.1], axis=0, method="lower"))
        kdtree = cls(rows, formula, np.sort(np.argsort(-spreads)[: _MOST_BYTES // rows.itemsize]))
        kdtree.extend(rows, 0, random)
        return kdtree

    @classmethod
    def restore(cls, rows: Array, formula: Formula, stored: Stored) -> Self:
        columns = stored.array("columns", np.int64, None, within=range(rows.shape[1]))
        kdtree, dims = cls(rows, formula, columns), len(columns)
        kdtree._firsts = stored.array("firsts", np.int64, None, within=range(len(rows))).tolist()
        require(dims and kdtree._firsts[0] == 0 and (np.diff(columns) > 0).all(), "its trees are broken")
        for at, count in enumerate(np.diff([*kdtree._firsts, len(rows)])):
            own, leaves = stored.part(str(at)), -(-int(count) // LEAF)
            starts, sizes = tree.shape_for(leaves)
            slots = own.array("slots", np.uint32, leaves, LEAF)
            require(count > 0 and (slots + np.uint32(1)).max() <= len(rows), "its trees are broken")
            points = own.array("points", rows.dtype, leaves, dims, LEAF)
            earliest = own.array("earliest", np.uint32, starts[-1], FAN)
            kdtree._trees.append(
                Tree(points, slots, own.array("boxes", rows.dtype, starts[-1], dims, 2, FAN), earliest, starts, sizes)
            )
        return kdtree

    def arrays(self) -> dict[str, Array]:
        arrays = {"columns": self._columns, "firsts": np.array(self._firsts)}
        for at, each in enumerate(self._trees):
            arrays |= prefixed(
                str(at), {name: getattr(each, name) for name in ("points", "slots", "boxes", "earliest")}
            )
        return arrays

    def _points(self, rows: Array) -> Array:
        rows = unit_rows(rows) if self._ruler.is_cosine else rows
        return rows if len(self._columns) == rows.shape[1] else rows.take(self._columns, axis=1)

    def extend(self, rows: Array, first: int, random: np.random.Generator | None) -> None:
        while self._trees and first - self._firsts[-1] < max(_MERGING_RATIO * (len(rows) - first), 16 * LEAF):
            first = self._firsts.pop()
            self._trees.pop()
        self._trees.append(tree.grow(self._points(rows[first:]), first))
        self._firsts.append(first)

    def compact(self, rows: Array, kept: Ids, old_rows: Array) -> None:
        self._trees, self._firsts = [], []
        self.extend(rows, 0, None)

    def search(self, rows: Array, request: Request) -> Found:
        queries, k, count = request.queries, request.k, len(request.queries)
        if not np.isfinite(queries).all():
            raise NotFiniteError
        points, scorer = self._points(queries).astype(np.float64, copy=False), scorer_for(queries, rows, self._formula)
        found, order = Found.blank(count, k), tree.in_order_of_place(self._trees[0], self._ruler, points)
        eligible = request.eligible[: 0 if count > 100 and request.eligible.all() else None]  # spares a read at random
        size = pool.step_size(count, self.cost(rows, count, k, 0))

        def step(each: Tree, own: Ids) -> list[Ids]:
            results = found.slots, found.distances, each is self._trees[-1]
            done, _ = run_scoring(
                partial(climb.search, each, self._ruler, Climber.new(), points, own, eligible, *results, _ALLOWANCE),
                scorer,
            )
            return [own[done:]] if done < len(own) else []

        for each in self._trees:
            pool.run(partial(step, each), (order[start : start + size] for start in range(0, count, size)))
        return found

    def rehearse(self, rows: Array, request: Request, found: Found, tally: Ids) -> list[Callable[[], object]]:
        if not self._ruler.is_exact:
            return []
        point = np.empty(request.queries.shape)
        scorer = scorer_for(request.queries, rows, self._formula)._replace(tally=tally)
        steps: list[Callable[[], object]] = [partial(np.copyto, point, request.queries)]
        steps += [partial(found.slots.fill, NOBODY), partial(found.distances.fill, math.inf)]
        for each in self._trees:
            results = request.eligible, found.slots, found.distances, each is self._trees[-1]
            steps.append(
                bound(climb.search, each, self._ruler, Climber.new(), point, np.arange(1), *results, 0, scorer)
            )
        return steps

    def cost(self, rows: Array, queries: int, k: int, effort: float) -> float:
        """Effort is 1 over the share of rows that are eligible."""
        if k > heap.LONG:
            return math.inf
        return max(effort, 1) * tree.query_cost(len(self._columns), k)
