"""Sets a tile up for one scan: its routines, its buffers and its packed queries."""

import math
import threading
from functools import partial

import numpy as np

from gougu.kernels import in_place, packing, pool, routines, tiles
from gougu.kernels.layout import TERMS, Packed, Tile, layout_for
from gougu.kernels.rows import OCTET, Element, rows_of
from gougu.kernels.tiles import Entries, Strip
from gougu.search import loops
from gougu.search.bound import Geometry
from gougu.search.loops import Collector, Packer, Pairing, Stop, Task, Workspace
from gougu.search.scorer import EVERY_ROW, Array, Ids, Scorer, step_size

# A block stays in a core's second-level cache while all the queries of a batch go past it.
_BLOCK_BYTES = 256 * 1024
MOST_BLOCK_ROWS = 1024


def packing_cost(dims: int) -> float:
    """Roughly the nanoseconds that it takes to pack a row."""
    return 3 + 0.25 * dims


def pair_cost(tile: Tile, dims: int) -> float:
    """Roughly the nanoseconds that a tile spends on a pair."""
    per_column = {"int8": 0.005, "float32": 0.02, "float64": 0.04}[tile.precision]
    if not tile.formula.is_product:
        per_column *= 2 if tile.formula.has_plain_power else 400 if tile.precision == "float64" else 15
    return 0.2 + per_column * dims


def _aligned(size: int) -> Array:
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Screen:
    def __init__(
        self, queries: Array, data: Array, tile: Tile, geometry: Geometry, matrix: Array | None
    ) -> None:
        self.tile, self._queries = tile, queries
        self._layout = layout_for(tile, data.shape[1], len(geometry.heavy))
        self.row_bytes = self._layout.words * tile.word.itemsize
        fitting = max(1, min(_BLOCK_BYTES // self.row_bytes, MOST_BLOCK_ROWS) // tile.rows) * tile.rows
        if tile.in_place:
            fitting = MOST_BLOCK_ROWS - OCTET
        self.block_rows = min(fitting, round_up(len(data), tile.rows))

        address = partial(routines.address, hides=tile.isa.hides, tile=tile)
        self._sweep = (
            address(in_place.sweep, element=Element.of(data)) if tile.in_place else address(tiles.sweep)
        )
        self._query_packer, self._row_packer = (
            partial(
                Packer,
                address(packing.pack, element=Element.of(rows), as_queries=as_queries),
                geometry.frame(tile, for_queries=as_queries),
            )
            for rows, as_queries in ((queries, True), (data, False))
        )
        self._entries = Entries(rows_of(np.empty((0, 0)) if matrix is None else matrix), *geometry.units)
        self._in_streams = matrix is None and Element.of(data).contiguous
        self._idle: list[Workspace] = []
        self._packing = threading.Lock()
        self._batch = self._allocate(EVERY_ROW)

    def _allocate(self, ids: Ids) -> Packed:
        capacity = round_up(len(ids) + OCTET, 64)
        terms = np.zeros((TERMS, capacity * self.tile.word.itemsize // 4), np.float32)
        return Packed(_aligned(capacity * self.row_bytes), terms, ids, capacity, self._layout)

    def _scratch(self) -> Array:
        return _aligned(self._layout.octets * OCTET * OCTET * 4)

    def packed(self, ids: Ids) -> Packed:
        """The batch of queries with these ids, packed when it is first asked for."""
        with self._packing:
            if self._batch.ids is not ids:
                self._batch = self._allocate(EVERY_ROW)  # so that two batches are never held at once
                batch, rows = self._allocate(ids), rows_of(self._queries)
                pool.run_in_slices(
                    lambda start, stop: loops.pack_queries(
                        self._query_packer(self._scratch()), rows, batch, start, stop
                    ),
                    len(ids),
                    round_up(step_size(len(ids), packing_cost(rows.dims)), self.tile.queries),
                )
                self._batch = batch
            return self._batch

    def _workspace(self) -> Workspace:
        block = self._allocate(np.empty(self.block_rows, np.int64))
        queries, rows = self.tile.queries, block.capacity
        strip = Strip(
            bounds=_aligned(queries * rows * 4).view(np.float32).reshape(queries, rows),
            marks=np.zeros((queries, rows // 64), np.int64),
            query_cutoffs=np.zeros(queries, np.float32),
            row_cutoffs=np.full(rows, -math.inf, np.float32),
            entries=self._entries,
        )
        packer = self._row_packer(self._scratch())
        return Workspace(packer, block, self.block_rows, self._in_streams, self._sweep, queries, strip)

    def scan(self, task: Task, ids: Ids, pairing: Pairing, collector: Collector, scorer: Scorer) -> Stop:
        try:
            work = self._idle.pop()
        except IndexError:
            work = self._workspace()
        resume = loops.scan_with_tiles(task, self.packed(ids), work, pairing, collector, scorer)
        self._idle.append(work)
        return resume
