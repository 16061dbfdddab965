"""Preprocessing in one pass each: the columns' statistics, and the rescaled rows. Both work in float64."""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gougu.kernels.routines import Address, Float64s, Int
from gougu.kernels.rows import OCTET, Element, Octet, Reader, Rows, octets, prefetch, reader, write
from gougu.kernels.vector import (
    Pointer,
    Value,
    Variable,
    larger,
    loop,
    pairwise,
    smaller,
    sum_of_products,
    where,
    zeros,
)

_STREAMS = 4  # rows that are read at once


@dataclass(frozen=True)
class Recipe:
    element: Element
    clips: bool
    centres_rows: bool


class Steps(NamedTuple):
    """A number for each column, padded to whole octets. A row becomes (clipped - its mean - shift) / divisor."""

    low: Float64s
    high: Float64s
    shift: Float64s
    divisor: Float64s  # or its inverse, where the routine says so


class Totals(NamedTuple):
    """Running totals for each column, padded likewise."""

    least: Float64s
    most: Float64s
    sums: Float64s  # of the rescaled values
    squares: Float64s


def _at(line: Pointer, octet: Octet) -> Value:
    return (line + octet.first).load(OCTET)


def _present(octet: Octet, values: Value) -> Value:
    return values if octet.present is None else where(octet.present, values, 0)


def _watch(faults: Variable, values: Value) -> None:
    """x - x has no bit set unless x is NaN or infinite."""
    faults.value |= pairwise(operator.or_, (values - values).view(np.int32).split(OCTET))


def _verdict(faults: Variable) -> Value:
    return where(faults.value.fold(operator.or_).equals(0), zeros(np.float64, 0).value, math.nan)


def _prepared(data: Rows, row: Value, steps: Steps, recipe: Recipe, faults: Variable) -> Reader:
    """Reads the row clipped, and less its mean."""
    read = reader(data, recipe.element, row, np.float64)

    def clipped(octet: Octet) -> Value:
        values = read(octet)
        if not recipe.clips:
            return values
        _watch(faults, values)  # before clipping hides them
        return larger(smaller(values, _at(steps.high, octet)), _at(steps.low, octet))

    if not recipe.centres_rows:
        return clipped
    # The mean is measured from the row's first value, so that a constant row comes out as exact zeros.
    first, total = zeros(np.float64, 0), zeros(np.float64, OCTET)
    for octet in octets(data.dims, 0, smaller(data.dims, OCTET)):
        first.value = clipped(octet)[0]
    for octet in octets(data.dims):
        total.value += _present(octet, clipped(octet) - first.value)
    mean = total.value.fold(operator.add) / data.dims.astype(np.float64)
    return lambda octet: clipped(octet) - first.value - mean


def _add_rows(data: Rows, rows: list[Value], steps: Steps, totals: Totals, recipe: Recipe, faults: Variable) -> None:
    readers = [_prepared(data, row, steps, recipe, faults) for row in rows]
    for octet in octets(data.dims):
        values = [read(octet) for read in readers]
        rescaled = [(each - _at(steps.shift, octet)) * _at(steps.divisor, octet) for each in values]
        _watch(faults, pairwise(operator.add, [each * 0 for each in values]))
        totals.least[octet.first] = smaller(pairwise(smaller, values), _at(totals.least, octet))
        totals.most[octet.first] = larger(pairwise(larger, values), _at(totals.most, octet))
        totals.sums[octet.first] = pairwise(operator.add, rescaled) + _at(totals.sums, octet)
        totals.squares[octet.first] = sum_of_products(rescaled, rescaled) + _at(totals.squares, octet)


def add_up(data: Rows, start: Int, stop: Int, steps: Steps, totals: Totals, *, recipe: Recipe) -> Value:
    """Add rows `start` to `stop` to the totals. It takes the inverse divisor. NaN if any row is not finite."""
    faults, length = zeros(np.int32, OCTET), (stop - start) // _STREAMS
    for row in loop(start, start + length):
        _add_rows(data, [row + length * stream for stream in range(_STREAMS)], steps, totals, recipe, faults)
    for row in loop(start + length * _STREAMS, stop):
        _add_rows(data, [row], steps, totals, recipe, faults)
    return _verdict(faults)


def rescale(
    data: Rows, start: Int, stop: Int, steps: Steps, out: Address, *, recipe: Recipe, dtype: np.dtype[np.floating]
) -> Value:
    """Write rows `start` to `stop` of the C-ordered `out`. NaN if any row is not finite, before or after.

    Division gives float64 its last digit. float32 gets it from the faster product, and takes the inverse divisor.
    """
    faults, divide = zeros(np.int32, OCTET), operator.truediv if dtype == np.float64 else operator.mul
    for row in loop(start, stop):
        read, target = _prepared(data, row, steps, recipe, faults), out.cast(dtype) + row * data.dims
        for octet in octets(data.dims):
            prefetch(data, recipe.element, row + 2, octet.first)
            values = divide(read(octet) - _at(steps.shift, octet), _at(steps.divisor, octet))
            values = _present(octet, values).astype(dtype)
            _watch(faults, values)
            write(target, octet, values)
    return _verdict(faults)
