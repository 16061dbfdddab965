"""What the sparse scan adds up over the columns that two rows share, and what that says of their distance.

Each kind of sums is a NamedTuple that holds one query's sums at a time, and serves the collectors as their scorer.
A new kind needs only the methods of `Sums`. One that knows nothing of the columns which are not shared, such as a
correlation over co-rated items, returns infinity from `stranger_floor`.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gougu.kernels import exact, routines
from gougu.kernels.formulas import LARGEST_SAFE, SMALLEST_SAFE, Formula
from gougu.kernels.jit import call, helper, with_methods
from gougu.kernels.rows import OCTET, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.search.bound import KeyMap
from gougu.search.scorer import EVERY_ROW, SCORED, Scorer, Scores, paired, scorer_for


class Sums(Scores, Protocol):
    def hold(self, query: int, held: bool) -> None:
        """Called before a query's first `add`, and after its last `distance`."""

    def add(self, row: int, query_value: float, row_value: float) -> None: ...

    def clear(self, row: int) -> None: ...

    def estimate(self, query: int, row: int) -> tuple[float, float]:
        """An estimate of the pair's key, and a margin that holds the true one."""

    def stranger_floor(self, query: int, row: int) -> float:
        """Strangers share no column with the query. No key is below this, from this row on in their order."""


@with_methods
class Products(NamedTuple):
    """Cosine and dot."""

    exact: Scorer
    sums: Array
    spread: Array  # the query as a dense row, after eight numbers of scratch
    is_cosine: bool
    query_squares: Array
    row_squares: Array
    query_weights: Array  # the norm under dot, and its inverse under cosine
    row_weights: Array
    rounding: float
    trusted_below: float  # a sum is used as it is if its squared cosine is under this
    spread_product: int
    finish: int

    def hold(self, query: int, held: bool) -> None:
        starts, columns, values = self.exact.queries[:3]
        for at in range(starts[query], starts[query + 1]):
            self.spread[OCTET + columns[at]] = values[at] if held else 0

    def add(self, row: int, query_value: float, row_value: float) -> None:
        self.sums[row] += query_value * row_value

    def clear(self, row: int) -> None:
        self.sums[row] = 0

    def estimate(self, query: int, row: int) -> tuple[float, float]:
        weight = self.query_weights[query] * self.row_weights[row]
        if self.is_cosine:
            return 1 - self.sums[row] * weight, self.rounding
        return -self.sums[row], self.rounding * weight

    def stranger_floor(self, query: int, row: int) -> float:
        return 1.0 if self.is_cosine else 0.0

    def distance(self, query: int, row: int, upcoming_row: int) -> float:
        total, query_squares, row_squares = self.sums[row], self.query_squares[query], self.row_squares[row]
        if not total * total < self.trusted_below * query_squares * row_squares:
            total = call(self.spread_product, (self.spread[OCTET:], self.exact.data, row, self.spread))
        return _or_exact(call(self.finish, (total, query_squares, row_squares)), self.exact, query, row)


@with_methods
class Gaps(NamedTuple):
    """Minkowski: the sum for two strangers, corrected for each column that the rows do share."""

    exact: Scorer
    sums: Array
    spread: Array
    p: float
    query_powers: Array  # each row's sum of |value|^p
    row_powers: Array
    rounding: float
    trusted_above: float  # a sum is used as it is if it keeps more than this share of the strangers'
    finish: int

    def hold(self, query: int, held: bool) -> None:
        pass

    def add(self, row: int, query_value: float, row_value: float) -> None:
        if self.p == 2:
            self.sums[row] -= 2 * query_value * row_value
        else:
            p = self.p
            self.sums[row] += _power(query_value - row_value, p) - _power(query_value, p) - _power(row_value, p)

    def clear(self, row: int) -> None:
        self.sums[row] = 0

    def estimate(self, query: int, row: int) -> tuple[float, float]:
        apart, half = self.query_powers[query] + self.row_powers[row], 1 if self.p == 1 else 0.5
        return half * (apart + self.sums[row]), self.rounding * (apart + abs(self.sums[row]))

    def stranger_floor(self, query: int, row: int) -> float:
        estimate, margin = self.estimate(query, row)
        return estimate - margin

    def distance(self, query: int, row: int, upcoming_row: int) -> float:
        apart = self.query_powers[query] + self.row_powers[row]
        total = apart + self.sums[row]
        distance = call(self.finish, (total, 0.0, 0.0)) if total > self.trusted_above * apart else math.nan
        return _or_exact(distance, self.exact, query, row)


