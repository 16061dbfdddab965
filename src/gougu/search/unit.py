"""Scales rows to unit length."""

import math

import numpy as np

from gougu.kernels import exact, pool, routines
from gougu.kernels.jit import call, kernel
from gougu.kernels.rows import Element, Rows, rows_of, working_type
from gougu.search.scorer import Array, NotFiniteError, step_size


@kernel
def _write_unit_rows(routine: int, data: Rows, start: int, stop: int, out: int) -> bool:
    return not math.isnan(call(routine, (data, start, stop, out)))


def unit_rows(data: Array) -> Array:
    out = np.empty(data.shape, working_type(data))
    routine = routines.address(exact.unit_rows, element=Element.of(data), dtype=out.dtype)
    rows, address = rows_of(data), out.ctypes.data

    def write(start: int, stop: int) -> None:
        if not _write_unit_rows(routine, rows, start, stop, address):
            raise NotFiniteError

    pool.run_in_slices(write, len(data), step_size(len(data), 10 + 0.4 * data.shape[1]))
    return out
