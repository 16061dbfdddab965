"""Preprocessing in one pass each: the columns' statistics, and the rescaled rows. Both work in float64."""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gougu.kernels.routines import Address, Float64s, Int
from gougu.kernels.rows import OCTET, Element, Octet, Reader, Rows, octets, reader, write
from gougu.kernels.vector import Pointer, Value, Variable, larger, loop, multiply_add, smaller, where, zeros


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
    divisor: Float64s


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
    faults.value |= (values - values).view(np.int64)


def _verdict(faults: Variable) -> Value:
    return where(faults.value.fold(operator.or_).equals(0), zeros(np.float64, 0).value, math.nan)


def _prepared(data: Rows, row: Value, steps: Steps, recipe: Recipe, faults: Variable) -> Reader:
    """Reads the row clipped, and less its mean."""
    read = reader(data, recipe.element, row, np.float64)

    def clipped(octet: Octet) -> Value:
        values = read(octet)
        _watch(faults, values)  # before clipping hides them
        return larger(smaller(values, _at(steps.high, octet)), _at(steps.low, octet)) if recipe.clips else values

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


def add_up(data: Rows, start: Int, stop: Int, steps: Steps, totals: Totals, *, recipe: Recipe) -> Value:
    """Add rows `start` to `stop` to the totals. Here `divisor` is a factor. NaN if any row is not finite."""
    faults = zeros(np.int64, OCTET)
    for row in loop(start, stop):
        read = _prepared(data, row, steps, recipe, faults)
        for octet in octets(data.dims):
            values = read(octet)
            rescaled = (values - _at(steps.shift, octet)) * _at(steps.divisor, octet)
            totals.least[octet.first] = smaller(values, _at(totals.least, octet))
            totals.most[octet.first] = larger(values, _at(totals.most, octet))
            totals.sums[octet.first] = rescaled + _at(totals.sums, octet)
            totals.squares[octet.first] = multiply_add(rescaled, rescaled, _at(totals.squares, octet))
    return _verdict(faults)


def rescale(
    data: Rows, start: Int, stop: Int, steps: Steps, out: Address, *, recipe: Recipe, dtype: np.dtype[np.floating]
) -> Value:
    """Write rows `start` to `stop` of the C-ordered `out`. NaN if any row is not finite, before or after."""
    faults = zeros(np.int64, OCTET)
    for row in loop(start, stop):
        read, target = _prepared(data, row, steps, recipe, faults), out.cast(dtype) + row * data.dims
        for octet in octets(data.dims):
            values = _present(octet, (read(octet) - _at(steps.shift, octet)) / _at(steps.divisor, octet)).astype(dtype)
            _watch(faults, values.astype(np.float64))
            write(target, octet, values)
    return _verdict(faults)
