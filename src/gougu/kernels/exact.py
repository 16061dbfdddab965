"""The float64 routine that decides every rank, tie and threshold, and its sibling that makes unit rows.

The order of summation is fixed. Column j goes to partial sum j % 8, and the eight are then added from first
to last. No instruction set, thread count or memory order changes a bit of the result, and since adding zero
changes nothing, neither does storing the rows as sparse.
"""

import math
import operator
from collections.abc import Callable, Iterator

import numpy as np

from gougu.kernels.formulas import Formula, in_safe_range
from gougu.kernels.routines import Address, Float64s, Int, Real
from gougu.kernels.rows import OCTET, Element, Octet, Reader, Rows, octets, prefetch, reader, write
from gougu.kernels.sparse import SparseRows, merge
from gougu.kernels.vector import (
    Pointer,
    Value,
    Variable,
    constant,
    larger,
    loop,
    multiply_add,
    overloaded,
    sqrt,
    when,
    where,
    zeros,
)

# Emits a loop over the columns, and yields an octet of each of some rows.
Walk = Callable[[], Iterator[list[Value]]]


def _walk(readers: list[Reader], dims: Value) -> Walk:
    return lambda: ([read(octet) for read in readers] for octet in octets(dims))


def _divided(walk: Walk, divisors: list[Value]) -> Walk:
    return lambda: ([side / divisor for side, divisor in zip(sides, divisors, strict=True)] for sides in walk())


def _peaks(walk: Walk, count: int) -> list[Value]:
    """The largest magnitude in each row, or NaN if it holds one."""
    peaks = [zeros(np.float64, OCTET) for _ in range(count)]
    for sides in walk():
        for peak, side in zip(peaks, sides, strict=True):
            peak.value = overloaded("maximum", peak.value, abs(side))
    return [peak.value.fold(lambda a, b: overloaded("maximum", a, b)) for peak in peaks]


def _are_finite(peaks: list[Value]) -> Value:
    return (peaks[0] < math.inf) & (peaks[1] < math.inf)


def _power_of_two_below(peak: Value) -> Value:
    """Dividing by a power of two rounds nothing, so rescaled rows tie exactly where ordinary ones would."""
    return larger((peak.view(np.int64) & (0x7FF << 52)).view(np.float64), 2.0**-1022)


def _sums(formula: Formula, walk: Walk) -> list[Value]:
    total = zeros(np.float64, OCTET)
    squares = [zeros(np.float64, OCTET) for _ in range(2)] if formula.family == "cosine" else []
    for sides in walk():
        total.value = formula.add_column(total.value, *sides)
        for square, side in zip(squares, sides, strict=False):
            square.value = multiply_add(side, side, square.value)
    return [each.value.fold(formula.merge) for each in (total, *squares)]


def _rescaled_minkowski(formula: Formula, walk: Walk) -> Value:
    def gaps() -> Iterator[list[Value]]:
        return ([left - right] for left, right in walk())

    [widest] = _peaks(gaps, 1)
    distance = Variable(widest)  # right for copies, and for a gap that is itself too large
    with when((widest > 0) & (widest < math.inf)):
        # Under a high power, even a factor below 2 would overflow.
        unit = _power_of_two_below(widest) if formula.has_plain_power else widest
        total = zeros(np.float64, OCTET)
        for [gap] in _divided(gaps, [unit])():
            total.value = formula.add_gap(total.value, gap)
        distance.value = formula.root(total.value.fold(formula.merge)) * unit
    with when(widest.equals(math.inf)):
        distance.value = where(_are_finite(_peaks(walk, 2)), widest, math.nan)
    return distance.value


def _rescaled_product(formula: Formula, walk: Walk) -> Value:
    peaks = _peaks(walk, 2)
    distance = Variable(constant(1.0 if formula.family == "cosine" else 0.0, np.float64))  # right for a zero row
    with when((peaks[0] > 0) & (peaks[1] > 0)):
        units = [_power_of_two_below(peak) for peak in peaks]
        scaled = formula.distance(*_sums(formula, _divided(walk, units)))
        distance.value = scaled * units[0] * units[1] if formula.family == "dot" else scaled
    return where(_are_finite(peaks), distance.value, math.nan)


def _distance(formula: Formula, walk: Walk) -> Value:
    sums = _sums(formula, walk)
    distance = Variable(formula.distance(*sums))
    with when(~formula.is_safe(*sums), rarely=True):  # the rows are huge, tiny, zero, equal or not finite
        rescaled = _rescaled_minkowski if formula.family == "minkowski" else _rescaled_product
        distance.value = rescaled(formula, walk)
    return distance.value


