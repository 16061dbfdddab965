"""The tile for finding each query's one nearest row: a panel of rows against a list of gathered queries."""

import math
from typing import NamedTuple

import numpy as np

from gougu.kernels.layout import Packed, Tile
from gougu.kernels.routines import Float32s, Int, Int64s
from gougu.kernels.tiles import Operands, column_sums, lower_bound, upper_bound
from gougu.kernels.vector import Value, Variable, loop, smaller, when, where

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


def sweep(
    rows: Packed, first: Int, queries: Packed, contest: Contest, count: Int, losers: Float32s, hits: Int, *, tile: Tile
) -> Value:
    """Lower each listed slot's cut-off to its least upper bound, and add its hit. Returns how many hits there are.

    A slot's place in `losers` falls to the least lower bound among the rows that are ruled out.
    """
    found = Variable(hits)
    for start in loop(0, count, tile.queries):
        slots = [contest.listed[smaller(start + query, count - 1)] for query in range(tile.queries)]
        upcoming = [
            contest.positions[contest.listed[smaller(start + tile.queries + query, count - 1)]]
            for query in range(tile.queries)
        ]
        operands = Operands(tile, rows, first, queries, [contest.positions[slot] for slot in slots], upcoming)
        for query, (slot, total) in enumerate(zip(slots, column_sums(tile, operands), strict=True)):
            low = lower_bound(tile, operands, query, total)
            out = Variable(low)
            with when(((~(low > contest.cutoffs[slot])).bits() > 0) & (start + query < count), rarely=True):
                high = smaller(upper_bound(operands, query, low), math.inf)
                cutoff = contest.cutoffs[slot] = smaller(high.fold_halves(smaller), contest.cutoffs[slot])
                head = contest.hits.heads + found.value * 3
                head[SLOT], head[FIRST], head[MARKS] = slot, first, (~(low > cutoff)).bits().astype(np.int64)
                contest.hits.lows[found.value * tile.rows] = low
                out.value = where(low > cutoff, low, math.inf)
                found.value += 1
            least = where(start + query < count, out.value.fold_halves(smaller), math.inf)
            losers[slot] = smaller(least, losers[slot])
    return found.value.astype(np.float64)
