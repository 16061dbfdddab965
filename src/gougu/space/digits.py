"""Floats as strings of bytes that sort as the floats do, for finding a rank without holding a whole column."""

from typing import Any

import numpy as np

from gougu.kernels.jit import kernel
from gougu.kernels.rows import Array

BASE = 256


@kernel
def tally(bits: Array, prefixes: Array, shift: int, counts: Array, start: int, stop: int) -> None:
    """For some columns, count the byte at `shift` of the values whose higher bytes are one of the column's prefixes."""
    top = 8 * bits.itemsize - 1
    higher = (1 << (top + 1 - shift - 8)) - 1
    for row in range(len(bits)):
        for column in range(start, stop):
            value = np.int64(bits[row, column])
            key = (value ^ (value >> 63 | 1 << top)) >> shift
            for rank in range(prefixes.shape[1]):
                if key >> 8 & higher == prefixes[column, rank]:
                    counts[column, rank, key & 255] += 1


def values_of(keys: Array, dtype: np.dtype[Any]) -> Array:
    keys = keys.astype(f"i{dtype.itemsize}")
    return np.where(keys < 0, keys ^ np.iinfo(keys.dtype).min, ~keys).view(dtype).astype(np.float64)
