"""`flat`: the exact scan, over rows that are packed already. A query reads a quarter of the bytes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import bound, kernel
from gougu.kernels.layout import MOST_CODED_DIMS
from gougu.kernels.rows import Array, Ids
from gougu.kinds.kind import Found, Kind, Request
from gougu.kinds.lists import WIDTH, Lists, Panels, Sifter, scan_panels
from gougu.search import heap, lines
from gougu.search.lines import Nearest
from gougu.search.scan import FEWEST_CODED_DIMS
from gougu.search.scorer import Scorer, run_scoring, scorer_for, scoring_cost
from gougu.search.tasks import scattered
from gougu.storage.container import Stored, require

# For more, packing anew costs little, and the scan can then adapt to hard data and use its widest tile.
_MOST_QUERIES = 400
_BLOCK_PANELS = 16
_MOST_UNSHARED_COST = 8e5  # nanoseconds. A longer scan repays waking other threads


def _is_coded(rows: Array, formula: Formula) -> bool:
    return formula.is_product and FEWEST_CODED_DIMS <= rows.shape[1] <= MOST_CODED_DIMS


@kernel
def _scan(
    panels: Panels, first: int, length: int, askers: Ids, sifter: Sifter, collector: Nearest, scorer: Scorer
) -> None:
    """There is one list, so its panels are in order. A block of them stays in the cache for all the queries."""
    for panel in range(first, first + length, _BLOCK_PANELS):
        scan_panels(
            panels,
            panel,
            min(_BLOCK_PANELS, first + length - panel),
            askers,
            sifter,
            collector,
            scorer,
        )


class Flat(Kind):
    name, is_exact = "flat", True

    def __init__(self, formula: Formula, lists: Lists | None) -> None:
        self._formula, self._lists = formula, lists

    @staticmethod
    def serves(formula: Formula) -> bool:
        return True

    @classmethod
    def build(cls, rows: Array, formula: Formula, random: np.random.Generator) -> Self:
        flat = cls(formula, Lists(rows, formula, 1, coarse=False) if _is_coded(rows, formula) else None)
        flat.extend(rows, 0, random)
        return flat

    @classmethod
    def restore(cls, rows: Array, formula: Formula, stored: Stored) -> Self:
        if not (_is_coded(rows, formula) and "codes" in stored):
            return cls(formula, None)
        following = stored.array("following", np.int64, None)
        require(np.array_equal(following[:-1], np.arange(1, len(following))), "its panels are out of order")
        return cls(formula, Lists.restore(rows, formula, 1, stored, coarse=False))

    def arrays(self) -> dict[str, Array]:
        return self._lists.arrays() if self._lists else {}

    def extend(self, rows: Array, first: int, random: np.random.Generator | None) -> None:
        if self._lists:
            self._lists.append(rows, np.arange(first, len(rows)), np.zeros(len(rows) - first, np.int64))

    def compact(self, rows: Array, kept: Ids, old_rows: Array) -> None:
        self._lists = self._lists and self._lists.emptied(rows)
        self.extend(rows, 0, None)

    def search(self, rows: Array, request: Request) -> Found:
        lists, queries, k, count = self._lists, request.queries, request.k, len(request.queries)
        assert lists
        found, panels, packed = Found.blank(count, k), lists.panels(), lists.pack_queries(queries)
        room, scorer = lines.waiting_room(rows, k), scorer_for(queries, rows, self._formula)
        collector = lines.collector_for(0, lists.geometry.keys, found.distances, found.slots, room)
        # Threads share out the queries too, if that leaves each enough to hide the reading.
        shares, total = np.array_split(np.arange(count), min(pool.thread_count(), count // 48 + 1)), len(panels.slots)
        size = pool.step_size(total * len(shares), len(shares[0]) * lists.cost(rows.shape[1], WIDTH, len(shares[0])))

        def step(task: tuple[int, Ids]) -> None:
            first, askers = task
            sifter = lists.sifter(request, packed)
            run_scoring(partial(_scan, panels, first, min(size, total - first), askers, sifter, collector), scorer)

        pool.run(step, *([(first, askers) for first in scattered(range(0, total, size))] for askers in shares))
        lines.finish(collector, scorer, scoring_cost(self._formula, rows.shape[1]))
        return found

    def rehearse(self, rows: Array, request: Request, found: Found, tally: Ids) -> list[Callable[[], object]]:
        lists, queries = self._lists, request.queries
        if not lists or self.cost(rows, 1, request.k, 1) > _MOST_UNSHARED_COST or request.k > heap.LONG:
            return []
        packed, scorer = lists.pack_queries(queries), scorer_for(queries, rows, self._formula)._replace(tally=tally)
        room, panels = lines.waiting_room(rows, request.k), lists.panels()
        collector = lines.collector_for(0, lists.geometry.keys, found.distances, found.slots, room)
        scan = bound(_scan, panels, 0, len(panels.slots), packed.ids, lists.sifter(request, packed), collector, scorer)
        return [
            lists.repacking(queries, packed),
            bound(lines.clear, collector),
            scan,
            bound(lines.finish_lines, collector, 0, 1, scorer),
        ]

    def cost(self, rows: Array, queries: int, k: int, effort: float) -> float:
        if not self._lists or queries > _MOST_QUERIES or queries * k > 1 << 18:
            return math.inf
        return self._lists.cost(rows.shape[1], len(rows), queries)
