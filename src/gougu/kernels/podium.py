"""For rows that are laid out by column: the two least squared distances to centres, and the nearest centre."""

import math

import numpy as np

from gougu.kernels.routines import Float64s, Int
from gougu.kernels.vector import Variable, constant, larger, loop, multiply_add, smaller, where, zeros

LANES = 8


def podium(columns: Float64s, width: Int, dims: Int, centres: Float64s, count: Int, places: Float64s) -> None:
    """`columns` is [column][width], and `places` is [least, second, winner][width]."""
    for first in loop(0, width, LANES):
        least, second = (Variable(constant(math.inf, np.float64, LANES)) for _ in range(2))
        winner = zeros(np.float64, LANES)
        for centre in loop(0, count):
            total = zeros(np.float64, LANES)
            for column in loop(0, dims):
                gap = (columns + (column * width + first)).load(LANES) - centres[centre * dims + column]
                total.value = multiply_add(gap, gap, total.value)
            winner.value = where(total.value < least.value, centre.astype(np.float64), winner.value)
            second.value = smaller(larger(total.value, least.value), second.value)
            least.value = smaller(total.value, least.value)
        for line, place in enumerate((least, second, winner)):
            places[line * width + first] = place.value