def _prefetching_reader(data: Rows, element: Element, row: Value, upcoming_row: Value) -> Reader:
    read = reader(data, element, row, np.float64)

    def read_and_prefetch(octet: Octet) -> Value:
        prefetch(data, element, upcoming_row, octet.first)
        return read(octet)

    return read_and_prefetch


def pair_distance(
    queries: Rows,
    query: Int,
    data: Rows,
    row: Int,
    upcoming_row: Int,
    *,
    formula: Formula,
    elements: tuple[Element, Element],
    as_similarity: bool,
) -> Value:
    """The distance between a query and a row. NaN if and only if either holds NaN or infinity.

    `upcoming_row` is brought into the cache meanwhile, and need not exist.
    """
    left = reader(queries, elements[0], query, np.float64)
    distance = _distance(formula, _walk([left, _prefetching_reader(data, elements[1], row, upcoming_row)], data.dims))
    return formula.similarity(distance) if as_similarity else distance


def sparse_pair_distance(
    queries: SparseRows,
    query: Int,
    data: SparseRows,
    row: Int,
    _: Int,
    *,
    formula: Formula,
    dtypes: tuple[np.dtype[np.floating], ...],
) -> Value:
    """As `pair_distance`."""

    def walk() -> Iterator[list[Value]]:
        for column, values in merge([(queries, query), (data, row)], dtypes):
            own_lane = constant(list(range(OCTET)), np.int64, OCTET).equals(column % OCTET)
            yield [where(own_lane, value, 0) for value in values]

    return _distance(formula, walk)


def spread_product(
    spread: Float64s, data: SparseRows, row: Int, upcoming_row: Int, lanes: Float64s, *, dtype: np.dtype[np.floating]
) -> Value:
    """The exact routine's sum of products, for a query that is spread out over all columns. `lanes` is scratch."""
    (data.columns + data.starts[upcoming_row]).prefetch()
    (data.values.cast(dtype) + data.starts[upcoming_row]).prefetch()
    lanes[0] = constant(0.0, np.float64, OCTET)
    for at in loop(data.starts[row], data.starts[row + 1]):
        column = data.columns[at].astype(np.int64)
        with when(spread.cast(np.uint64)[column] > 0, rarely=True):  # most columns are not the query's, and add nothing
            value = data.values.cast(dtype)[at].astype(np.float64)
            lanes[column % OCTET] = multiply_add(spread[column], value, lanes[column % OCTET])
    return sum((lanes[lane] for lane in range(1, OCTET)), lanes[0])


def distance_from_sums(total: Real, query_squares: Real, row_squares: Real, *, formula: Formula) -> Value:
    """The exact routine's last step. NaN where it would have rescaled the rows."""
    sums = total, query_squares, row_squares
    return where(formula.is_safe(*sums), formula.distance(*sums), math.nan)


def _sum_of_squares(walk: Walk) -> Value:
    total = zeros(np.float64, OCTET)
    for [values] in walk():
        total.value = multiply_add(values, values, total.value)
    return total.value.fold(operator.add)


def _write_unit(read: Reader, divisor: Value | None, norm: Value, target: Pointer, dims: Value) -> None:
    for octet in octets(dims):
        values = read(octet) if divisor is None else read(octet) / divisor
        # Division gives float64 its last digit, as in 3 / 5. float32 gets it from the faster product.
        write(target, octet, values / norm if target.dtype == np.float64 else values * (1 / norm))


def unit_rows(
    data: Rows, start: Int, stop: Int, out: Address, *, element: Element, dtype: np.dtype[np.floating]
) -> Value:
    """Write rows `start` to `stop` of the C-ordered `out`, at unit length. NaN if any row is not finite."""
    verdict = zeros(np.float64, 0)
    for row in loop(start, stop):
        read, target = reader(data, element, row, np.float64), out.cast(dtype) + row * data.dims
        walk = _walk([_prefetching_reader(data, element, row, row + 2)], data.dims)
        squares = _sum_of_squares(walk)
        with when(in_safe_range(squares)):
            _write_unit(read, None, sqrt(squares), target, data.dims)
        with when(~in_safe_range(squares), rarely=True):
            [peak] = _peaks(walk, 1)
            verdict.value = where(peak < math.inf, verdict.value, math.nan)
            unit = _power_of_two_below(peak)
            norm = where(peak.equals(0), 1, sqrt(_sum_of_squares(_divided(walk, [unit]))))
            _write_unit(read, unit, norm, target, data.dims)
    return verdict.value
