"""The scan: chooses a tile, cuts the pairs into tasks and runs them on the pool."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from gougu.kernels import isa, pool
from gougu.kernels.formulas import Formula
from gougu.kernels.layout import IN_PLACE_QUERIES, MOST_CODED_DIMS, Output, Precision, Tile
from gougu.kernels.rows import working_type
from gougu.search import loops
from gougu.search.bound import Geometry, KeyMap
from gougu.search.loops import Collector, Pairing, Task
from gougu.search.scorer import EVERY_ROW, STEP, Array, Ids, run_scoring, scorer_for, scoring_cost, step_size
from gougu.search.screen import MOST_BLOCK_ROWS, Screen, packing_cost, pair_cost, round_up

Progress: TypeAlias = Callable[[float], None]
Lender: TypeAlias = Callable[[], AbstractContextManager[Collector]]

# Below this many dimensions, codes save less than their looser bound costs.
FEWEST_CODED_DIMS = 32
# Every batch of queries packs the data anew, which costs about as much as fifty queries.
MOST_BATCH_QUERIES = 4096
# Nanoseconds spent on sampling and buffers before a tile's first pair.
_SETUP_COST = 4e5
# A pair through the float32 tile, rather than the 8-bit one, costs about this share of scoring it exactly.
_FLOAT_TILE_COST = 0.08
_STEPS_PER_TRIAL = 16


def memory_budget(data: Array) -> int:
    """The bytes that a search may use beside its results: half the data's size as float32, or 4 MB."""
    return max(2 * data.size, 4 << 20)


def _choose_tile(
    queries: int, rows: int, data: Array, formula: Formula, matrix: Array | None, output: Output
) -> Tile | None:
    """None if it is quickest to score every pair."""
    dims, tile = data.shape[1], partial(Tile, isa.in_use(), formula)
    exact_cost = queries * rows * scoring_cost(formula, dims)
    if exact_cost < _SETUP_COST:
        return None
    screened = matrix is None and formula.is_product
    if screened and queries <= IN_PLACE_QUERIES and working_type(data) == np.float32:
        return tile("float32", output, in_place=True)
    if exact_cost < _SETUP_COST + (queries + rows) * packing_cost(dims):
        return None
    if screened and FEWEST_CODED_DIMS <= dims <= MOST_CODED_DIMS:
        return tile("int8", output)
    return tile("float64" if matrix is not None and matrix.dtype == np.float64 else "float32", output)


def _scattered(starts: range) -> list[int]:
    """The order of a binary subdivision. Rows sorted worst first would otherwise each beat all before them."""
    return [starts[index] for index in sorted(range(len(starts)), key=lambda index: f"{index:b}"[::-1])]


