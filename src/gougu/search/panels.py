"""Room for packed rows, and the routine that fills it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gougu.kernels import packing, pool, routines
from gougu.kernels.intrinsics import run_routine
from gougu.kernels.jit import bound
from gougu.kernels.layout import TERMS, Frame, Packed, Tile, layout_for
from gougu.kernels.memory import aligned
from gougu.kernels.rows import OCTET, Array, Element, Ids, rows_of
from gougu.search.bound import Geometry
from gougu.search.tasks import round_up


def packing_cost(dims: int) -> float:
    """Roughly the nanoseconds that it takes to pack a row."""
    return 3 + 0.4 * dims


def panel_bytes(tile: Tile, dims: int) -> int:
    """What one query takes in a panel."""
    return int(layout_for(tile, dims, 0).words * tile.word.itemsize)


class Packer(NamedTuple):
    """One thread's."""

    routine: int
    frame: Frame
    scratch: Array


class Side:
    """Packs a tile's rows, or its queries, from arrays of the same type and strides as `model`."""

    def __init__(self, model: Array, geometry: Geometry, tile: Tile, *, as_queries: bool) -> None:
        self._tile, self._as_queries, self._dims = tile, as_queries, model.shape[1]
        self.layout = layout_for(tile, self._dims, len(geometry.heavy), as_queries)
        self.row_bytes = int(self.layout.words * tile.word.itemsize)
        self._frame = geometry.frame(tile, model, for_queries=as_queries)
        self._routine = routines.address(
            packing.pack, hides=tile.isa.hides, tile=tile, element=Element.of(model), as_queries=as_queries
        )

    def packer(self) -> Packer:
        return Packer(self._routine, self._frame, aligned(self.layout.octets * OCTET * OCTET * 4))

    def allocate(self, ids: Ids) -> Packed:
        tile, capacity = self._tile, round_up(len(ids) + OCTET, 64)
        in_panels = self._as_queries or not tile.in_place
        panel_rows = round_up(len(ids), max(tile.rows, OCTET)) + OCTET if in_panels else 0
        terms = np.zeros((TERMS, capacity * tile.word.itemsize // 4), np.float32)
        return Packed(aligned(panel_rows * self.row_bytes), terms, ids, capacity, self.layout)

    def repacking(self, rows: Array, packed: Packed) -> Callable[[], object]:
        """A call that packs a few rows again, whatever they then hold."""
        routine, frame, scratch = self.packer()
        return bound(run_routine, routine, (rows_of(rows), frame, packed, 0, len(packed.ids), scratch))

    def pack(self, rows: Array, ids: Ids) -> Packed:
        packed, source, tile = self.allocate(ids), rows_of(rows), self._tile

        def pack(start: int, stop: int) -> None:
            routine, frame, scratch = self.packer()
            run_routine(routine, (source, frame, packed, start, stop, scratch))

        panel = tile.query_width if self._as_queries else tile.rows
        size = round_up(pool.step_size(len(ids), packing_cost(self._dims)), panel * OCTET)
        pool.run_in_slices(pack, len(ids), size)
        return packed
