"""Rounds eight rows to 8-bit codes, each at the finest scale that its tile can sum without overflow.

x86's dot-product step wants one side unsigned, so the codes of data rows are stored plus 128. Each query then
starts its sums at -128 times the sum of its codes. Arm's tile takes the 128 off again, and starts at 0.
Sums may wrap on the way: only where they end must fit.
"""

import math
import operator

import numpy as np

from gougu.kernels.group import Group
from gougu.kernels.layout import ERROR, REACH, SCALE, Tile
from gougu.kernels.powers import ROUNDER
from gougu.kernels.rows import OCTET
from gougu.kernels.vector import (
    Pointer,
    Value,
    larger,
    loop,
    multiply_add,
    pairwise,
    smaller,
    sqrt,
    sum_of_products,
    zeros,
)

# Rounded, two magnitudes that sum to this sum to 127 at most, so two products with 255 cannot saturate.
_LARGEST_CODE = 126.9
# By Cauchy-Schwarz, codes of norm 181 or less have a dot product that fits in 16 bits: 181^2 = 32,761.
_LARGEST_RUN_NORM = 180.9
# Below this, squares underflow, so it stands in for any smaller peak or norm.
_TINY = 2.0**-50
# Covers the rounding of a float32 norm whose octets were added up in float64.
_ROUND_UP = 1 + 2.0**-16

# The columns of an octet that meet in the low and the high 16 bits of a word.
_HALVES = (0, 1, 4, 5), (2, 3, 6, 7)


def _octet(columns: Pointer, octet: Value) -> list[Value]:
    return [(columns + (octet * OCTET + index) * OCTET).load(OCTET) for index in range(OCTET)]


def _finest_scale(group: Group, columns: Pointer, tile: Tile, signed: bool) -> tuple[Value, Value]:
    """Codes per unit, and the row's norm."""
    in_halves = tile.isa.add_halves is not None
    peak, loudest_run, squares = zeros(np.float32, OCTET), zeros(np.float32, OCTET), zeros(np.float64, OCTET)
    run = tile.code_run if in_halves else OCTET
    for first in loop(0, group.layout.octets, run):
        halves = [zeros(np.float32, OCTET) for _ in _HALVES]
        for octet in loop(first, smaller(first + run, group.layout.octets)):
            group.prefetch_next(octet * OCTET, slice(0, None, 2))
            values = _octet(columns, octet)
            sizes = [abs(value) for value in values]
            if in_halves and signed:
                sizes = [a + b for a, b in zip(sizes[::2], sizes[1::2], strict=True)]
            peak.value = larger(pairwise(larger, sizes), peak.value)
            for half, members in zip(halves, _HALVES, strict=True):
                own = [values[index] for index in members]
                half.value += sum_of_products(own, own)
        loudest_run.value = larger(larger(halves[0].value, halves[1].value), loudest_run.value)
        squares.value += (halves[0].value + halves[1].value).astype(np.float64)
    per_unit = _LARGEST_CODE / larger(peak.value, _TINY)
    if in_halves:
        rounding = math.sqrt(len(_HALVES[0]) * run) / 2
        per_unit = smaller(per_unit, (_LARGEST_RUN_NORM - rounding) / (sqrt(loudest_run.value) + _TINY))
    return per_unit, sqrt(squares.value.astype(np.float32)) + _TINY


def _starting_sum(halves: list[Value], tile: Tile) -> Value:
    low, high = (half.astype(np.int32) * (0 if tile.isa.is_signed else -128) for half in halves)
    return (low & 0xFFFF) | (high << 16) if tile.isa.add_halves else low + high


def quantise(group: Group, columns: Pointer, tile: Tile, *, signed: bool) -> Value:
    """Store the codes of `columns`, which is [column][lane], and their terms. Returns ERROR.

    Nothing here waits for memory, so the next rows are fetched meanwhile.
    """
    layout = group.layout
    per_unit, norm = _finest_scale(group, columns, tile, signed)
    rounder = ROUNDER if signed else ROUNDER + 128
    missed = zeros(np.float64, OCTET)
    for first in loop(0, layout.octets, tile.code_run):
        halves = [zeros(np.float32, OCTET) for _ in _HALVES]
        for octet in loop(first, smaller(first + tile.code_run, layout.octets)):
            group.prefetch_next(octet * OCTET, slice(1, None, 2))
            values = _octet(columns, octet)
            rounded = [multiply_add(value, per_unit, rounder) for value in values]
            codes = [each - rounder for each in rounded]
            misses = [multiply_add(value, per_unit, -code) for value, code in zip(values, codes, strict=True)]
            missed.value += sum_of_products(misses, misses).astype(np.float64)
            for word in range(2):
                four = [(rounded[4 * word + byte].view(np.int32) & 0xFF) << 8 * byte for byte in range(4)]
                group.store_word(layout.floats + 2 * octet + word, pairwise(operator.or_, four))
            for half, members in zip(halves, _HALVES, strict=True):
                half.value += pairwise(operator.add, [codes[index] for index in members])
        if signed:
            start = _starting_sum([half.value for half in halves], tile)
            group.store_word(layout.floats + 2 * layout.octets + first // tile.code_run, start)
    scale = 1 / per_unit
    error = sqrt(missed.value.astype(np.float32)) * scale * _ROUND_UP
    group.store_term(SCALE, scale)
    group.store_term(ERROR, error)
    group.store_term(REACH, (norm + error) * _ROUND_UP)
    return error
