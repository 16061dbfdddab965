"""Packs rows into panels, and works out the terms of their bounds on the way. Each is read from memory once."""

from collections.abc import Callable

import numpy as np

from gougu.kernels.group import FAINT, Group, lanes_for, transpose
from gougu.kernels.layout import OFFSET, Frame, Packed, Tile
from gougu.kernels.quantise import quantise
from gougu.kernels.routines import Float32s, Int
from gougu.kernels.rows import OCTET, Element, Rows, octets
from gougu.kernels.vector import (
    Number,
    Pointer,
    Value,
    constant,
    loop,
    multiply_add,
    sum_of_products,
    where,
    zeros,
)


def _move(group: Group, frame: Frame, factors: Value, tile: Tile, store: Callable[[Value, Value], None]) -> list[Value]:
    """Store `row * factor - centre` in float32. Returns its squared norm and its product with the partner."""
    # Octets are added up in float64, so that these sums' rounding does not grow with the dimension.
    squares, along = zeros(np.float64, OCTET), zeros(np.float64, OCTET)
    for octet in octets(group.dims):
        if tile.precision != "int8":
            group.prefetch_next(octet.first)
        centre = (frame.centre.cast(group.working) + octet.first).load(OCTET)
        moved = [multiply_add(read(octet), factors[lane], -centre) for lane, read in enumerate(group.readers())]
        columns = transpose([row.astype(np.float32) for row in moved])
        for index, column in enumerate(columns):
            store(octet.first + index, column)
        squares.value += sum_of_products(columns, columns).astype(np.float64)
        if tile.formula.family == "dot":
            partner = [frame.partner[octet.first + index] for index in range(OCTET)]
            along.value += sum_of_products(columns, partner).astype(np.float64)
    return [squares.value.astype(np.float32), along.value.astype(np.float32)]


def _pack_rounded(group: Group, frame: Frame, scratch: Pointer, tile: Tile, as_queries: bool) -> None:
    family, for_bounds = tile.formula.family, tile.output == "bounds"
    scale = frame.scale.astype(group.working).splat(OCTET)
    factors, trusted = scale, constant(True, np.bool_, OCTET)
    if family == "cosine":
        to_unit, zero, trusted = group.unit_factors(*group.products(scale=scale))
        factors = scale * to_unit

    def stash(column: Value, values: Value) -> None:
        scratch[column * OCTET] = values

    squares, along = _move(group, frame, factors, tile, stash if tile.precision == "int8" else group.store_word)
    if family == "dot" and not for_bounds:  # a matrix owes each entry an error in proportion to its own rows
        trusted = (squares > FAINT) | group.is_zero(squares)

    error: Number = 0
    if tile.precision == "int8":
        for word in loop(0, group.layout.floats):
            heavy = scratch + frame.heavy[word] * OCTET
            group.store_word(word, heavy.load(OCTET))
            heavy[0] = constant(0.0, np.float32, OCTET)
        error = quantise(group, scratch, tile, signed=as_queries)

    if family == "dot":
        offset = frame.bias.astype(np.float32) - along
    elif family == "cosine" and for_bounds:
        offset = 0.5 * where(zero, squares + 1, squares)
    else:
        offset = squares * (0.5 if tile.formula.p == 2 else 0)
    group.store_offset(frame, offset, squares, error, trusted)


def _pack_unrounded(group: Group, tile: Tile) -> None:
    """float64 panels hold the rows as they are, and OFFSET is the sum of squares."""
    squares = [zeros(np.float64, OCTET) for _ in range(OCTET)]
    run = group.layout.words // OCTET
    for octet in octets(group.dims):
        columns = transpose([read(octet) for read in group.readers(tile.word)])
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
    if tile.in_place and not as_queries:
        return
    width = tile.query_width if as_queries else tile.rows
    for first in loop(start, stop, lanes_for(width)):
        group = Group(data, element, packed, first, stop, width)
        if tile.precision == "float64":
            _pack_unrounded(group, tile)
        else:
            _pack_rounded(group, frame, scratch, tile, as_queries)
