"""Rows as 4-bit or 7-bit codes that are read one at a time, at random. They estimate keys, and bound nothing.

A row's codes c stand for SCALE * (2c - top). The scale makes what they miss orthogonal to the row, so the
estimate is best for the nearest pairs. A line of 64 bytes holds 64 columns or, at 4 bits, 128: the later half in
the high nibbles. Queries are signed bytes, and the sums are the same on every CPU.
"""

import operator
from typing import NamedTuple

import numpy as np

from gougu.kernels.isa import InstructionSet
from gougu.kernels.powers import ROUNDER
from gougu.kernels.routines import Bytes, Float32s, Float64s, Int, Real, Uint32s
from gougu.kernels.rows import OCTET, Element, Rows, octets, reader
from gougu.kernels.vector import (
    Pointer,
    Value,
    Variable,
    constant,
    larger,
    loop,
    multiply_add,
    smaller,
    sqrt,
    where,
    zeros,
)

LINE = 64
AHEAD = 16  # rows on their way from memory
OFFSET, SCALE = 0, 1
NOISE = 2  # a row's last term: the usual error of its product with a unit vector
REACH, SUM = 2, 3  # a query's: its norm, and the sum of its codes

_LANES = 16
_LARGEST, _TINY = 2.0**40, 2.0**-60
# Shares of a row's peak at which 4-bit codes may clip. The one that keeps its direction best is taken.
_CLIPS = (1.0, 0.85, 0.72, 0.6, 0.45)


class Frame(NamedTuple):
    scale: Real
    centre: Float64s  # padded to whole octets


class Codes(NamedTuple):
    lines: Bytes  # [row][width]
    terms: Float32s  # [row][3]
    width: Int
    dims: Int


class Aim(NamedTuple):
    """A query. Both arrays are padded with zeros to the codes' last column."""

    codes: Bytes
    terms: Float32s
    scratch: Float32s


def _total(vector: Variable) -> Value:
    return vector.value.fold_halves(operator.add)


def _move(
    data: Rows, row: Value, frame: Frame, out: Pointer, element: Element, family: str
) -> tuple[Value, Value, Value]:
    """Write a row as `search.bound` places it. Returns its offset, its squared norm and its peak."""
    read, factor, lost = reader(data, element, row, np.float64), frame.scale, constant(0.0, np.float32)
    if family == "cosine":
        length = zeros(np.float64, OCTET)
        for octet in octets(data.dims):
            length.value = multiply_add(read(octet) * factor, read(octet) * factor, length.value)
        is_zero = _total(length).equals(0)
        factor, lost = where(is_zero, 0, factor / sqrt(_total(length))), is_zero.astype(np.float32)
    squares, along, peak = (zeros(np.float32, OCTET) for _ in range(3))
    for octet in octets(data.dims):
        centre = (frame.centre + octet.first).load(OCTET)
        moved = smaller(larger((read(octet) * factor - centre).astype(np.float32), -_LARGEST), _LARGEST)
        out[octet.first], peak.value = moved, larger(abs(moved), peak.value)
        squares.value = multiply_add(moved, moved, squares.value)
        along.value = multiply_add(moved, centre.astype(np.float32), along.value)
    offset = -_total(along) if family == "dot" else 0.5 * (_total(squares) + lost)
    return offset, _total(squares), larger(peak.value.fold_halves(larger), _TINY)


def move_rows(
    data: Rows, count: Int, frame: Frame, out: Float32s, terms: Float32s, *, element: Element, family: str
) -> None:
    """Lines of `out` are whole octets. A row's terms are its norm and its offset."""
    for row in loop(0, count):
        offset, squares, _ = _move(data, row, frame, out + row * (data.dims + OCTET - 1 & -OCTET), element, family)
        terms[2 * row], terms[2 * row + 1] = sqrt(squares), offset


def _rounded(values: Value, per_unit: Value, top: int) -> Value:
    return smaller(larger(multiply_add(values, per_unit, top / 2), 0), top) + ROUNDER - ROUNDER


