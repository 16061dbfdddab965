"""Exact distances, for given pairs of rows."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gougu.kernels import exact, pool, routines
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import call
from gougu.kernels.jit import helper, kernel, with_methods
from gougu.kernels.pool import step_size
from gougu.kernels.rows import AnyRows, Array, Element, Ids, NotFiniteError, Rows, rows_of
from gougu.kernels.sparse import Sparse, SparseRows

# Stands for 0, 1, 2, ... where a list of rows is expected.
EVERY_ROW: Ids = np.empty(0, np.int64)

SCORED, NOT_FINITE = 0, 1  # a scorer's tally


@helper
def row_at(ids: Ids, position: int) -> int:
    return ids[min(position, len(ids) - 1)] if len(ids) else position


def as_ids(positions: range | Ids) -> Ids:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


@with_methods
class Scorer(NamedTuple):
    routine: int
    queries: Rows | SparseRows
    data: Rows | SparseRows
    tally: Ids

    def distance(self, query: int, row: int, upcoming_row: int) -> float:
        distance: float = call(self.routine, (self.queries, query, self.data, row, upcoming_row))
        self.tally[SCORED] += 1
        if math.isnan(distance):
            self.tally[NOT_FINITE] = 1
        return distance


def scorer_for(queries: AnyRows, data: AnyRows, formula: Formula, as_similarity: bool = False) -> Scorer:
    """Both sides are dense, or both are sparse."""
    if isinstance(queries, Sparse) and isinstance(data, Sparse):
        routine = routines.address(exact.sparse_pair_distance, formula=formula, dtypes=(queries.dtype, data.dtype))
        return Scorer(routine, queries.rows, data.rows, EVERY_ROW)
    assert not isinstance(queries, Sparse)
    assert not isinstance(data, Sparse)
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


@kernel
def _score_pairs(queries: Ids, rows: Ids, out: Array, start: int, stop: int, scorer: Scorer) -> None:
    for pair in range(start, stop):
        out[pair] = scorer.distance(row_at(queries, pair), row_at(rows, pair), row_at(rows, pair + 2))


def paired(
    queries: AnyRows,
    data: AnyRows,
    formula: Formula,
    pairs: tuple[Ids, Ids] | None = None,
    count: int | None = None,
    *,
    strict: bool = True,
) -> Array:
    """The distance from each query to the row of the same number, or for each listed (query, row).

    Given the `count` of pairs, either list may be `EVERY_ROW`. Unless `strict`, a row that is not finite gives NaN.
    """
    scorer = scorer_for(queries, data, formula)
    out = np.empty(count if count is not None else len(pairs[0]) if pairs else len(data))

    def score(start: int, stop: int) -> None:
        with nullcontext() if strict else suppress(NotFiniteError):
            run_scoring(partial(_score_pairs, *(pairs or (EVERY_ROW, EVERY_ROW)), out, start, stop), scorer)

    # A step of the sparse routine takes one value, and longer than the dense one takes for eight.
    dims = 20 * (queries.size // max(len(queries), 1) + data.size // max(len(data), 1))
    cost = scoring_cost(formula, dims if isinstance(data, Sparse) else data.shape[1])
    pool.run_in_slices(score, len(out), step_size(len(out), cost))
    return out


def norms(data: AnyRows, rows: Ids = EVERY_ROW, p: float = 2.0, *, strict: bool = True) -> Array:
    """Of all rows, or of those listed."""
    if isinstance(data, Sparse):
        origin: AnyRows = Sparse(data.rows._replace(starts=np.zeros_like(data.rows.starts)), data.dims)
    else:
        origin = np.broadcast_to(np.zeros(data.shape[1]), data.shape)
    return paired(origin, data, Formula("minkowski", p), (rows, rows), len(rows) or len(data), strict=strict)


def zero_rows(data: Array) -> Ids:
    suspects = np.flatnonzero(data[:, 0] == 0)
    return suspects[norms(data, suspects, math.inf) == 0] if len(suspects) else suspects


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
