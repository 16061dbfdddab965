"""Scales rows to unit length."""

import math
from functools import partial

import numpy as np

from gougu.kernels import exact, pool, routines
from gougu.kernels.intrinsics import run_routine
from gougu.kernels.jit import kernel
from gougu.kernels.rows import AnyRows, Array, Element, NotFiniteError, rows_of, working_type
from gougu.kernels.sparse import Sparse, SparseRows


def unit_rows(data: Array) -> Array:
    out = np.empty(data.shape, working_type(data))
    routine = routines.address(exact.unit_rows, element=Element.of(data), dtype=out.dtype)
    rows, address = rows_of(data), out.ctypes.data

    def write(start: int, stop: int) -> None:
        if math.isnan(run_routine(routine, (rows, start, stop, address))):
            raise NotFiniteError

    pool.run_in_slices(write, len(data), pool.step_size(len(data), 10 + 0.4 * data.shape[1]))
    return out


@kernel
def _write_unit_values(data: SparseRows, out: Array, start: int, stop: int) -> None:
    for row in range(start, stop):
        values, units = data.values[data.starts[row] : data.starts[row + 1]], out[data.starts[row] :]
        peak, squares = 2.0**-1022, 0.0
        for value in values:
            peak = max(peak, abs(value))
        scale = math.ldexp(1.0, -math.frexp(peak)[1])  # a power of two rounds nothing
        for value in values:
            squares += (value * scale) ** 2
        norm = math.sqrt(squares) if squares else 1.0
        for at in range(len(values)):
            units[at] = values[at] * scale / norm


def sparse_unit_rows(data: Sparse) -> Sparse:
    out = np.empty_like(data.rows.values)
    cost = 20 + 3 * data.size / max(len(data), 1)
    pool.run_in_slices(partial(_write_unit_values, data.rows, out), len(data), pool.step_size(len(data), cost))
    return data.with_values(out)


def any_unit_rows(data: AnyRows) -> AnyRows:
    return sparse_unit_rows(data) if isinstance(data, Sparse) else unit_rows(data)
