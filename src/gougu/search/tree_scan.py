"""The scan for many rows of few dimensions. A tree that is grown for the one call rules out most pairs unseen."""

import logging
import math
from functools import partial

import numpy as np

from gougu.kernels import isa, pool
from gougu.kernels.boxes import FAN
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import as_index, lowest_bit
from gougu.kernels.jit import kernel
from gougu.kernels.layout import Tile
from gougu.kernels.rows import Array, Ids, NotFiniteError, working_type
from gougu.search import tree
from gougu.search.bound import KeyMap
from gougu.search.loops import Collector, Pairing, is_wanted
from gougu.search.scan import Lender, Meter, Progress
from gougu.search.scorer import SCORED, Scorer, as_ids, run_scoring, scorer_for
from gougu.search.screen import pair_cost
from gougu.search.tree import NO_SLOT, Climber, Ruler, Tree, distance_for, limit_for, next_child, open_leaf, open_node
from gougu.search.unit import unit_rows

logger = logging.getLogger("gougu.search")

_MOST_DIMS = 8
_GROWING_COST = 350  # nanoseconds for each row
_CHEAPEST_SCAN = 5e6  # nanoseconds. Less is not worth compiling a second scan for
_ALLOWANCE = 1 << 17  # nodes and pairs to a step
_BATCH_QUERIES = 1 << 20


def suits(rows: int, dims: int, queries: int, formula: Formula) -> bool:
    """Whether a tree is quicker than the tiles, growing it included."""
    if dims > _MOST_DIMS or formula.family == "dot":
        return False
    by_tiles = rows * queries * pair_cost(Tile(isa.in_use(), formula, "float32", "bounds"), dims)
    return by_tiles > max(rows * _GROWING_COST + queries * tree.query_cost(dims, 10), _CHEAPEST_SCAN)


@kernel
def _scan_queries(
    grown: Tree,
    ruler: Ruler,
    climber: Climber,
    points: Array,
    queries: Ids,
    unit: float,
    pairing: Pairing,
    collector: Collector,
    scorer: Scorer,
) -> int:
    """`unit` is the distance whose key is 1. Returns how many queries were finished."""
    top, totals = len(grown.sizes) - 1, climber.totals[-1]
    for done, query in enumerate(queries):
        if scorer.tally[SCORED] >= pairing.allowance:
            return done
        if collector.cutoff(query) < 0:
            continue
        point, level, limit = points[done], top, limit_for(ruler, float(collector.cutoff(query)) * unit)
        open_node(grown, ruler, climber, point, top, 0, limit)
        while True:
            level, lane = next_child(climber, top, level, limit)
            if level > top:
                break
            child = climber.nodes[level] * FAN + lane
            scorer.tally[SCORED] += 1
            if level:
                level -= 1
                open_node(grown, ruler, climber, point, level, child, limit)
                continue
            marks = open_leaf(grown, ruler, climber, point, child, limit)
            while marks:
                lane, marks = lowest_bit(marks), marks & (marks - 1)
                row = as_index(grown.slots[child, lane])
                if totals[lane] > limit or row == NO_SLOT or not is_wanted(pairing, query, row):
                    continue
                distance = distance_for(ruler, totals[lane])
                scorer.tally[SCORED] += 1
                if collector.accept(query, row, scorer.distance(query, row, row) if math.isnan(distance) else distance):
                    limit = limit_for(ruler, float(collector.cutoff(query)) * unit)
    return len(queries)


def _points(rows: Array, formula: Formula) -> Array:
    if not np.isfinite(rows).all():
        raise NotFiniteError
    return unit_rows(rows) if formula.family == "cosine" else np.require(rows, working_type(rows), ["C", "W", "A"])


class TreeScan:
    """As `Scan`. Where that would be `mutual`, each row here makes its own descent."""

    has_bounds = False
    scoring_cost = 0.0

    def __init__(
        self,
        data: Array,
        queries: Array | None,
        formula: Formula,
        subset: Ids,
        skip_diagonal: bool,
        mutual: bool,
        progress: Progress | None,
    ) -> None:
        points = _points(data[subset] if len(subset) else data, formula)
        self._tree, self._ruler = tree.grow(points, 0), Ruler.under(formula, points.dtype, has_every_column=True)
        if len(subset):
            slots = self._tree.slots
            slots[slots != NO_SLOT] = subset[slots[slots != NO_SLOT]]
        self._queries, self._formula = data if queries is None else queries, formula
        self._query_ids = subset if queries is None else subset[:0]
        self._pairing = Pairing(subset, queries is None and not mutual, skip_diagonal, False, _ALLOWANCE)
        self.query_count = len(self._query_ids) or len(self._queries)
        self.scorer, self.most_scored_per_step = scorer_for(self._queries, data, formula), _ALLOWANCE + len(data)
        # Cut-offs are float32, so distances are counted in a unit that brings them near 1.
        peak = float(np.median(np.abs(points[:: len(points) // 64 + 1]).max(axis=1)))
        self._unit = 2.0 ** min(max(math.frexp(peak)[1], -900), 900)
        self.keys, self._meter = KeyMap(data_scale=1 / self._unit), Meter(progress, self.query_count)
        logger.debug("%d queries, %d rows: a k-d tree", self.query_count, len(points))

    def batch_size(self, queries: int) -> int:
        return min(queries, _BATCH_QUERIES)

    def run(self, lend_collector: Lender, part: range | Ids | None = None, sharing_cost: float = 0, k: int = 0) -> None:
        part = range(self.query_count) if part is None else part
        for start in range(0, len(part), _BATCH_QUERIES):
            ids = as_ids(part[start : start + _BATCH_QUERIES])
            self._run_batch(lend_collector, self._query_ids[ids] if len(self._query_ids) else ids, k)

    def _run_batch(self, lend_collector: Lender, ids: Ids, k: int) -> None:
        points = _points(self._queries.take(ids, axis=0), self._formula).astype(np.float64, copy=False)
        order = tree.in_order_of_place(self._tree, self._ruler, points)
        points, ids = points.take(order, axis=0), ids[order]

        def step(own: slice) -> list[slice]:
            with lend_collector() as collector:
                loop = partial(
                    _scan_queries,
                    self._tree,
                    self._ruler,
                    Climber.new(),
                    points[own],
                    ids[own],
                    self._unit,
                    self._pairing,
                    collector,
                )
                done, _ = run_scoring(loop, self.scorer)
            self._meter.add(done)
            return [slice(own.start + done, own.stop)] if done < len(ids[own]) else []

        size = pool.step_size(len(ids), tree.query_cost(points.shape[1], k))
        pool.run(step, (slice(start, start + size) for start in range(0, len(ids), size)))