@with_methods
class Peaks(NamedTuple):
    """Chebyshev. A peak may or may not lie in a shared column, so the bounds are loose."""

    exact: Scorer
    sums: Array  # the widest gap in a shared column
    spread: Array
    query_peaks: Array
    row_peaks: Array

    def hold(self, query: int, held: bool) -> None:
        pass

    def add(self, row: int, query_value: float, row_value: float) -> None:
        self.sums[row] = max(self.sums[row], abs(query_value - row_value))

    def clear(self, row: int) -> None:
        self.sums[row] = 0

    def estimate(self, query: int, row: int) -> tuple[float, float]:
        one, other = self.query_peaks[query], self.row_peaks[row]
        low, high = max(self.sums[row], abs(one - other)), max(self.sums[row], one, other)
        return (low + high) / 2, (high - low) / 2 + high * 2.0**-50

    def stranger_floor(self, query: int, row: int) -> float:
        return self.query_peaks[query]

    def distance(self, query: int, row: int, upcoming_row: int) -> float:
        return self.exact.distance(query, row, row)


@helper
def _power(value: float, p: float) -> float:
    return abs(value) if p == 1 else abs(value) ** p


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
    sums: Products | Gaps | Peaks  # with `exact`, `sums` and `spread` still to be filled in for each thread
    keys: KeyMap
    strangers: Ids  # the order in which their floor rises


@np.errstate(all="ignore")
def plan(queries: Sparse, data: Sparse, formula: Formula, for_matrix: bool) -> Plan:
    """A search must match the exact routine to the bit. A matrix takes any sum that has not cancelled."""
    sides = [data] if queries is data else [queries, data]
    common = scorer_for(queries, data, formula), np.empty(0), np.empty(0)
    finish = routines.address(exact.distance_from_sums, formula=formula)
    rounding = (_longest(queries) + _longest(data) + 16) * 2.0**-50

    if formula.family != "minkowski":
        is_cosine = formula.family == "cosine"
        squares = [0 - paired(side, side, Formula("dot")) for side in sides]
        weights = [_weights(each, side, is_cosine) for each, side in zip(squares, sides, strict=True)]
        trusted_below = math.inf if all(map(_never_rounds, sides, squares)) else 0.999 if for_matrix else 0.0
        spread_product = routines.address(exact.spread_product, dtype=data.dtype)
        terms = squares[0], squares[-1], weights[0], weights[-1]
        products = Products(*common, is_cosine, *terms, rounding, trusted_below, spread_product, finish)
        return Plan(products, KeyMap(), EVERY_ROW)

    sizes = [np.abs(side.rows.values, dtype=np.float64) for side in sides]
    if formula.p == math.inf:
        peaks = [side.reduce_rows(np.maximum, size) for side, size in zip(sides, sizes, strict=True)]
        return Plan(Peaks(*common, peaks[0], peaks[-1]), KeyMap(), EVERY_ROW)

    powers = [side.reduce_rows(np.add, size**formula.p) for side, size in zip(sides, sizes, strict=True)]
    never_rounds = formula.p in (1, 2) and all(map(_never_rounds, sides, powers))
    trusted_above = -1.0 if never_rounds else 0.1 if for_matrix else math.inf
    gaps = Gaps(*common, formula.p, powers[0], powers[-1], rounding * formula.p, trusted_above, finish)
    return Plan(gaps, KeyMap(power=formula.p), np.argsort(powers[-1], kind="stable"))
