"""Tiles for k-means and for stored lists: one panel of rows against a list of gathered queries."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gougu.kernels.layout import Packed, Tile
from gougu.kernels.routines import Float32s, Int, Int64s
from gougu.kernels.tiles import Operands, column_sums, lower_bound, upper_bound
from gougu.kernels.vector import Index, Value, Variable, as_value, loop, smaller, when, where, zeros

SLOT, FIRST, MARKS = range(3)  # the columns of `Hits.heads`


class Hits(NamedTuple):
    """Each is a query and a panel in which some rows, the marked ones, are within its cut-off."""

    heads: Int64s  # [hit][3]
    lows: Float32s  # [hit][row of the panel]


class Contest(NamedTuple):
    """A block of queries, each in a slot."""

    positions: Int64s  # where each slot's query is packed
    cutoffs: Float32s
    listed: Int64s  # the slots that are to meet the panel
    hits: Hits


def _bounds(
    tile: Tile, rows: Packed, first: Value | None, queries: Packed, count: Value, position: Callable[[Value], Value]
) -> Iterator[tuple[Value, Value, Callable[[], Value]]]:
    """Emit a loop over `count` gathered queries. Yields each one's place, lower bounds, and how to get the upper.

    The last tile repeats the last query, at places from `count` on. Given the `first` of many rows, which are in
    the cache, it fetches the next queries meanwhile. Otherwise it fetches the panel after this one,
    except for a lone query, which reads so fast that the CPU does better by itself.
    """
    for start in loop(0, count, tile.queries):
        positions = [position(smaller(start + query, count - 1)) for query in range(2 * tile.queries)]
        if first is None:
            ahead = [smaller(start + row, tile.rows - 1) for row in range(tile.queries * (tile.queries > 1))]
            upcoming = [rows.panels.cast(tile.word) + (tile.rows + row) * rows.layout.words for row in ahead]
        else:
            upcoming = [queries.panels.cast(tile.word) + at * queries.layout.words for at in positions[tile.queries :]]
        operands = Operands(
            tile, rows, as_value(0) if first is None else first, queries, positions[: tile.queries], upcoming
        )
        for query, total in enumerate(column_sums(tile, operands)):
            low = lower_bound(tile, operands, query, total)
            yield start + query, low, partial(upper_bound, operands, query, low)


def _add_hit(hits: Hits, found: Variable, slot: Value, first: Index, low: Value, cutoff: Value) -> None:
    head = hits.heads + found.value * 3
    head[SLOT], head[FIRST], head[MARKS] = slot, as_value(first), (~(low > cutoff)).bits().astype(np.int64)
    hits.lows[found.value * low.lanes] = low
    found.value += 1


def sweep(
    rows: Packed, first: Int, queries: Packed, contest: Contest, count: Int, losers: Float32s, hits: Int, *, tile: Tile
) -> Value:
    """Lower each listed slot's cut-off to its least upper bound, and add its hit. Returns how many hits there are.

    A slot's place in `losers` falls to the least lower bound among the rows that are ruled out.
    """
    found = Variable(hits)
    for at, low, high in _bounds(tile, rows, first, queries, count, lambda at: contest.positions[contest.listed[at]]):
        slot, out = contest.listed[smaller(at, count - 1)], Variable(low)
        with when(((~(low > contest.cutoffs[slot])).bits() > 0) & (at < count), rarely=True):
            cutoff = smaller(smaller(high(), math.inf).fold_halves(smaller), contest.cutoffs[slot])
            contest.cutoffs[slot], out.value = cutoff, where(low > cutoff, low, math.inf)
            _add_hit(contest.hits, found, slot, first, low, cutoff)
        losers[slot] = smaller(where(at < count, out.value.fold_halves(smaller), math.inf), losers[slot])
    return found.value.astype(np.float64)


def sift(
    panel: Packed,
    queries: Packed,
    listed: Int64s,
    count: Int,
    cutoffs: Float32s,
    hits: Hits,
    highs: Float32s,
    *,
    tile: Tile,
) -> Value:
    """As `sweep`, for the k nearest: cut-offs are left to the collector, which gets the upper bounds too."""
    found = zeros(np.int64, 0)
    for at, low, high in _bounds(tile, panel, None, queries, count, lambda at: listed[at]):
        query = listed[smaller(at, count - 1)]
        with when(((~(low > cutoffs[query])).bits() > 0) & (at < count), rarely=True):
            highs[found.value * tile.rows] = high()
            _add_hit(hits, found, query, 0, low, cutoffs[query])
    return found.value.astype(np.float64)


def tabulate(panel: Packed, queries: Packed, first: Int, count: Int, out: Float32s, stride: Int, *, tile: Tile) -> None:
    """Write the lower bounds of `count` queries from `first` on, a line each. `out` has a tile's lines to spare."""
    for at, low, _ in _bounds(tile, panel, None, queries, count, lambda at: first + at):
        out[at * stride] = low
