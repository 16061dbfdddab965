"""Moves rows from one running sum to another."""

import numpy as np

from gougu.kernels.routines import Float64s, Int, Int64s
from gougu.kernels.rows import OCTET, Element, Rows, octets, prefetch, reader
from gougu.kernels.vector import Value, larger, loop, smaller, zeros

_LOOKAHEAD = 3  # rows on their way from memory


def transfer(
    data: Rows,
    rows: Int64s,
    sources: Int64s,
    targets: Int64s,
    factors: Float64s,
    count: Int,
    sums: Float64s,
    first_column: Int,
    width: Int,
    *,
    element: Element,
) -> Value:
    """Take each row, times its factor, from its source's line of `sums` and add it to its target's.

    A line holds `width` columns, in whole octets. Returns the largest magnitude that was moved.
    """
    peak = zeros(np.float64, OCTET)
    for at in loop(0, count):
        read, upcoming_row = reader(data, element, rows[at], np.float64), rows[smaller(at + _LOOKAHEAD, count - 1)]
        factor = factors[at]
        source, target = (sums + (lines[at] * width - first_column) for lines in (sources, targets))
        for octet in octets(data.dims, first_column, first_column + width):
            prefetch(data, element, upcoming_row, octet.first)
            values = read(octet) * factor
            source[octet.first] = (source + octet.first).load(OCTET) - values
            target[octet.first] = (target + octet.first).load(OCTET) + values
            peak.value = larger(abs(values), peak.value)
    return peak.value.fold(larger)
