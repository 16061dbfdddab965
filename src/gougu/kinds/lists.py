"""Rows packed once and for all, in lists of panels, and the scan that runs gathered queries over them.

Panels are packed as a CPU without VNNI needs them, which every other CPU can read too.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gougu.kernels import contest, isa, pool, routines
from gougu.kernels.contest import MARKS, SLOT, Hits
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import as_index, call, lowest_bit, prefetch
from gougu.kernels.jit import helper, kernel, view
from gougu.kernels.layout import TERMS, Layout, Packed, Tile
from gougu.kernels.rows import Array, Element, Ids, Rows, rows_of
from gougu.kinds.kind import Request, is_hidden
from gougu.kinds.shortlist import Shortlists
from gougu.search.bound import Geometry, Placement, place
from gougu.search.lines import Nearest
from gougu.search.panels import Packer, Side, packing_cost
from gougu.search.scorer import Scorer
from gougu.search.screen import pair_cost
from gougu.storage.container import Stored, require
from gougu.storage.growing import Growing

WIDTH = 16  # rows to a panel
_NONE = -1
_STORED = replace(isa.INSTRUCTION_SETS[-1], name="stored", rows=WIDTH)
_QUERIES_AT_ONCE = 192  # their codes stay in the second-level cache while a list goes past
_MOST_LONE_QUERIES = 2
_READING_COST = 0.04  # nanoseconds for a byte from memory


def stored_tile(formula: Formula, coarse: bool = False) -> Tile:
    return Tile(_STORED, formula, "int8", "bounds", coarse=coarse)


def placement_arrays(placement: Placement) -> dict[str, Array]:
    return {"scale": np.array([placement.scale]), "centre": placement.centre, "heavy": placement.heavy}


def restore_placement(stored: Stored, dims: int) -> Placement:
    scale, centre = float(stored.array("scale", np.float64, 1)[0]), stored.array("centre", np.float64, dims)
    heavy = stored.array("heavy", np.int64, None, within=range(dims))
    require(2.0**-901 < scale < 2.0**901 and np.isfinite(centre).all() and len(heavy) <= dims, "its frame is wrong")
    return Placement(scale, centre, heavy)


class Panels(NamedTuple):
    codes: Array  # [panel][byte]
    terms: Array  # [panel][term][lane]
    slots: Ids  # [panel][lane]; spare lanes hold _NONE
    following: Ids  # the next panel of the same list
    layout: Layout


class Sifter(NamedTuple):
    """One thread's."""

    tile: int
    tile_queries: int
    lone_tile: int  # for one query
    queries: Packed
    hits: Hits
    highs: Array
    eligible: Array
    hidden: Ids


@view
def panel_at(panels: Panels, panel: int) -> tuple[Array, Array, Ids, int, Layout]:
    """What a routine takes as `Packed`."""
    return panels.codes[panel], panels.terms[panel], panels.slots[panel], WIDTH, panels.layout


@kernel
def _file(
    panels: Panels, first_new: int, firsts: Ids, lasts: Ids, sizes: Ids, slots: Ids, labels: Ids, touched: Ids
) -> int:
    """Give each slot the next lane of its list. Labels rise. Returns how many panels were touched."""
    count, unused = 0, first_new
    for slot, label in zip(slots, labels):  # noqa: B905
        if sizes[label] % WIDTH == 0:
            if sizes[label]:
                panels.following[lasts[label]] = unused
            else:
                firsts[label] = unused
            lasts[label], unused = unused, unused + 1
        panels.slots[lasts[label], sizes[label] % WIDTH] = slot
        sizes[label] += 1
        if count == 0 or touched[count - 1] != lasts[label]:
            touched[count], count = lasts[label], count + 1
    return count


@kernel
def _pack(panels: Panels, touched: Ids, data: Rows, packer: Packer) -> None:
    for panel in touched:
        filled = 0
        for slot in panels.slots[panel]:
            filled += slot != _NONE
        call(packer.routine, (data, packer.frame, panel_at(panels, panel), 0, filled, packer.scratch))


