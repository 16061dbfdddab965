"""Sets a tile up for a batch of queries: its routines, its buffers and the packed queries."""

import itertools
import logging
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np

from gougu.kernels import in_place, routines, tiles
from gougu.kernels.layout import Tile
from gougu.kernels.memory import aligned
from gougu.kernels.rows import OCTET, Array, Element, Ids, rows_of
from gougu.kernels.tiles import Entries, Strip
from gougu.search import loops
from gougu.search.bound import Geometry
from gougu.search.loops import Collector, Pairing, Workspace
from gougu.search.panels import Side, packing_cost
from gougu.search.scorer import Scorer
from gougu.search.tasks import Grain, Stop, Task, round_up

logger = logging.getLogger("gougu.search")

# A block stays in a core's second-level cache while all the queries of a batch go past it.
BLOCK_BYTES = 256 * 1024
MOST_BLOCK_ROWS = 1024
# A pair through the float32 tile, rather than the 8-bit one, costs about this share of scoring it exactly.
_FLOAT_TILE_COST = 0.08
_STEPS_PER_TRIAL = 16


def pair_cost(tile: Tile, dims: int) -> float:
    """Roughly the nanoseconds that a tile spends on a pair."""
    per_column = {"int8": 0.007, "float32": 0.02, "float64": 0.04}[tile.precision]
    if not tile.formula.is_product:
        per_column *= 2 if tile.formula.has_plain_power else 400 if tile.precision == "float64" else 40
    return 0.2 + per_column * dims


class Screen:
    def __init__(
        self, queries: Array, ids: Ids, data: Array, geometry: Geometry, matrix: Array | None, tile: Tile
    ) -> None:
        dims, element = data.shape[1], Element.of(data)
        self.tile = tile
        self.pairs = self.scored = 0  # so far
        self._rows = Side(data, geometry, tile, as_queries=False)
        fitting = min(BLOCK_BYTES // self._rows.row_bytes, MOST_BLOCK_ROWS)
        # In place, streams that lay a power of two apart would evict each other from the cache.
        rows = MOST_BLOCK_ROWS - OCTET if tile.in_place else max(fitting // tile.rows * tile.rows, 64)
        self.grain = Grain(
            packing_cost(dims), pair_cost(tile, dims), min(rows, round_up(len(data), tile.rows)), tile.queries
        )

        address = partial(routines.address, hides=tile.isa.hides, tile=tile)
        self._sweep = address(in_place.sweep, element=element) if tile.in_place else address(tiles.sweep)
        self._entries = Entries(rows_of(np.empty((0, 0)) if matrix is None else matrix), *geometry.units)
        self._in_streams = matrix is None and element.contiguous
        self._idle: list[Workspace] = []
        self._queries = Side(queries, geometry, tile, as_queries=True).pack(queries, ids)

    def _workspace(self) -> Workspace:
        block = self._rows.allocate(np.empty(self.grain.rows, np.int64))
        queries, rows = self.tile.queries, block.capacity
        strip = Strip(
            bounds=aligned(queries * rows * 4).view(np.float32).reshape(queries, rows),
            marks=np.zeros((queries, rows // 64), np.int64),
            query_cutoffs=np.zeros(queries, np.float32),
            row_cutoffs=np.full(rows, -math.inf, np.float32),
            entries=self._entries,
        )
        return Workspace(self._rows.packer(), block, self.grain.rows, self._in_streams, self._sweep, queries, strip)

    def scan(self, task: Task, pairing: Pairing, collector: Collector, scorer: Scorer) -> Stop:
        try:
            work = self._idle.pop()
        except IndexError:
            work = self._workspace()
        stop = loops.scan_with_tiles(self._queries, work, task, pairing, collector, scorer)
        self._idle.append(work)
        return stop


class Tallied(Protocol):
    tile: Tile
    pairs: int
    scored: int


AnyScreen = TypeVar("AnyScreen", bound=Tallied)


class Screens(Generic[AnyScreen]):
    """The screen that a scan starts with and, if that is an 8-bit one that lets too much through, a float32 one."""

    def __init__(self, tile: Tile, make: Callable[[Tile], AnyScreen], needed: int) -> None:
        self.first, self._make, self._needed = make(tile), make, needed
        self._finer: AnyScreen | None = None
        self._lock, self._steps = threading.Lock(), itertools.count(1)

    def _leak(self, screen: AnyScreen) -> float:
        """The share of its pairs that had to be scored, beyond those that any screen would let through."""
        return max(screen.scored - self._needed, 0) / (screen.pairs + 1)

    def choose(self) -> AnyScreen:
        """The float32 one while it spares enough scoring to pay its way, with a trial of the other now and then."""
        coded = self.first
        if coded.tile.precision != "int8" or self._leak(coded) <= _FLOAT_TILE_COST:
            return coded
        with self._lock:
            if not self._finer:
                logger.debug("%.0f%% of pairs get through: trying float32", 100 * self._leak(coded))
                self._finer = self._make(replace(coded.tile, precision="float32"))
            finer = self._finer
        pays = self._leak(coded) - self._leak(finer) > _FLOAT_TILE_COST
        is_trial = next(self._steps) % _STEPS_PER_TRIAL == 0
        return finer if pays != is_trial else coded