class Scan:
    """Queries against rows, or with `queries=None` each pair of rows once.

    Only the rows in `subset` take part, if it is given. With a `matrix`, tiles write their values there.
    """

    def __init__(
        self,
        data: Array,
        queries: Array | None,
        formula: Formula,
        *,
        subset: Ids = EVERY_ROW,
        skip_diagonal: bool = False,
        mutual: bool = False,
        matrix: Array | None = None,
        output: Output = "bounds",
        progress: Progress | None = None,
    ) -> None:
        upper_half = queries is None
        self._data, self._queries = data, data if queries is None else queries
        self._rows, dims = len(subset) or len(data), data.shape[1]
        self.query_count = self._rows if upper_half else len(self._queries)
        self.scorer = scorer_for(self._queries, data, formula, output == "similarities")
        self.scoring_cost = scoring_cost(formula, dims)
        self._pairing = Pairing(
            subset, upper_half, skip_diagonal, mutual, int(2 * STEP / self.scoring_cost) + 1
        )
        # A loop looks at its allowance once per tile's worth of a block, or once per row of a batch.
        self.most_scored_per_step = self._pairing.allowance + max(8 * MOST_BLOCK_ROWS, MOST_BATCH_QUERIES)

        self._budget = memory_budget(data) + (0 if matrix is None else matrix.nbytes)
        self._progress, self._caller = progress, threading.get_ident()
        self._lock = threading.Lock()
        self._pairs = self.query_count * self._rows / (2 if upper_half else 1)
        self._pairs_done = self._steps = 0
        self._scored_share = {"int8": 0.0, "float32": 0.0}

        self.keys = KeyMap()
        self.screens: dict[Precision, Screen] = {}
        if tile := _choose_tile(self.query_count, self._rows, data, formula, matrix, output):
            self._geometry = Geometry(self._queries, data, tile)
            self.keys = self._geometry.keys
            self.screens[tile.precision] = Screen(self._queries, data, tile, self._geometry, matrix)
        self._first_screen = next(iter(self.screens.values()), None)

    def run(self, lend_collector: Lender, part: range | None = None, sharing_cost: float = 0) -> None:
        """Scan all queries, or those in `part`. Each step on each thread borrows a collector.

        `sharing_cost` is the nanoseconds that a query loses if more than one thread works on it.
        """
        part = range(self.query_count) if part is None else part
        subset = self._pairing.subset if self._pairing.upper_half else EVERY_ROW
        size = self.batch_size(len(part))
        for start in part[::size]:
            stop = min(start + size, part.stop)
            ids = subset[start:stop] if len(subset) else np.arange(start, stop)
            if self._first_screen:
                self._first_screen.packed(ids)
            queues = self._queues(start if self._pairing.upper_half else 0, len(ids), sharing_cost)
            pool.run(partial(self._step, lend_collector, ids), *queues)

    @np.errstate(over="ignore")
    def cutoff_at(self, distance: float) -> np.float32:
        return self.keys.key_above(distance)

    def batch_size(self, queries: int) -> int:
        """An even share of the queries, small enough that its panels take a sixth of the budget."""
        fitting = self._budget // 6 // self._first_screen.row_bytes if self._first_screen else queries
        batches = -(-queries // max(64, min(fitting, MOST_BATCH_QUERIES)))
        return -(-queries // batches) if batches else 1

    def _queues(self, first_row: int, queries: int, sharing_cost: float) -> Iterator[list[Task]]:
        """Threads share out the rows. They share out the queries too, if that is worth packing each row again."""
        dims, rows = self._data.shape[1], self._rows - first_row
        if screen := self._first_screen:
            per_row, per_pair = packing_cost(dims), pair_cost(screen.tile, dims)
            block, panel = screen.block_rows, screen.tile.queries
        else:
            per_row, per_pair, block, panel = self.scoring_cost / 2, self.scoring_cost, 1, 1
        owners = max(1, min(pool.thread_count(), int(queries * sharing_cost / (rows * per_row))))
        step = step_size(rows * queries, per_pair + owners * per_row / queries)  # in pairs
        # Where one block is too much for a step, a queue takes its queries a slice at a time.
        slices = max(1, min(block, rows) * queries // (owners * step))
        query_step = round_up(-(-queries // (owners * slices)), panel)
        row_step = round_up(-(-step // min(query_step, queries)), block)
        row_starts = _scattered(range(first_row, self._rows, row_step))
        for own in range(0, queries, query_step * slices):
            yield [
                Task(row, min(row + row_step, self._rows), query, min(query + query_step, queries))
                for query in range(own, queries, query_step)[:slices]
                for row in row_starts
            ]

    def _choose_screen(self) -> Screen | None:
        """The float32 tile while it spares enough scoring to pay its way, with a trial of the other now and then."""
        coded, shares = self.screens.get("int8"), self._scored_share
        if not coded or shares["int8"] <= _FLOAT_TILE_COST:
            return self._first_screen
        with self._lock:
            self._steps += 1
            if (shares["int8"] - shares["float32"] > _FLOAT_TILE_COST) == (
                self._steps % _STEPS_PER_TRIAL == 0
            ):
                return coded
            if "float32" not in self.screens:
                tile = replace(coded.tile, precision="float32")
                self.screens["float32"] = Screen(self._queries, self._data, tile, self._geometry, None)
            return self.screens["float32"]

    def _step(self, lend_collector: Lender, ids: Ids, task: Task) -> list[Task]:
        screen = self._choose_screen()
        with lend_collector() as collector:
            loop = partial(screen.scan if screen else loops.scan_exactly, task, ids, self._pairing, collector)
            stop, scored = run_scoring(loop, self.scorer)
        rest = task.rest(*stop)
        pairs = task.pairs - sum(piece.pairs for piece in rest)
        if screen:
            self._scored_share[screen.tile.precision] = scored / pairs
        self._report(pairs)
        return rest

    def _report(self, pairs: int) -> None:
        if self._progress:
            with self._lock:
                self._pairs_done += pairs
            if threading.get_ident() == self._caller:
                self._progress(min(self._pairs_done / self._pairs, 1.0))