@helper
def scan_panels(
    panels: Panels,
    first_panel: int,
    length: int,
    askers: Ids,
    sifter: Sifter,
    collector: Nearest | Shortlists,
    scorer: Scorer,
) -> None:
    """Run the `askers` over `length` panels of a list."""
    (heads, lows), cutoffs = sifter.hits, collector.cutoffs
    start = 0
    while start < len(askers):
        count = min(len(askers) - start, _QUERIES_AT_ONCE)
        is_lone, over = count <= _MOST_LONE_QUERIES, count % sifter.tile_queries
        count -= over if over <= _MOST_LONE_QUERIES and not is_lone else 0
        tile, panel = sifter.lone_tile if is_lone else sifter.tile, first_panel
        for _ in range(length):
            for line in range(TERMS):  # of the next panel
                prefetch(panels.terms, ((panel + 1) * TERMS + line) * WIDTH)
                prefetch(panels.slots, (panel + 1) * WIDTH + line % 2 * WIDTH // 2)
            arguments = (
                panel_at(panels, panel),
                sifter.queries,
                askers[start:],
                count,
                cutoffs,
                sifter.hits,
                sifter.highs,
            )
            for hit in range(as_index(call(tile, arguments))):
                query, marks = heads[hit, SLOT], heads[hit, MARKS]
                while marks:
                    lane, marks = lowest_bit(marks), marks & (marks - 1)
                    slot, low = panels.slots[panel, lane], lows[hit * WIDTH + lane]
                    if (
                        not low > cutoffs[query]
                        and slot != _NONE
                        and sifter.eligible[slot]
                        and not is_hidden(sifter.hidden, query, slot)
                    ):
                        collector.offer(scorer, query, slot, low, sifter.highs[hit * WIDTH + lane])
            panel = panels.following[panel]
        start += count


class Lists:
    def __init__(
        self, rows: Array, formula: Formula, count: int, placement: Placement | None = None, *, coarse: bool
    ) -> None:
        self._formula, self._tile, model = formula, stored_tile(formula, coarse), rows[:0]
        self.placement = placement or place(rows, self._tile, rows.dtype)
        self.geometry = Geometry(model, model, self._tile, self.placement)
        self._side = Side(model, self.geometry, self._tile, as_queries=False)
        self._codes = Growing.empty(np.uint8, WIDTH * self._side.row_bytes)
        self._terms = Growing.empty(np.float32, TERMS, WIDTH)
        self._slots, self._following = Growing.empty(np.int64, WIDTH), Growing.empty(np.int64)
        self.firsts, self._lasts, self.sizes = np.zeros((3, count), np.int64)
        self.row_bytes = self._side.row_bytes + 4 * TERMS + 9
        self._query_sides: dict[tuple[isa.InstructionSet, Element], tuple[Side, list[int]]] = {}

    def emptied(self, rows: Array) -> "Lists":
        return Lists(rows, self._formula, len(self.sizes), self.placement, coarse=self._tile.coarse)

    def arrays(self) -> dict[str, Array]:
        panels = self.panels()._asdict()
        del panels["layout"]
        return placement_arrays(self.placement) | panels | {"firsts": self.firsts, "sizes": self.sizes}

    @staticmethod
    def restore(rows: Array, formula: Formula, count: int, stored: Stored, *, coarse: bool) -> "Lists":
        lists = Lists(rows, formula, count, restore_placement(stored, rows.shape[1]), coarse=coarse)
        slots = stored.array("slots", np.int64, None, WIDTH, within=range(_NONE, len(rows)))
        lists._slots, size = Growing(slots), len(slots)
        lists._codes = Growing(stored.array("codes", np.uint8, size, lists._codes.array.shape[1]))
        lists._terms = Growing(stored.array("terms", np.float32, size, TERMS, WIDTH))
        lists._following = Growing(following := stored.array("following", np.int64, size, within=range(_NONE, size)))
        lists.firsts = stored.array("firsts", np.int64, count, within=range(size))
        lists.sizes = stored.array("sizes", np.int64, count, within=range(len(rows) + 1))
        require(_trace(lists.firsts, lists.sizes, following, slots, lists._lasts), "its lists are broken")
        return lists

    def panels(self) -> Panels:
        return Panels(self._codes.array, self._terms.array, self._slots.array, self._following.array, self._side.layout)

    def append(self, rows: Array, slots: Ids, labels: Ids) -> None:
        before, order = len(self._slots), np.argsort(labels, kind="stable")
        sizes = self.sizes + np.bincount(labels, minlength=len(self.sizes))
        added = int((-(-sizes // WIDTH)).sum()) - before
        for lines, blank in (self._codes, 0), (self._terms, 0), (self._slots, _NONE), (self._following, _NONE):
            lines.append(blank, added)
        panels, touched, data = self.panels(), np.empty_like(slots), rows_of(rows)
        count = _file(panels, before, self.firsts, self._lasts, self.sizes, slots[order], labels[order], touched)

        def pack(start: int, stop: int) -> None:
            _pack(panels, touched[start:stop], data, self._side.packer())

        pool.run_in_slices(pack, count, pool.step_size(count, WIDTH * packing_cost(rows.shape[1])))

    def cost(self, dims: int, rows: float, sharers: float) -> float:
        """For one query, if that many `sharers` meet each panel at once."""
        return rows * (pair_cost(self._tile, dims) + _READING_COST * dims / max(sharers, 1))

    def _tiles(self, queries: Array) -> tuple[Side, list[int]]:
        chosen = isa.in_use()
        if (key := (chosen, Element.of(queries))) not in self._query_sides:
            shapes = (replace(chosen, rows=WIDTH, queries=count) for count in (chosen.queries, 1))
            tiles = [replace(self._tile, isa=shape, gathered=True) for shape in shapes]
            addresses = [routines.address(contest.sift, hides=chosen.hides, tile=tile) for tile in tiles]
            self._query_sides[key] = Side(queries[:0], self.geometry, tiles[0], as_queries=True), addresses
        return self._query_sides[key]

    def tabulator(self, count: int) -> int:
        chosen = isa.in_use()
        shape = replace(chosen, rows=WIDTH, queries=chosen.queries if count > _MOST_LONE_QUERIES else 1)
        return routines.address(
            contest.tabulate, hides=chosen.hides, tile=replace(self._tile, isa=shape, gathered=True)
        )

    def pack_queries(self, queries: Array) -> Packed:
        return self._tiles(queries)[0].pack(queries, np.arange(len(queries)))

    def repacking(self, queries: Array, packed: Packed) -> Callable[[], object]:
        return self._tiles(queries)[0].repacking(queries, packed)

    def sifter(self, request: Request, packed: Packed) -> Sifter:
        tile, lone_tile = self._tiles(request.queries)[1]
        lows, highs = np.empty((2, _QUERIES_AT_ONCE * WIDTH), np.float32)
        hits = Hits(np.empty((_QUERIES_AT_ONCE, 3), np.int64), lows)
        return Sifter(tile, isa.in_use().queries, lone_tile, packed, hits, highs, request.eligible, request.hidden)


@kernel
def _trace(firsts: Ids, sizes: Ids, following: Ids, slots: Ids, lasts: Ids) -> bool:
    """Find each list's last panel. Says whether the lists are as long, and their panels as full, as they claim."""
    met = 0
    for label in range(len(firsts)):
        panel = firsts[label]
        for start in range(0, sizes[label], WIDTH):
            if panel == _NONE:
                return False
            for lane in range(WIDTH):
                if (slots[panel, lane] != _NONE) != (start + lane < sizes[label]):
                    return False
            lasts[label], panel, met = panel, following[panel], met + 1
    return met == len(following)
