"""The scan: chooses a tile, takes the queries a batch at a time, and runs the tasks on the pool."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias

import numpy as np

from gougu.kernels import isa, pool
from gougu.kernels.formulas import Formula
from gougu.kernels.layout import IN_PLACE_QUERIES, LONG_ROW, MOST_CODED_DIMS, Output, Tile
from gougu.kernels.pool import STEP
from gougu.kernels.rows import AnyRows, Array, Ids, working_type
from gougu.search import loops, tasks
from gougu.search.bound import Geometry, KeyMap
from gougu.search.loops import Collector, Pairing
from gougu.search.panels import packing_cost, panel_bytes
from gougu.search.scorer import EVERY_ROW, as_ids, run_scoring, scorer_for, scoring_cost
from gougu.search.screen import MOST_BLOCK_ROWS, Screen, Screens
from gougu.search.tasks import Grain, Task

Progress: TypeAlias = Callable[[float], None]
Lender: TypeAlias = Callable[[], AbstractContextManager[Collector]]

logger = logging.getLogger("gougu.search")

# Below this many dimensions, codes save less than their looser bound costs.
FEWEST_CODED_DIMS = 32
# Up to this many queries take four passes over rows that are read in place, which is quicker than packing.
_FEW_QUERIES = 11
# Every batch of queries packs the data anew, which costs about as much as fifty queries.
_MOST_BATCH_QUERIES = 4096
# Nanoseconds spent on sampling and buffers before a tile's first pair.
_SETUP_COST = 4e5


def memory_budget(data: AnyRows) -> int:
    """The bytes that a search may use beside its results: half the data's size as float32, or 4 MB."""
    return max(2 * data.size, 4 << 20)


def choose_tile(
    queries: int,
    rows: int,
    data: Array,
    formula: Formula,
    matrix: Array | None = None,
    output: Output = "bounds",
) -> Tile | None:
    """None if it is quickest to score every pair."""
    dims = data.shape[1]
    exact_cost = queries * rows * scoring_cost(formula, dims)
    if exact_cost < _SETUP_COST:
        return None
    tile, screened = partial(Tile, isa.in_use(), formula), matrix is None and formula.is_product
    # Packing is slower once eight rows outgrow the first-level cache.
    few = queries <= (IN_PLACE_QUERIES if dims > 1024 else _FEW_QUERIES)
    if screened and few and dims >= FEWEST_CODED_DIMS and working_type(data) == np.float32:
        return tile("float32", output, in_place=True)
    if exact_cost < _SETUP_COST + (queries + rows) * packing_cost(dims):
        return None
    if screened and FEWEST_CODED_DIMS <= dims <= MOST_CODED_DIMS:
        return tile("int8", output)
    if matrix is not None and matrix.dtype == np.float64:
        return tile("float64", output)
    return tile("float32", output, long_rows=matrix is not None and dims > LONG_ROW)


class Meter:
    """Adds up the work that is done, and reports its share on the thread that asked for it."""

    def __init__(self, progress: Progress | None, total: float) -> None:
        self._progress, self._total, self._done, self._caller = progress, total, 0.0, threading.get_ident()

    def add(self, work: float) -> None:
        self._done += work
        if self._progress and threading.get_ident() == self._caller:
            self._progress(min(self._done / self._total, 1.0))


