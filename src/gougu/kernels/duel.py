"""Which of two rows is nearer to a coded query, where their own bounds overlap.

The rows are read as floats, so only the query's codes are in error, and that matters only along the difference
of the two rows. This settles about three in four such cases without reading the query itself from memory.
"""

import operator

import numpy as np

from gougu.kernels.layout import ERROR, OFFSET, REACH, SCALE, SLACK, Packed
from gougu.kernels.routines import Int, Int64s
from gougu.kernels.rows import OCTET
from gougu.kernels.vector import Pointer, Value, Variable, loop, multiply_add, pairwise, sqrt, zeros

_WIDE = 4 * OCTET


def _term(packed: Packed, term: int, position: Value) -> Value:
    return packed.terms.cast(np.float32)[term * packed.capacity + position]


def duel(rows: Packed, one: Int, other: Int, queries: Packed, query: Int, heavy: Int64s) -> Value:
    """1 if the first row is certainly nearer, -1 if the other is, and else 0. Each has a panel of its own."""
    left, right = (rows.panels.cast(np.float32) + row * rows.layout.words for row in (one, other))
    words: Pointer = queries.panels.cast(np.float32) + query * queries.layout.words
    codes, columns = (words + queries.layout.floats).cast(np.int8), rows.layout.words

    def add_up(start: Value | int, stop: Value, lanes: int) -> list[Value]:
        products, squares = zeros(np.float32, lanes), zeros(np.float32, lanes)
        for column in loop(start, stop, lanes):
            gaps = (left + column).load(lanes) - (right + column).load(lanes)
            products.value = multiply_add((codes + column).load(lanes).astype(np.float32), gaps, products.value)
            squares.value = multiply_add(gaps, gaps, squares.value)
        return [pairwise(operator.add, each.value.split(OCTET)) for each in (products, squares)]

    parts = zip(add_up(0, columns & -_WIDE, _WIDE), add_up(columns & -_WIDE, columns, OCTET), strict=True)
    product, square = ((wide + narrow).fold_halves(operator.add) for wide, narrow in parts)
    total = Variable(product * _term(queries, SCALE, query))
    for word in loop(0, queries.layout.floats):
        total.value = multiply_add(words[word], left[heavy[word]] - right[heavy[word]], total.value)

    slacks = [_term(rows, SLACK, row) for row in (one, other)]
    lead = total.value + (_term(rows, OFFSET, other) + slacks[1]) - (_term(rows, OFFSET, one) + slacks[0])
    rounding = (columns // _WIDE + 16).astype(np.float32) * 2.0**-23  # of these sums
    error = multiply_add(rounding, _term(queries, REACH, query), _term(queries, ERROR, query))
    margin = error * (sqrt(square) * (1 + rounding) + 2.0**-50)
    margin += 2 * (slacks[0] + slacks[1] + 2 * _term(queries, SLACK, query))
    margin += 0 * _term(queries, OFFSET, query)  # NaN if the query is not to be trusted
    return (lead > margin).astype(np.float64) - (lead < -margin).astype(np.float64)
