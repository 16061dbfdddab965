"""The float64 routine that decides every rank, tie and threshold, and its sibling that makes unit rows.

The order of summation is fixed. Column j goes to partial sum j % 8, and the eight are then added from first
to last. No instruction set, thread count or memory order changes a bit of the result.
"""

import math
import operator

import numpy as np

from gougu.kernels.formulas import Formula, in_safe_range
from gougu.kernels.routines import Address, Int
from gougu.kernels.rows import OCTET, Element, Octet, Reader, Rows, octets, prefetch, reader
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


def _zeros() -> Variable:
    return zeros(np.float64, OCTET)


def _peak(read: Reader, dims: Value) -> Value:
    """The largest magnitude in a row, or NaN if it holds one."""
    peak = _zeros()
    for octet in octets(dims):
        peak.value = overloaded("maximum", peak.value, abs(read(octet)))
    return peak.value.fold(lambda a, b: overloaded("maximum", a, b))


def _power_of_two_below(peak: Value) -> Value:
    """Dividing by a power of two rounds nothing, so rescaled rows tie exactly where ordinary ones would."""
    return larger((peak.view(np.int64) & (0x7FF << 52)).view(np.float64), 2.0**-1022)


def _divided(read: Reader, divisor: Value) -> Reader:
    return lambda octet: read(octet) / divisor


def _prefetching(read: Reader, data: Rows, element: Element, upcoming_row: Value) -> Reader:
    def read_and_prefetch(octet: Octet) -> Value:
        prefetch(data, element, upcoming_row, octet.first)
        return read(octet)

    return read_and_prefetch


def _sums(formula: Formula, left: Reader, right: Reader, dims: Value) -> list[Value]:
    total = _zeros()
    squares = [_zeros(), _zeros()] if formula.family == "cosine" else []
    for octet in octets(dims):
        sides = left(octet), right(octet)
        total.value = formula.add_column(total.value, *sides)
        for square, side in zip(squares, sides, strict=False):
            square.value = multiply_add(side, side, square.value)
    return [each.value.fold(formula.merge) for each in (total, *squares)]


def _rescaled_minkowski(formula: Formula, left: Reader, right: Reader, dims: Value) -> Value:
    def gap(octet: Octet) -> Value:
        return left(octet) - right(octet)

    widest = _peak(gap, dims)
    distance = Variable(widest)  # right for copies, and for a gap that is itself too large
    with when((widest > 0) & (widest < math.inf)):
        # Under a high power, even a factor below 2 would overflow.
        unit = _power_of_two_below(widest) if formula.has_plain_power else widest
        total = _zeros()
        for octet in octets(dims):
            total.value = formula.add_gap(total.value, gap(octet) / unit)
        distance.value = formula.root(total.value.fold(formula.merge)) * unit
    with when(widest.equals(math.inf)):
        distance.value = where((_peak(left, dims) < math.inf) & (_peak(right, dims) < math.inf), widest, math.nan)
    return distance.value


def _rescaled_product(formula: Formula, left: Reader, right: Reader, dims: Value) -> Value:
    peaks = _peak(left, dims), _peak(right, dims)
    distance = Variable(constant(1.0 if formula.family == "cosine" else 0.0, np.float64))  # right for a zero row
    with when((peaks[0] > 0) & (peaks[1] > 0)):
        units = [_power_of_two_below(peak) for peak in peaks]
        scaled = formula.distance(*_sums(formula, _divided(left, units[0]), _divided(right, units[1]), dims))
        distance.value = scaled * units[0] * units[1] if formula.family == "dot" else scaled
    return where((peaks[0] < math.inf) & (peaks[1] < math.inf), distance.value, math.nan)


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
    right = reader(data, elements[1], row, np.float64)
    sums = _sums(formula, left, _prefetching(right, data, elements[1], upcoming_row), data.dims)
    distance = Variable(formula.distance(*sums))
    with when(~formula.is_safe(*sums), rarely=True):  # the rows are huge, tiny, zero, equal or not finite
        rescaled = _rescaled_minkowski if formula.family == "minkowski" else _rescaled_product
        distance.value = rescaled(formula, left, right, data.dims)
    return formula.similarity(distance.value) if as_similarity else distance.value


def _sum_of_squares(read: Reader, dims: Value) -> Value:
    total = _zeros()
    for octet in octets(dims):
        values = read(octet)
        total.value = multiply_add(values, values, total.value)
    return total.value.fold(operator.add)


def _write_divided(read: Reader, norm: Value, target: Pointer, dims: Value) -> None:
    for octet in octets(dims):
        # Division gives float64 its last digit, as in 3 / 5. float32 gets it from the faster product.
        unit = read(octet) / norm if target.dtype == np.float64 else read(octet) * (1 / norm)
        if octet.present is None:
            target[octet.first] = unit.astype(target.dtype)
        else:
            (target + octet.first).store_where(octet.present, unit.astype(target.dtype))


def unit_rows(
    data: Rows, start: Int, stop: Int, out: Address, *, element: Element, dtype: np.dtype[np.floating]
) -> Value:
    """Write rows `start` to `stop` of the C-ordered `out`, at unit length. NaN if any row is not finite."""
    verdict = zeros(np.float64, 0)
    for row in loop(start, stop):
        read, target = reader(data, element, row, np.float64), out.cast(dtype) + row * data.dims
        squares = _sum_of_squares(_prefetching(read, data, element, row + 2), data.dims)
        with when(in_safe_range(squares)):
            _write_divided(read, sqrt(squares), target, data.dims)
        with when(~in_safe_range(squares), rarely=True):
            peak = _peak(read, data.dims)
            verdict.value = where(peak < math.inf, verdict.value, math.nan)
            rescaled = _divided(read, _power_of_two_below(peak))
            norm = where(peak.equals(0), 1, sqrt(_sum_of_squares(rescaled, data.dims)))
            _write_divided(rescaled, norm, target, data.dims)
    return verdict.value
