"""Fitted preprocessing, as four numbers for each column, and how it is applied."""

import math
from dataclasses import dataclass

import numpy as np

from gougu.kernels import columns, pool, routines
from gougu.kernels.intrinsics import run_routine
from gougu.kernels.rows import AnyRows, Array, Element, NotFiniteError, padded, rows_of, working_type
from gougu.kernels.sparse import Sparse


@dataclass(frozen=True)
class Steps:
    """A row is clipped to `low` and `high`, loses its own mean if `centres_rows`, loses `shift` and is divided."""

    low: Array
    high: Array
    centres_rows: bool
    shift: Array
    divisor: Array

    @staticmethod
    def neutral(dims: int, centres_rows: bool) -> "Steps":
        low, high, shift, divisor = (np.broadcast_to(each, dims) for each in (-math.inf, math.inf, 0.0, 1.0))
        return Steps(low, high, centres_rows, shift, divisor)

    def recipe(self, rows: Array) -> columns.Recipe:
        return columns.Recipe(Element.of(rows), bool(self.low[0] > -math.inf), self.centres_rows)

    @np.errstate(over="ignore")
    def lines(self, inverted: bool) -> columns.Steps:
        divisor = 1 / self.divisor if inverted else self.divisor
        return columns.Steps(*(padded(line, fill=1) for line in (self.low, self.high, self.shift, divisor)))

    def apply(self, rows: AnyRows, dtype: np.dtype[np.floating] | None = None) -> AnyRows:
        """A new array. Sparse rows must be given only to steps that leave zero as it is."""
        dtype = dtype or working_type(rows)
        return self._apply_to_values(rows, dtype) if isinstance(rows, Sparse) else self._apply_to_array(rows, dtype)

    @np.errstate(over="ignore")
    def apply_like_data(self, rows: AnyRows, data_type: np.dtype[np.floating]) -> AnyRows:
        """A copy of a row of the data comes out as that row does, whatever type the copy is given in."""
        if working_type(rows).itemsize <= data_type.itemsize:
            return self.apply(rows, data_type)
        if isinstance(rows, Sparse):
            values, moved = rows.rows.values, self._apply_to_values(rows, rows.dtype)
            is_wide = rows.reduce_rows(np.logical_or, values != values.astype(data_type))[rows.row_of_each_value()]
            return moved.with_values(np.where(is_wide, moved.rows.values, moved.rows.values.astype(data_type)))
        out, narrow = self._apply_to_array(rows, working_type(rows)), (rows == rows.astype(data_type)).all(axis=1)
        out[narrow] = self._apply_to_array(rows[narrow], data_type)
        return out

    def _apply_to_array(self, rows: Array, dtype: np.dtype[np.floating]) -> Array:
        out = np.empty(rows.shape, dtype)
        routine = routines.address(columns.rescale, recipe=self.recipe(rows), dtype=out.dtype)
        source, lines, address = rows_of(rows), self.lines(inverted=out.dtype == np.float32), out.ctypes.data

        def write(start: int, stop: int) -> None:
            if math.isnan(run_routine(routine, (source, start, stop, lines, address))):
                raise NotFiniteError

        pool.run_in_slices(write, len(rows), pool.step_size(len(rows), 10 + 0.6 * rows.shape[1]))
        return out

    @np.errstate(over="ignore")
    def _apply_to_values(self, rows: Sparse, dtype: np.dtype[np.floating]) -> Sparse:
        _, at, values = rows.rows
        rescaled = (np.clip(values, self.low[at], self.high[at]) / self.divisor[at]).astype(dtype)
        if not np.isfinite(rescaled).all():
            raise NotFiniteError
        return rows.with_values(rescaled)
