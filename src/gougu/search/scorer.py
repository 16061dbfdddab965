"""Exact distances, for given pairs of rows."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gougu.kernels import exact, pool, routines
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import call, helper, kernel, with_methods
from gougu.kernels.rows import Element, Rows, rows_of

Array: TypeAlias = NDArray[Any]
Ids: TypeAlias = NDArray[np.int64]

# Stands for 0, 1, 2, ... where a list of rows is expected.
EVERY_ROW: Ids = np.empty(0, np.int64)

# Work is cut into pieces of about this many nanoseconds: long beside the interpreter's share of each, and
# short enough to share out evenly and to heed Ctrl-C.
STEP = 4e6
SHORTEST_STEP = 2e5

SCORED, NOT_FINITE = 0, 1  # a scorer's tally


class NotFiniteError(Exception):
    """Some row holds NaN or infinity. Kernels notice that for free; finding the first is left to the caller."""


@helper
def row_at(ids: Ids, position: int) -> int:
    return ids[min(position, len(ids) - 1)] if len(ids) else position


@with_methods
class Scorer(NamedTuple):
    routine: int
    queries: Rows
    data: Rows
    tally: Ids

    def distance(self, query: int, row: int, upcoming_row: int) -> float:
        distance: float = call(self.routine, (self.queries, query, self.data, row, upcoming_row))
        self.tally[SCORED] += 1
        if math.isnan(distance):
            self.tally[NOT_FINITE] = 1
        return distance


def scorer_for(queries: Array, data: Array, formula: Formula, as_similarity: bool = False) -> Scorer:
    elements = Element.of(queries), Element.of(data)
    routine = routines.address(exact.pair_distance, formula=formula, elements=elements, as_similarity=as_similarity)
    return Scorer(routine, rows_of(queries), rows_of(data), EVERY_ROW)


def run_scoring(step: Callable[[Scorer], Any], scorer: Scorer) -> tuple[Any, int]:
    """Run `step` with a tally of its own. Returns its result, and how many pairs it scored."""
    tally = np.zeros(16, np.int64)  # padded, so that two threads' tallies never share a cache line
    result = step(scorer._replace(tally=tally))
    if tally[NOT_FINITE]:
        raise NotFiniteError
    return result, int(tally[SCORED])


def scoring_cost(formula: Formula, dims: int) -> float:
    """Roughly the nanoseconds that one exact distance takes."""
    if formula.is_product or formula.p in (1, math.inf):
        return 12 + 0.17 * dims
    return 40 + (0.2 if formula.has_plain_power else 15) * dims


def step_size(count: int, cost: float) -> int:
    """How many of `count` items, at `cost` nanoseconds each, make a piece of work."""
    even_share = count * cost / (4 * pool.thread_count())
    return math.ceil(min(max(even_share, SHORTEST_STEP), STEP) / cost)


@kernel
def _score_pairs(queries: Ids, rows: Ids, out: Array, start: int, stop: int, scorer: Scorer) -> None:
    for pair in range(start, stop):
        out[pair] = scorer.distance(row_at(queries, pair), row_at(rows, pair), row_at(rows, pair + 2))


def paired(queries: Array, data: Array, formula: Formula, pairs: tuple[Ids, Ids] | None = None) -> Array:
    """The distance from each query to the row of the same number, or for each listed (query, row)."""
    scorer = scorer_for(queries, data, formula)
    out = np.empty(len(pairs[0]) if pairs else len(data))

    def score(start: int, stop: int) -> None:
        run_scoring(partial(_score_pairs, *(pairs or (EVERY_ROW, EVERY_ROW)), out, start, stop), scorer)

    pool.run_in_slices(score, len(out), step_size(len(out), scoring_cost(formula, data.shape[1])))
    return out


@kernel
def _score_vectors(routine: int, u: Array, v: Array) -> float:
    if len(u) != len(v) or len(u) == 0:
        return math.nan
    return call(routine, ((u, len(u), 0, u.strides[0]), 0, (v, len(v), 0, v.strides[0]), 0, 0))


@cache
def vector_scorer(formula: Formula, dtype: np.dtype[Any]) -> Callable[[Array, Array], float]:
    """The quickest way to one distance, for two contiguous vectors of `dtype`. NaN if they are unfit."""
    model = np.empty((1, 1), dtype)
    return partial(_score_vectors, scorer_for(model, model, formula).routine)