def encode(
    data: Rows,
    start: Int,
    stop: Int,
    frame: Frame,
    codes: Codes,
    scratch: Float32s,
    *,
    element: Element,
    family: str,
    bits: int,
) -> None:
    top = 2**bits - 1
    for row in loop(start, stop):
        offset, squares, peak = _move(data, row, frame, scratch, element, family)
        best, per_unit, product = (zeros(np.float32, 0) for _ in range(3))
        for clip in _CLIPS if bits == 4 else _CLIPS[:1]:
            trial, products, norms = top / 2 / clip / peak, zeros(np.float32, OCTET), zeros(np.float32, OCTET)
            for column in loop(0, data.dims, OCTET):
                values = (scratch + column).load(OCTET)
                signed = 2 * _rounded(values, trial, top) - top
                products.value = multiply_add(values, signed, products.value)
                norms.value = multiply_add(signed, signed, norms.value)
            shadow = _total(products) / sqrt(_total(norms))
            for kept, new in (per_unit, trial), (product, _total(products)), (best, shadow):
                kept.value = where(shadow >= best.value, new, kept.value)
        line = codes.lines + row * codes.width
        for first in loop(0, codes.width, LINE):
            for part in range(0, LINE, _LANES):
                halves = [scratch + (first * (8 // bits) + half * LINE + part) for half in range(8 // bits)]
                low, *high = (_rounded(each.load(_LANES), per_unit.value, top).astype(np.int32) for each in halves)
                line[first + part] = (low | high[0] << 4 if high else low).astype(np.uint8)
        stretch = sqrt(squares) / larger(best.value, _TINY)
        terms = codes.terms + row * 3
        terms[OFFSET], terms[SCALE] = offset, squares / larger(product.value, _TINY)
        terms[NOISE] = sqrt(squares * larger(stretch * stretch - 1, 0) / data.dims.astype(np.float32))


def aim(data: Rows, row: Int, frame: Frame, query: Aim, *, element: Element, family: str) -> None:
    offset, squares, peak = _move(data, row, frame, query.scratch, element, family)
    total = zeros(np.int32, _LANES)
    for column in loop(0, data.dims, _LANES):
        codes = (multiply_add((query.scratch + column).load(_LANES), 127 / peak, ROUNDER) - ROUNDER).astype(np.int32)
        query.codes[column] = codes.astype(np.uint8)
        total.value += codes
    query.terms[OFFSET], query.terms[SCALE], query.terms[REACH] = offset, peak / 127, sqrt(squares)
    query.terms.cast(np.int32)[SUM] = _total(total)


def _columns(line: Pointer, first: Value, bits: int) -> list[Value]:
    """One vector of bytes for each 64 columns of a line."""
    words = (line + first).cast(np.uint32).load(LINE // 4)
    return [each.view(np.int32) for each in ([words & 0x0F0F0F0F, words >> 4 & 0x0F0F0F0F] if bits == 4 else [words])]


def _products(isa: InstructionSet, pairs: list[tuple[Value, Value]]) -> Value:
    sums = constant(0, np.int32, LINE // 4)
    for unsigned, signed in pairs:
        sums = isa.step(sums, unsigned, signed)
    return isa.add_halves(sums) if isa.add_halves else sums


def aim_at_row(codes: Codes, row: Int, query: Aim, *, bits: int, isa: InstructionSet) -> None:
    """Make a query of a row's codes, which are nearer at hand than the row."""
    line = codes.lines + row * codes.width
    total = zeros(np.int32, LINE // 4)
    ones = constant(0x01010101, np.int32, LINE // 4)
    for first in loop(0, codes.width, LINE):
        for half, columns in enumerate(_columns(line, first, bits)):
            column = first * (8 // bits) + half * LINE
            present = constant(list(range(LINE)), np.int8, LINE) < smaller(larger(codes.dims - column, 0), LINE).astype(
                np.int8
            )
            signed = where(present, columns.view(np.int8) + columns.view(np.int8) - (2**bits - 1), 0)
            query.codes[column] = signed
            total.value += _products(isa, [(ones, signed.view(np.int32))])
    query.terms[OFFSET], query.terms[SCALE] = codes.terms[row * 3 + OFFSET], codes.terms[row * 3 + SCALE]
    query.terms.cast(np.int32)[SUM] = _total(total)


def estimate(
    codes: Codes, rows: Uint32s, count: Int, listed: Int, query: Aim, keys: Float32s, *, bits: int, isa: InstructionSet
) -> None:
    """The keys of the first `count` of the `listed` rows. Each is asked of memory `AHEAD` rows before its turn."""
    for at in loop(0, smaller(listed, AHEAD)):
        row = rows[at].astype(np.int64)
        (codes.terms + row * 3).prefetch()
        for first in loop(0, codes.width, LINE):
            (codes.lines + (row * codes.width + first)).prefetch()
    surplus = query.terms.cast(np.int32)[SUM] * (2**bits - 1)
    for at in loop(0, count):
        row, total = rows[at].astype(np.int64), zeros(np.int32, LINE // 4)
        upcoming = rows[smaller(at + AHEAD, listed - 1)].astype(np.int64)
        (codes.terms + upcoming * 3).prefetch()
        for first in loop(0, codes.width, LINE):
            (codes.lines + (upcoming * codes.width + first)).prefetch()
            halves = enumerate(_columns(codes.lines + row * codes.width, first, bits))
            asked: Pointer = query.codes + first * (8 // bits)
            total.value += _products(
                isa, [(own, (asked + half * LINE).cast(np.int32).load(LINE // 4)) for half, own in halves]
            )
        product = (2 * _total(total) - surplus).astype(np.float32) * (codes.terms[row * 3 + SCALE] * query.terms[SCALE])
        keys[at] = codes.terms[row * 3 + OFFSET] + query.terms[OFFSET] - product
