"""Packs rows into panels, and works out the terms of their bounds on the way.

Eight rows are turned on their side first. Each lane is then a row, so no step needs a sum across lanes, and
a short row costs no more per column than a long one. Each row is read from memory once.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gougu.kernels.layout import ERROR, FLOAT_RUN, OFFSET, REACH, SCALE, SLACK, Frame, Packed, Tile
from gougu.kernels.quantise import quantise
from gougu.kernels.routines import Float32s, Int
from gougu.kernels.rows import OCTET, Element, Octet, Rows, octets, prefetch, reader
from gougu.kernels.vector import (
    Pointer,
    Value,
    Variable,
    constant,
    larger,
    loop,
    multiply_add,
    pairwise,
    smaller,
    sqrt,
    when,
    where,
)

# A float32 sum of squares outside this range may have overflowed or underflowed, in itself or in a tile.
_FAINT, _LOUD = 2.0**-60, 2.0**100


def _transpose(vectors: Sequence[Value]) -> list[Value]:
    """Eight vectors of eight lanes, in the three rounds of shuffles that x86 is quickest at."""
    rounds = [
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    ]
    result = list(vectors)
    for gap, lanes, shift in rounds:
        for low in (index for index in range(OCTET) if not index & gap):
            a, b = result[low], result[low + gap]
            result[low], result[low + gap] = a.pick(lanes, b), a.pick([lane + shift for lane in lanes], b)
    return [result[index] for index in (0, 2, 1, 3, 4, 6, 5, 7)]


class _Group:
    """Up to eight rows that go into one panel, and where they go."""

    def __init__(self, data: Rows, element: Element, packed: Packed, first: Value, stop: Value, width: int):
        self.dims, self._data, self._element = data.dims, data, element
        self._packed, self._first, self._width = packed, first, width
        self._lanes = min(width, OCTET)
        # Spare lanes repeat the last row.
        self._rows = [packed.ids[smaller(first + lane, stop - 1)] for lane in range(OCTET)]

    def readers(self, dtype: np.dtype[np.floating]) -> list[Callable[[Octet], Value]]:
        return [reader(self._data, self._element, row, dtype) for row in self._rows]

    def prefetch_next(self, column: Value, lanes: range = range(OCTET)) -> None:
        for lane in lanes:
            prefetch(self._data, self._element, self._rows[0] + self._lanes + lane, column)

    def store_word(self, word: Value, values: Value) -> None:
        panel, lane = self._first // self._width, self._first % self._width
        at = (panel * self._packed.layout.words + word) * self._width + lane
        self._packed.panels.cast(values.dtype)[at] = values.pick(range(self._lanes))

    def store_term(self, term: int, values: Value) -> None:
        at = term * self._packed.capacity + self._first
        self._packed.terms.cast(values.dtype)[at] = values.pick(range(self._lanes))


def _is_zero(group: _Group, working: np.dtype[np.floating], suspects: Value) -> Value:
    """Which rows are all zeros. It looks only if there are suspects, whose squares may just have underflowed."""
    zero = Variable(constant(False, np.bool_, OCTET))
    with when(suspects.bits() > 0, rarely=True):
        peaks = [Variable(constant(0.0, working, OCTET)) for _ in range(OCTET)]
        for octet in octets(group.dims):
            for peak, read in zip(peaks, group.readers(working), strict=True):
                peak.value = larger(abs(read(octet)), peak.value)
        zero.value = suspects & pairwise(larger, _transpose([peak.value for peak in peaks])).equals(0)
    return zero.value


def _scaled_squares(group: _Group, working: np.dtype[np.floating], scale: Value) -> Value:
    totals = [Variable(constant(0.0, working, OCTET)) for _ in range(OCTET)]
    for start in loop(0, group.dims, FLOAT_RUN * OCTET):
        parts = [Variable(constant(0.0, working, OCTET)) for _ in range(OCTET)]
        for octet in octets(group.dims, start, start + FLOAT_RUN * OCTET):
            for part, read in zip(parts, group.readers(working), strict=True):
                scaled = read(octet) * scale
                part.value = multiply_add(scaled, scaled, part.value)
        for total, part in zip(totals, parts, strict=True):
            total.value += part.value
    return pairwise(operator.add, _transpose([total.value for total in totals]))


class _Moments(NamedTuple):
    squares: Value  # the squared norm of the moved row
    along: Value  # its product with the other side's centre


def _move(
    group: _Group, frame: Frame, factors: Value, tile: Tile, store: Callable[[Value, Value], None]
) -> _Moments:
    """Store each column of `row * factor - centre`, in float32."""
    working = factors.dtype
    # Octets are added up in float64, so that these sums' rounding does not grow with the dimension.
    squares, along = (Variable(constant(0.0, np.float64, OCTET)) for _ in range(2))
    for octet in octets(group.dims):
        if tile.precision != "int8":
            group.prefetch_next(octet.first)
        centre = (frame.centre.cast(working) + octet.first).load(OCTET)
        moved = [
            multiply_add(read(octet), factors[lane], -centre)
            for lane, read in enumerate(group.readers(working))
        ]
        columns = _transpose([row.astype(np.float32) for row in moved])
        for index, column in enumerate(columns):
            store(octet.first + index, column)
        squares.value += _sum_of_products(columns, columns)
        if tile.formula.family == "dot":
            along.value += _sum_of_products(columns, [frame.partner[octet.first + j] for j in range(OCTET)])
    return _Moments(squares.value.astype(np.float32), along.value.astype(np.float32))


def _sum_of_products(left: Sequence[Value], right: Sequence[Value]) -> Value:
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = multiply_add(a, b, total)
    return total.astype(np.float64)


def _pack_rounded(
    group: _Group, frame: Frame, packed: Packed, columns: Pointer, element: Element, tile: Tile, signed: bool
) -> None:
    family, for_bounds = tile.formula.family, tile.output == "bounds"
    working = np.result_type(np.float32, element.dtype)
    factors = frame.scale.astype(working).splat(OCTET)
    tame = constant(True, np.bool_, OCTET)
    if family == "cosine":
        lengths = _scaled_squares(group, working, factors)
        zero = _is_zero(group, working, lengths.equals(0))
        tame = zero | ((lengths > _FAINT) & (lengths < _LOUD))
        factors = where(zero, 0, factors / sqrt(lengths))

    def stash(column: Value, values: Value) -> None:
        columns[column * OCTET] = values

    squares, along = _move(
        group, frame, factors, tile, stash if tile.precision == "int8" else group.store_word
    )
    tame &= squares < _LOUD
    if family == "dot" and not for_bounds:  # a matrix owes each entry an error in proportion to its own rows
        tame &= (squares > _FAINT) | _is_zero(group, working, squares.equals(0))

    error = constant(0.0, np.float32, OCTET)
    if tile.precision == "int8":
        for word in loop(0, packed.layout.floats):
            column = columns + frame.heavy[word] * OCTET
            group.store_word(word, column.load(OCTET))
            column[0] = constant(0.0, np.float32, OCTET)
        scale, error, reach = quantise(
            columns, packed.layout, tile, signed, group.store_word, group.prefetch_next
        )
        for term, values in ((SCALE, scale), (ERROR, error), (REACH, reach)):
            group.store_term(term, values)

    if family == "dot":
        offset = -along
    elif family == "cosine" and for_bounds:
        offset = 0.5 * where(zero, squares + 1, squares)
    else:
        offset = squares * (0.5 if tile.formula.p == 2 else 0)
    quadratic, linear, fixed = (
        each.astype(np.float32) for each in (frame.quadratic, frame.linear, frame.constant)
    )
    norm = sqrt(squares)
    slack = quadratic * ((norm + error) * (norm + error) + abs(offset)) + linear * norm + fixed
    group.store_term(SLACK, slack)
    group.store_term(OFFSET, where(tame, offset - slack, math.nan))


def _pack_unrounded(group: _Group, packed: Packed, tile: Tile) -> None:
    """float64 panels hold the rows as they are. Under cosine, OFFSET is the sum of squares."""
    squares = [Variable(constant(0.0, np.float64, OCTET)) for _ in range(OCTET)]
    run = packed.layout.words // OCTET
    for octet in octets(group.dims):
        columns = _transpose([read(octet) for read in group.readers(tile.word)])
        for index, (column, square) in enumerate(zip(columns, squares, strict=True)):
            # Columns that the exact routine sums together stand together.
            group.store_word(index * run + octet.first // OCTET, column)
            square.value = multiply_add(column, column, square.value)
    group.store_term(OFFSET, sum((square.value for square in squares[1:]), squares[0].value))


def pack(
    data: Rows,
    frame: Frame,
    packed: Packed,
    start: Int,
    stop: Int,
    scratch: Float32s,
    *,
    element: Element,
    tile: Tile,
    as_queries: bool,
) -> None:
    """Pack the rows `packed.ids[start:stop]`. `start` begins a panel, and `scratch` holds eight rows."""
    width = tile.queries if as_queries else tile.rows
    for first in loop(start, stop, min(width, OCTET)):
        group = _Group(data, element, packed, first, stop, width)
        if tile.precision == "float64":
            _pack_unrounded(group, packed, tile)
        else:
            _pack_rounded(group, frame, packed, scratch, element, tile, as_queries)
