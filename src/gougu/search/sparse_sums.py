"""What the sparse scan adds up over the columns that two rows share, and what that says of their distance.

Each kind of sums is a NamedTuple with the members of `Sums`. The recommender has two more.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gougu.kernels import exact, routines
from gougu.kernels.formulas import LARGEST_SAFE, SMALLEST_SAFE, Formula
from gougu.kernels.intrinsics import call, multiply_add, prefetch
from gougu.kernels.jit import helper, with_methods
from gougu.kernels.rows import OCTET, Array, Ids
from gougu.kernels.sieve import Line
from gougu.kernels.sparse import Sparse
from gougu.search.bound import KeyMap
from gougu.search.scorer import EVERY_ROW, SCORED, Scorer, paired, scorer_for

# A row's term is rounded to float32, and a bound allows for that.
_TERM_ROUNDING = 2.0**-23


class Sums(Protocol):
    @property
    def exact(self) -> Scorer: ...

    def hold(self, query: int, held: bool) -> None:
        """Called before a query's first `add`, and after its last distance."""

    def add(self, row: int, total: float, query_value: float, row_value: float) -> float: ...

    def line(self, query: int) -> Line:
        """A lower bound on the keys of this query's pairs."""

    def sharpen(self, query: int, rows: Array, totals: Array, lows: Array) -> None:
        """Replace the line's bounds with better ones, for the listed rows or else for all."""

    def stranger_floor(self, query: int, row: int) -> float:
        """No stranger's key is below this, from this row on in their order."""

    def distance_from(self, query: int, row: int, total: float, upcoming_row: int) -> float: ...


@with_methods
class Products(NamedTuple):
    """Cosine and dot. A row's term is its norm under dot, and the inverse under cosine."""

    exact: Scorer
    spread: Array  # the query as a dense row, after eight numbers of scratch
    query_terms: Array
    is_cosine: bool
    query_squares: Array
    row_squares: Array
    margin: float  # for all rounding. At 0, the line is an estimate
    is_exact: Array  # for each query, whether its totals are the exact routine's
    spread_product: int
    finish: int

    def sharpen(self, query: int, rows: Array, totals: Array, lows: Array) -> None:
        pass

    def hold(self, query: int, held: bool) -> None:
        starts, columns, values = self.exact.queries[:3]
        for at in range(starts[query], starts[query + 1] * (not self.is_exact[query])):
            self.spread[OCTET + columns[at]] = values[at] if held else 0

    def add(self, row: int, total: float, query_value: float, row_value: float) -> float:
        return multiply_add(query_value, row_value, total)

    def line(self, query: int) -> Line:
        if self.is_cosine:
            return Line(1 - self.margin, 0.0, 0.0, -self.query_terms[query])
        return Line(-self.margin * 2.0**-70, -1.0, -self.margin * self.query_terms[query], 0.0)

    def stranger_floor(self, query: int, row: int) -> float:
        return 1.0 if self.is_cosine else 0.0

    def distance_from(self, query: int, row: int, total: float, upcoming_row: int) -> float:
        if self.is_cosine and self.query_terms[query] == 0:  # an empty query
            return _or_exact(1.0, self.exact, query, row)
        if not self.is_exact[query]:
            total = call(self.spread_product, (self.spread[OCTET:], self.exact.data, row, upcoming_row, self.spread))
        prefetch(self.row_squares, upcoming_row)
        distance = call(self.finish, (total, self.query_squares[query], self.row_squares[row]))
        return _or_exact(distance, self.exact, query, row)


@with_methods
class Gaps(NamedTuple):
    """Minkowski: the sum for two strangers, corrected for each shared column. A row's term is its sum of |value|^p."""

    exact: Scorer
    spread: Array
    query_terms: Array
    row_terms: Array
    p: float
    half: float  # what a key is of the sum
    rounding: float
    trusted_share: float  # a sum is used as it is if it keeps more than this share of the strangers'
    finish: int

    def sharpen(self, query: int, rows: Array, totals: Array, lows: Array) -> None:
        pass

    def hold(self, query: int, held: bool) -> None:
        pass

    def add(self, row: int, total: float, query_value: float, row_value: float) -> float:
        if self.p == 2:
            return total - 2 * query_value * row_value
        gap, one, other = abs(query_value - row_value), abs(query_value), abs(row_value)
        if self.p == 1:
            return total + (gap - (one + other))
        return total + (gap**self.p - (one**self.p + other**self.p))

    def line(self, query: int) -> Line:
        # The error is within rounding * (apart + |total|), and |total| <= total + 2 apart.
        apart = self.half - 3 * self.rounding
        return Line(apart * self.query_terms[query] - 2.0**-100, self.half - self.rounding, apart - _TERM_ROUNDING, 0.0)

    def stranger_floor(self, query: int, row: int) -> float:
        return (self.half - self.rounding) * (self.query_terms[query] + self.row_terms[row])

    def distance_from(self, query: int, row: int, total: float, upcoming_row: int) -> float:
        apart = self.query_terms[query] + self.row_terms[row]
        trusted = apart + total > self.trusted_share * apart
        return _or_exact(call(self.finish, (apart + total, 0.0, 0.0)) if trusted else math.nan, self.exact, query, row)