class Scan:
    """Queries against rows, or with `queries=None` each pair of rows once.

    Only the rows in `subset` take part, if it is given. `regions` divide those rows into parts, each to be
    packed around a centre of its own. With a `matrix`, tiles write their values there.
    """

    def __init__(
        self,
        data: Array,
        queries: Array | None,
        formula: Formula,
        *,
        subset: Ids = EVERY_ROW,
        regions: Sequence[Ids] = (),
        skip_diagonal: bool = False,
        mutual: bool = False,
        matrix: Array | None = None,
        output: Output = "bounds",
        progress: Progress | None = None,
    ) -> None:
        upper_half, rows = queries is None, len(subset) or len(data)
        self._data, self._queries, self._matrix = data, data if queries is None else queries, matrix
        self.query_count = rows if upper_half else len(self._queries)
        self.scorer = scorer_for(self._queries, data, formula, output == "similarities")
        self.scoring_cost = scoring_cost(formula, data.shape[1])
        allowance = int(2 * STEP / self.scoring_cost) + 1
        self._pairing = Pairing(subset, upper_half, skip_diagonal, mutual, allowance)
        # A loop looks at its allowance once per tile's worth of a block, or once per row of a batch.
        self.most_scored_per_step = allowance + max(IN_PLACE_QUERIES * MOST_BLOCK_ROWS, _MOST_BATCH_QUERIES)

        self.tile = choose_tile(self.query_count, rows, data, formula, matrix, output)
        geometry = Geometry(self._queries, data, self.tile) if self.tile else None
        self.keys = geometry.keys if geometry else KeyMap()
        self._regions = [(subset, geometry)]
        if geometry and regions:
            self._regions = [(region, geometry.around(data, region)) for region in regions]

        logger.debug("%d queries, %d rows: %s", self.query_count, rows, self.tile or "every pair is scored")

        self.has_bounds = self.tile is not None
        self._meter = Meter(progress, self.query_count * rows / (2 if upper_half else 1))

    def batch_size(self, queries: int) -> int:
        """An even share of the queries, small enough that its panels take a sixth of the budget."""
        budget = memory_budget(self._data) + (0 if self._matrix is None else self._matrix.nbytes)
        fitting = budget // 6 // panel_bytes(self.tile, self._data.shape[1]) if self.tile else queries
        batches = -(-queries // max(64, min(fitting, _MOST_BATCH_QUERIES)))
        return -(-queries // batches)

    def run(self, lend_collector: Lender, part: range | Ids | None = None, sharing_cost: float = 0, k: int = 0) -> None:
        """Scan all queries, or those in `part`. Each step on each thread borrows a collector.

        `sharing_cost` is as in `tasks.queues`. `k` is how many rows the collector wants, or 0 for all in reach.
        """
        part = range(self.query_count) if part is None else part
        subset = self._pairing.subset if self._pairing.upper_half else EVERY_ROW
        size = self.batch_size(len(part))
        for start in range(0, len(part), size):
            positions = as_ids(part[start : start + size])
            ids = subset[positions] if len(subset) else positions
            for region, geometry in self._regions:
                self._run_region(lend_collector, ids, region, geometry, sharing_cost, k)

    def _run_region(
        self, lend_collector: Lender, ids: Ids, region: Ids, geometry: Geometry | None, sharing_cost: float, k: int
    ) -> None:
        rows, pairing = range(len(region) or len(self._data)), self._pairing._replace(subset=region)
        if pairing.upper_half:
            rows = rows[np.searchsorted(region, ids[0]) if len(region) else ids[0] :]
        if not rows:
            return
        screens, grain = None, Grain(self.scoring_cost / 2, self.scoring_cost, 1, 1)
        if self.tile and geometry:
            make = partial(Screen, self._queries, ids, self._data, geometry, self._matrix)
            screens = Screens(self.tile, make, needed=5 * k * len(ids))
            grain = screens.first.grain

        def step(task: Task) -> list[Task]:
            screen = screens.choose() if screens else None
            loop = screen.scan if screen else partial(loops.scan_exactly, ids)
            with lend_collector() as collector:
                stop, scored = run_scoring(partial(loop, task, pairing, collector), self.scorer)
            rest = task.rest(*stop)
            pairs = task.pairs - sum(piece.pairs for piece in rest)
            if screen:
                screen.scored += scored
                screen.pairs += pairs
            self._meter.add(pairs)
            return rest

        pool.run(step, *tasks.queues(rows, len(ids), grain, sharing_cost))
