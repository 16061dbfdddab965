"""Each dense row's nearest centre, under cosine or Euclidean, again and again as the centres move."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gougu.kernels import contest, floors, isa, pool, routines
from gougu.kernels.duel import duel
from gougu.kernels.formulas import Formula
from gougu.kernels.layout import MOST_CODED_DIMS, OFFSET, TERMS, Packed, Precision, Tile
from gougu.kernels.rows import Array, Ids
from gougu.search import screen
from gougu.search.bound import Geometry
from gougu.search.centre_loop import Centres, Standings, Workspace, assign_blocks
from gougu.search.panels import Side, packing_cost
from gougu.search.scan import FEWEST_CODED_DIMS
from gougu.search.scorer import EVERY_ROW, paired, run_scoring, scorer_for, zero_rows
from gougu.search.screen import Screens, pair_cost
from gougu.search.tasks import round_up

_MOST_GROUPS = 64
_HITS_PER_ROW = 12
_BYTES_BESIDE = 36  # for each row, and each value of a centre: labels, distances, sums and their like
_SMALL = 16 << 20  # bytes that are always to spare


def alike_together(centres: Array, members: Ids, size: int) -> Ids:
    """An order in which each run of `size` centres lies close, found by halving along the widest spread."""
    with np.errstate(all="ignore"):
        points = centres - centres[0]
        points = np.nan_to_num(points / np.abs(points).max()).astype(np.float32)
    # Small clusters move in fits or not at all, and would spoil a group of steady ones.
    points = np.column_stack([points, np.log1p(members, dtype=np.float32) * 2 * math.sqrt(points.var(axis=0).sum())])

    def arrange(part: Ids) -> list[Ids]:
        if len(part) <= size:
            return [part]
        own = points[part]
        own -= own.mean(axis=0)
        heights = np.einsum("ij,ij->i", own, own)
        for _ in range(4):  # not through BLAS, whose threads would spin on
            heights = np.einsum("ij,j->i", own, np.einsum("i,ij->j", heights / (np.abs(heights).max() or 1), own))
        ranked, half = part[np.argsort(heights)], round_up(len(part) // 2, size)
        return arrange(ranked[:half]) + arrange(ranked[half:])

    return np.concatenate(arrange(np.arange(len(centres))))


class _Screen:
    """A tile, with the rows packed for it: all at once if there is room to keep them, or else as they are needed."""

    def __init__(self, rows: Array, geometry: Geometry, budget: int, tile: Tile) -> None:
        self.tile = tile
        self.pairs = self.scored = 0
        model, is_coded = np.empty((1, rows.shape[1])), tile.precision == "int8"
        self._centres = Side(model, geometry, tile, as_queries=False)
        self._floats = Side(model, geometry, replace(tile, precision="float32"), as_queries=True) if is_coded else None
        self._duel = routines.address(duel, hides=tile.isa.hides) if is_coded else 0
        self._rows = Side(rows, geometry, tile, as_queries=True)
        self._sweep = routines.address(contest.sweep, hides=tile.isa.hides, tile=tile)
        self.row_bytes = self._rows.row_bytes + 4 * TERMS
        self.keeps = len(rows) * self.row_bytes <= budget
        self._kept = self._rows.pack(rows, np.arange(len(rows)))._replace(ids=EVERY_ROW) if self.keeps else None

    def pack(self, centres: Array, order: Ids) -> tuple[Packed, Packed]:
        """For the tile, and for duels."""
        packed = self._centres.pack(centres, order)
        packed.terms[OFFSET, len(centres) :] = math.inf  # spare lanes are never near
        return packed, self._floats.pack(centres, np.arange(len(centres))) if self._floats else packed

    def workspace(self, groups: int, size: int) -> Workspace:
        room = _HITS_PER_ROW * size
        hits = contest.Hits(np.empty((room, 3), np.int64), np.empty(room * self.tile.rows, np.float32))
        places: Callable[[type], Array] = partial(np.zeros, size + self.tile.queries)
        return Workspace(
            self._sweep,
            self._duel,
            routines.address(floors.loosen),
            routines.address(floors.keep),
            contest.Contest(places(np.int64), places(np.float32), places(np.int64), hits),
            self._rows.packer(),
            self._kept or self._rows.allocate(places(np.int64)),
            packs=not self.keeps,
            unsettled=places(np.int64),
            floors=np.empty((groups, size), np.float32),
            losers=np.full((groups, size), math.inf, np.float32),
            last_members=np.full(groups, -1),
            earlier_members=places(np.int64),
            last_entries=places(np.int64),
            earlier_entries=np.empty(len(hits.lows), np.int32),
            contested=places(np.int64),
            leaders=places(np.int64),
            distances=places(np.float64),
        )


class CentreScan:
    """Centres are float64, C-ordered, and usually `centres` in number.

    If the scan is to be `repeated`, it spends memory to save work."""

    def __init__(self, rows: Array, formula: Formula, centres: int, *, repeated: bool) -> None:
        self._rows, self._formula, dims = rows, formula, rows.shape[1]
        precision: Precision = "int8" if FEWEST_CODED_DIMS <= dims <= MOST_CODED_DIMS else "float32"
        tile = Tile(isa.in_use().narrowed(centres), formula, precision, "bounds", gathered=True)
        self._geometry = geometry = Geometry(np.empty((0, dims)), rows, tile)
        spare = max(rows.nbytes // 2 - _BYTES_BESIDE * (len(rows) + centres * dims) - _SMALL // 5, _SMALL) * repeated
        # Only the first screen keeps its rows, and only if that leaves room for a few floors.
        budgets = {precision: spare - 16 * len(rows)}
        self._screens = Screens(tile, lambda t: _Screen(rows, geometry, budgets.get(t.precision, 0), t), 0)
        first = self._screens.first
        self._most_groups = min(max((spare // len(rows) - first.keeps * first.row_bytes) // 2, 1), _MOST_GROUPS)
        self._zeros = zero_rows(rows) if formula.family == "cosine" else EVERY_ROW
        self._idle: dict[_Screen, list[Workspace]] = {}

    def assign(self, centres: Array) -> Ids:
        """Each row's label. The array is the scan's own, and changes with the next call."""
        first, (count, dims) = self._screens.first, self._rows.shape
        self._row_cost = 10 + len(centres) * pair_cost(first.tile, dims) + (not first.keeps) * packing_cost(dims)
        size = min(screen.BLOCK_BYTES // first.row_bytes, screen.MOST_BLOCK_ROWS, pool.STEP // self._row_cost, count)
        size = round_up(max(int(size), 1), 64)
        ceilings = np.full((-(-count // size), size), math.inf, np.float32)
        ceilings.flat[count:] = ceilings.flat[self._zeros] = -math.inf  # a zero row ties with every centre
        self._standings = Standings(np.zeros(count, np.int64), ceilings, np.zeros((len(ceilings), 1, size), np.uint16))
        self._order, self._group_size = np.arange(len(centres)), round_up(len(centres), first.tile.rows)
        self._idle.clear()
        return self._run(centres, np.zeros(len(centres), np.float32))

    def reassign(self, centres: Array, drifts: Array) -> Ids:
        """As `assign`, for the last call's centres once they have moved by these distances."""
        labels, _, kept = self._standings
        size = round_up(-(-len(centres) // self._most_groups), self._screens.first.tile.rows)
        if size < self._group_size:  # groups are formed now, since starts say little about where centres end up
            self._order = alike_together(centres, np.bincount(labels, minlength=len(centres)), size)
            self._group_size = size
            self._idle.clear()
            self._standings = self._standings._replace(floors=kept.repeat(-(-len(centres) // size), axis=1))
        return self._run(centres, self._radii(drifts))

    def distances(self) -> Array:
        """From each row to its centre."""
        return paired(self._centres, self._rows, self._formula, (self._standings.labels, EVERY_ROW))

    @np.errstate(over="ignore")
    def _radii(self, drifts: Array) -> Array:
        if self._formula.family == "cosine":  # its rounding is absolute, so a radius is off by the root of it
            radii = np.sqrt(drifts) + 3 * math.sqrt((self._rows.shape[1] + 8) * 2.0**-52)
        else:
            radii = drifts * (self._geometry.keys.data_scale * math.sqrt(0.5))
        return (radii * (1 + 2.0**-20) + 2.0**-60).astype(np.float32)

    def _run(self, centres: Array, radii: Array) -> Ids:
        self._centres, standings, scorer = centres, self._standings, scorer_for(centres, self._rows, self._formula)
        group_of = np.argsort(self._order) // self._group_size
        group_radii = np.maximum.reduceat(radii[self._order], range(0, len(centres), self._group_size))
        moved = self._screens.first.tile.rows, self._group_size, group_of, radii, group_radii, self._geometry.keys
        packed = {self._screens.first: self._screens.first.pack(centres, self._order)}
        blocks, groups, size = standings.floors.shape

        def step(part: range) -> list[range]:
            chosen = self._screens.choose()
            if chosen not in packed:
                packed[chosen] = chosen.pack(centres, self._order)
            idle = self._idle.setdefault(chosen, [])
            try:
                work = idle.pop()
            except IndexError:
                work = chosen.workspace(groups, size)
            for_tile, for_duels = packed[chosen]
            loop = partial(assign_blocks, standings, Centres(for_tile, for_duels, *moved), work, part.start, part.stop)
            (stop, pairs), scored = run_scoring(loop, scorer)
            idle.append(work)
            chosen.pairs += pairs
            chosen.scored += scored
            return [range(stop, part.stop)] if stop < part.stop else []

        length = pool.step_size(blocks, size * self._row_cost)
        pool.run(step, (range(start, min(start + length, blocks)) for start in range(0, blocks, length)))
        return standings.labels
