"""Arrays that are appended to in amortised constant time, with little room to spare."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gougu.kernels import pool
from gougu.kernels.memory import aligned
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import Sparse, SparseRows

_SPARE_SHARE = 0.05
_BYTES_AT_ONCE = 1 << 22


def _with_spare(count: int) -> int:
    return int(count * (1 + _SPARE_SHARE)) + 4


def _fill(target: Array, source: Array, chosen: Ids | None = None) -> None:
    """On all threads, since most of the time goes on first touching the new pages."""

    def copy(start: int, stop: int) -> None:
        if chosen is None:
            target[start:stop] = source[start:stop]
        else:
            np.take(source, chosen[start:stop], axis=0, out=target[start:stop], mode="clip")

    pool.run_in_slices(copy, len(target), _BYTES_AT_ONCE // (target[:1].nbytes + 1) + 1)


class Growing:
    """`array` is the part in use. It is a new view after each change, and may be the caller's until the first."""

    def __init__(self, array: Array) -> None:
        self._room = self.array = array

    @staticmethod
    def empty(dtype: DTypeLike, *line: int) -> "Growing":
        return Growing(np.empty((0, *line), dtype))

    def __len__(self) -> int:
        return len(self.array)

    def _reserve(self, size: int) -> Array:
        shape, dtype = (size, *self.array.shape[1:]), self.array.dtype
        if dtype.hasobject:
            return np.empty(shape, object)
        return aligned(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def grow(self, count: int) -> Array:
        """Add lines, and return them to be filled."""
        old, size = self.array, len(self) + count
        if size > len(self._room):
            room = self._reserve(max(size, _with_spare(len(old))))
            _fill(room[: len(old)], old)
            self._room = room
        self.array = self._room[:size]
        return self.array[len(old) :]

    def append(self, lines: Any, count: int | None = None) -> None:
        """`lines` is spread over `count` lines, if that is given."""
        if count is None:
            _fill(self.grow(len(lines)), lines)
        else:
            self.grow(count)[:] = lines

    def truncate(self, count: int) -> None:
        self.array = self._room[:count]

    def kept(self, lines: Ids, expected: int = 0) -> "Growing":
        """A copy of the listed lines, with room for those that are `expected`."""
        copy = Growing(self._reserve(_with_spare(len(lines) + expected)))
        copy.truncate(len(lines))
        _fill(copy.array, self.array, lines)
        return copy

    def widened(self) -> "Growing":
        copy = Growing.empty(np.float64, *self.array.shape[1:])
        copy.append(self.array)
        return copy


class GrowingSparse:
    """As `Growing`."""

    def __init__(self, rows: Sparse) -> None:
        self._starts, self._columns, self._values = map(Growing, rows.rows)
        self._dims = rows.dims

    @property
    def array(self) -> Sparse:
        return Sparse(SparseRows(self._starts.array, self._columns.array, self._values.array), self._dims)

    def append(self, lines: Sparse) -> None:
        end = len(self._values)
        self._values.append(lines.rows.values)
        self._columns.append(lines.rows.columns)
        self._starts.append(lines.rows.starts[1:] + end)

    def truncate(self, count: int) -> None:
        self._starts.truncate(count + 1)
        self._columns.truncate(self._starts.array[-1])
        self._values.truncate(self._starts.array[-1])

    def kept(self, lines: Ids, expected: int = 0) -> "GrowingSparse":
        return GrowingSparse(self.array[lines])

    def widened(self) -> "GrowingSparse":
        return GrowingSparse(self.array.with_values(self._values.array.astype(np.float64)))
