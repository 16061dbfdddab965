"""Lower bounds for a sparse query's candidates, and the least of them, sixteen at a time."""

from typing import NamedTuple

import numpy as np

from gougu.kernels.routines import Float32s, Float64s, Int, Real
from gougu.kernels.vector import Variable, constant, loop, multiply_add, smaller

LANES = 16  # arrays have room up to the next multiple


class Line(NamedTuple):
    """A lower bound on a key: constant + total * t + term * r + product * t * r, for a total t and a row's term r."""

    constant: Real
    total: Real
    term: Real
    product: Real


def write_lows(line: Line, totals: Float64s, terms: Float32s, count: Int, lows: Float32s) -> None:
    for at in loop(0, count, LANES):
        own = (terms + at).load(LANES).astype(np.float64)
        slope, height = multiply_add(own, line.product, line.total), multiply_add(own, line.term, line.constant)
        lows[at] = multiply_add((totals + at).load(LANES), slope, height).astype(np.float32)


def write_minima(lows: Float32s, count: Int, minima: Float32s, groups: Int) -> None:
    """The least in each of `groups` interleaved groups, a multiple of LANES. It also pads `lows` with infinity."""
    lows[count] = infinity = constant(np.inf, np.float32, LANES)
    for group in loop(0, groups, LANES):
        least = Variable(infinity)
        for at in loop(group, count, groups):
            least.value = smaller((lows + at).load(LANES), least.value)
        minima[group] = least.value
