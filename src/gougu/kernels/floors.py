"""k-means keeps many lower bounds for each row, so it keeps them in 16 bits: five of exponent, and eleven of fraction.

Arrays are [group][slot], and a line is a whole number of vectors.
"""

import math

import numpy as np

from gougu.kernels.routines import Bytes, Float32s, Int
from gougu.kernels.vector import Variable, constant, larger, loop, smaller, sqrt, where

_LANES = 16
_DROPPED_BITS = 12
_BIAS = (127 - 22) << 23  # the smallest floor is 2^-22, and the largest under 2^10
# Covers float32's rounding of a floor, and the exact routine's.
_DOWN = 1 - 2.0**-21


def loosen(kept: Bytes, drifts: Float32s, groups: Int, slots: Int, floors: Float32s, lowest: Float32s) -> None:
    """Write the kept floors, each less its group's drift, and the lowest of each slot."""
    for slot in loop(0, slots, _LANES):
        least = Variable(constant(math.inf, np.float32, _LANES))
        for group in loop(0, groups):
            codes = (kept.cast(np.uint16) + (group * slots + slot)).load(_LANES).astype(np.int32)
            floor = where(codes > 0, ((codes << _DROPPED_BITS) + _BIAS).view(np.float32), 0)
            floor = floors[group * slots + slot] = larger(
                where(drifts[group] > 0, floor * _DOWN - drifts[group], floor), 0
            )
            least.value = smaller(floor, least.value)
        lowest[slot] = least.value


def keep(floors: Float32s, keys: Float32s, count: Int, kept: Bytes) -> None:
    """Round down the lower of each floor and the root of its key. The keys are left at infinity."""
    for at in loop(0, count, _LANES):
        floor = smaller(sqrt(larger((keys + at).load(_LANES), 0)) * _DOWN, (floors + at).load(_LANES))
        codes = (floor.view(np.int32) - _BIAS) >> _DROPPED_BITS
        kept.cast(np.uint16)[at] = smaller(larger(codes, 0), 0xFFFF).astype(np.uint16)
        keys[at] = constant(math.inf, np.float32, _LANES)
