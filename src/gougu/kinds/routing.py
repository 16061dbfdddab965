"""Each query's nearest centres, by the tile's estimates."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gougu.kernels import pool, routines, sieve
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import bits_within, call, lowest_bit
from gougu.kernels.jit import bound, helper, kernel
from gougu.kernels.layout import ERROR, REACH, Packed
from gougu.kernels.rows import Array, Ids
from gougu.kinds.lists import WIDTH, Lists, Panels, panel_at
from gougu.kinds.shortlist import entry_for, slot_of
from gougu.search import heap
from gougu.search.bound import Placement
from gougu.search.tasks import round_up

_QUERIES_AT_ONCE = 24


class _Table(NamedTuple):
    tabulate: int
    write_minima: int
    keys: Array  # [query][centre]
    minima: Array
    entries: Ids


@helper
def _pick(keys: Array, centres: int, table: _Table, nearest: Array) -> None:
    """Few more than p centres are under the p-th least of the minima of several times p groups."""
    probes, bar, count = len(nearest), np.float32(math.inf), 0
    groups = (2 * probes // sieve.LANES + 1) * sieve.LANES
    if 2 * groups < centres:
        call(table.write_minima, (keys, centres, table.minima, groups))
        heap.select(table.minima, None, groups, probes)
        bar = table.minima[probes - 1]
    for first in range(0, centres, 64):
        marks = bits_within(keys, None, bar, first)
        while marks and first + lowest_bit(marks) < centres:
            centre, marks = first + lowest_bit(marks), marks & (marks - 1)
            table.entries[count], count = entry_for(keys[centre], centre), count + 1
    heap.select(table.entries, None, count, probes)
    heap.select(table.entries, None, probes, 1)
    for place in range(probes):
        nearest[place] = slot_of(table.entries[place])


@kernel
def _route(panels: Panels, centres: int, queries: Packed, table: _Table, nearest: Array, start: int, stop: int) -> None:
    for first in range(start, stop, _QUERIES_AT_ONCE):
        count = min(_QUERIES_AT_ONCE, stop - first)
        for panel in range(len(panels.slots)):
            out = table.keys[0, panel * WIDTH :]
            call(table.tabulate, (panel_at(panels, panel), queries, first, count, out, table.keys.shape[1]))
        for at in range(count):
            _pick(table.keys[at], centres, table, nearest[first + at])


class Router:
    def __init__(self, centres: Array, formula: Formula, placement: Placement) -> None:
        self._count, self._dims = centres.shape
        self._lists = Lists(centres, formula, 1, placement)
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

    def _arguments(self, queries: Packed, nearest: Array) -> tuple[Panels, int, Packed, _Table, Array]:
        length, addresses = (
            round_up(self._count, 64) + 64,
            (self._lists.tabulator(len(nearest)), routines.address(sieve.write_minima)),
        )
        keys = np.empty((min(len(nearest), _QUERIES_AT_ONCE) + 6, length), np.float32)
        table = _Table(*addresses, keys, np.empty(length, np.float32), np.empty(length, np.int64))
        return self._lists.panels(), self._count, queries, table, nearest

    def rehearse(self, queries: Array, packed: Packed, nearest: Array) -> list[Callable[[], object]]:
        margins = packed.terms[ERROR : REACH + 1]
        return [
            self._lists.repacking(queries, packed),
            partial(margins.fill, 0),
            bound(_route, *self._arguments(packed, nearest), 0, 1),
        ]