@with_methods
class Peaks(NamedTuple):
    """Chebyshev. A row's term is its peak, and no distance is under the difference of two peaks."""

    exact: Scorer
    spread: Array
    query_terms: Array

    def sharpen(self, query: int, rows: Array, totals: Array, lows: Array) -> None:
        pass

    def hold(self, query: int, held: bool) -> None:
        pass

    def add(self, row: int, total: float, query_value: float, row_value: float) -> float:
        return 0.0

    def line(self, query: int) -> Line:
        return Line(-self.query_terms[query] * (1 + _TERM_ROUNDING) - 2.0**-100, 0.0, 1 - _TERM_ROUNDING, 0.0)

    def stranger_floor(self, query: int, row: int) -> float:
        return self.query_terms[query]

    def distance_from(self, query: int, row: int, total: float, upcoming_row: int) -> float:
        return self.exact.distance(query, row, row)


@helper
def _or_exact(distance: float, scorer: Scorer, query: int, row: int) -> float:
    if math.isnan(distance):
        return scorer.distance(query, row, row)
    scorer.tally[SCORED] += 1
    return distance


def _never_rounds(side: Sparse, powers: Array) -> bool:
    """Whether the values are so coarse, as counts and ratings are, that their sums are exact in any order."""
    parts = side.rows.values[:64], side.rows.values
    return powers.max() < 2.0**32 and all(np.array_equal(np.rint(part * 256), part * 256) for part in parts)


def _longest(side: Sparse) -> int:
    return int(np.diff(side.rows.starts).max())


def _weights(squares: Array, side: Sparse, is_cosine: bool) -> Array:
    if not is_cosine:
        return np.sqrt(squares + 2.0**-1000)
    weights = np.where((squares > SMALLEST_SAFE) & (squares < LARGEST_SAFE), 1 / np.sqrt(squares), np.nan)
    return np.where(np.diff(side.rows.starts) > 0, weights, 0)


class Plan(NamedTuple):
    sums: Products | Gaps | Peaks  # with `exact` and `spread` still to be filled in for each thread
    row_terms: Array
    keys: KeyMap
    strangers: Ids  # the order in which their floor rises
    in_order: Array
    strangers_are_ranked: bool = False  # their order is exactly that of their distances
    trusted_above: float = math.inf  # a line's value above this will do as an entry of the matrix


@np.errstate(all="ignore")
def plan(queries: Sparse, data: Sparse, formula: Formula, affords_order: Array, matrix: Array | None) -> Plan:
    """`affords_order` marks the queries for which it would pay to sum in the exact routine's order."""
    sides = [data] if queries is data else [queries, data]
    common = scorer_for(queries, data, formula), np.empty(0)
    finish = routines.address(exact.distance_from_sums, formula=formula)
    rounding, never = (_longest(queries) + _longest(data) + 16) * 2.0**-50, np.zeros_like(affords_order)

    if formula.family != "minkowski":
        is_cosine = formula.family == "cosine"
        squares = [0 - paired(side, side, Formula("dot")) for side in sides]
        weights = [_weights(each, side, is_cosine) for each, side in zip(squares, sides, strict=True)]
        margin, trusted_above = rounding + is_cosine * _TERM_ROUNDING, math.inf
        if matrix is not None and matrix.dtype == np.float32 and max(each.max() for each in squares) < 2.0**120:
            # Under cosine, copies are owed exactly 0.
            margin, trusted_above, affords_order = 0.0, 1e-4 if is_cosine else -math.inf, never
        is_exact, in_order = (~never, never) if all(map(_never_rounds, sides, squares)) else (affords_order,) * 2
        product = routines.address(exact.spread_product, dtype=data.dtype)
        sums = Products(*common, weights[0], is_cosine, squares[0], squares[-1], margin, is_exact, product, finish)
        return Plan(sums, weights[-1], KeyMap(), EVERY_ROW, in_order, trusted_above=trusted_above)

    sizes = [np.abs(side.rows.values, dtype=np.float64) for side in sides]
    if formula.p == math.inf:
        peaks = [side.reduce_rows(np.maximum, size) for side, size in zip(sides, sizes, strict=True)]
        return Plan(Peaks(*common, peaks[0]), peaks[-1], KeyMap(), EVERY_ROW, never)

    powers = [side.reduce_rows(np.add, size**formula.p) for side, size in zip(sides, sizes, strict=True)]
    never_rounds = formula.p in (1, 2) and all(map(_never_rounds, sides, powers))
    # A search must match the exact routine to the bit. A matrix takes any sum that has not cancelled.
    trusted_share = -1.0 if never_rounds else math.inf if matrix is None else 0.1
    half = 1.0 if formula.p == 1 else 0.5
    gaps = Gaps(*common, powers[0], powers[-1], formula.p, half, rounding * formula.p, trusted_share, finish)
    return Plan(gaps, powers[-1], KeyMap(power=formula.p), np.argsort(powers[-1], kind="stable"), never, never_rounds)
