"""Each query's nearest centres, by the tile's estimates."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import call
from gougu.kernels.jit import bound, kernel
from gougu.kernels.layout import ERROR, REACH, Packed
from gougu.kernels.rows import Array
from gougu.kinds.lists import WIDTH, Lists, Panels, panel_at
from gougu.kinds.shortlist import Picker, pick_least
from gougu.search.bound import Placement
from gougu.search.tasks import round_up

_QUERIES_AT_ONCE = 24


@kernel
def _route(
    panels: Panels,
    centres: int,
    queries: Packed,
    tile: int,
    keys: Array,
    picker: Picker,
    nearest: Array,
    start: int,
    stop: int,
) -> None:
    for first in range(start, stop, _QUERIES_AT_ONCE):
        count = min(_QUERIES_AT_ONCE, stop - first)
        for panel in range(len(panels.slots)):
            call(tile, (panel_at(panels, panel), queries, first, count, keys[0, panel * WIDTH :], keys.shape[1]))
        for at in range(count):
            pick_least(keys[at], centres, nearest.shape[1], 1, picker)
            for place in range(nearest.shape[1]):
                nearest[first + at, place] = picker.places[place]


class Router:
    def __init__(self, centres: Array, formula: Formula, placement: Placement) -> None:
        self._count, self._dims = centres.shape
        self._lists = Lists(centres, formula, 1, placement, coarse=True)
        self._lists.append(centres, np.arange(self._count), np.zeros(self._count, np.int64))

    def pack(self, queries: Array) -> Packed:
        """With no margin, so that a tile's lower bound is its estimate."""
        packed = self._lists.pack_queries(queries)
        packed.terms[ERROR] = packed.terms[REACH] = 0
        return packed

    def cost(self, queries: int) -> float:
        return self._lists.cost(self._dims, self._count, queries)

    def nearest(self, queries: Packed, probes: int) -> Array:
        """A line for each query, with the nearest first and the rest in no order."""
        count = len(queries.ids)
        nearest = np.empty((count, probes), np.int32)
        size = round_up(pool.step_size(count, self.cost(count)), _QUERIES_AT_ONCE)
        pool.run_in_slices(lambda start, stop: _route(*self._arguments(queries, nearest), start, stop), count, size)
        return nearest

    def _arguments(self, queries: Packed, nearest: Array) -> tuple[Panels, int, Packed, int, Array, Picker, Array]:
        # A tile writes all its lines, and vectors of keys are read whole.
        keys = np.empty((min(len(nearest), _QUERIES_AT_ONCE) + 6, round_up(self._count, 64) + 64), np.float32)
        tile, picker = self._lists.tabulator(len(nearest)), Picker.among(self._count)
        return self._lists.panels(), self._count, queries, tile, keys, picker, nearest

    def rehearse(self, queries: Array, packed: Packed, nearest: Array) -> list[Callable[[], object]]:
        margins = packed.terms[ERROR : REACH + 1]
        return [
            self._lists.repacking(queries, packed),
            partial(margins.fill, 0),
            bound(_route, *self._arguments(packed, nearest), 0, 1),
        ]
