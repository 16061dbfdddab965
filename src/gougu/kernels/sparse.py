"""Sparse rows, as kernels and routines read them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gougu.kernels.routines import Bytes, Float64s, Int, Int64s, Real, Uint32s
from gougu.kernels.vector import Value, Variable, loop, multiply_add, repeat_while, smaller, where

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PAST_THE_END = 2**32
LINE_VALUES = 8  # float64 values in a cache line
_AHEAD = 24  # stored values


class SparseRows(NamedTuple):
    """Compressed rows. Within a row the columns rise, and none is repeated."""

    starts: Int64s
    columns: Uint32s
    values: Bytes  # to a kernel, float32 or float64


@dataclass(frozen=True)
class Sparse:
    """Sparse rows that answer the few questions which are asked of an array."""

    rows: SparseRows
    dims: int

    @staticmethod
    def of(matrix: Any, dtype: DTypeLike) -> "Sparse":
        """From a SciPy CSR or CSC matrix in canonical form, whose arrays it may share."""
        count = matrix.indptr[-1]
        indices = matrix.indices[:count]
        columns = indices.view(np.uint32) if indices.dtype == np.int32 else indices
        arrays = (matrix.indptr, np.int64), (columns, np.uint32), (matrix.data[:count], dtype)
        rows = SparseRows(*(np.require(array, kind, ["C", "A", "W"]) for array, kind in arrays))
        return Sparse(rows, matrix.shape[matrix.format == "csr"])

    @staticmethod
    def stacked(parts: Sequence["Sparse"]) -> "Sparse":
        lengths, columns, values = zip(*((np.diff(part.rows.starts), *part.rows[1:]) for part in parts), strict=True)
        starts = np.append(0, np.cumsum(np.concatenate(lengths)))
        return Sparse(SparseRows(starts, np.concatenate(columns), np.concatenate(values)), parts[0].dims)

    def to_scipy(self) -> "csr_array[Any]":
        from scipy.sparse import csr_array

        starts, columns, values = self.rows
        narrow = max(*self.shape, self.size) < 2**31
        indices = (columns.view(np.int32), starts.astype(np.int32)) if narrow else (columns.astype(np.int64), starts)
        return csr_array((values, *indices), self.shape)

    def __getitem__(self, rows: NDArray[np.int64]) -> "Sparse":
        return Sparse.of(self.to_scipy()[rows], self.dtype)

    def transposed(self) -> "Sparse":
        return Sparse.of(self.to_scipy().tocsc(), self.dtype)

    def with_values(self, values: NDArray[Any]) -> "Sparse":
        return replace(self, rows=self.rows._replace(values=values))

    def row_of_each_value(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(len(self)), np.diff(self.rows.starts))

    def reduce_rows(self, combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """Combine one number for each stored value into one for each row. An empty row gives 0."""
        starts, out = self.rows.starts, np.zeros(len(self), values.dtype)
        filled = starts[:-1] < starts[1:]
        out[filled] = combine.reduceat(values, starts[:-1][filled])
        return out

    def __len__(self) -> int:
        return len(self.rows.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dims

    @property
    def size(self) -> int:
        return len(self.rows.values)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.values.dtype


def merge(sides: list[tuple[SparseRows, Value]], dtypes: Sequence[DTypeLike]) -> Iterator[tuple[Value, list[Value]]]:
    """Emit a loop over the columns that either of two rows holds. Yields the column, and both float64 values."""
    places = [Variable(rows.starts[row]) for rows, row in sides]
    ends = [rows.starts[row + 1] for rows, row in sides]
    for _ in repeat_while(lambda: (places[0].value < ends[0]) | (places[1].value < ends[1])):
        heads = []
        for (rows, _), dtype, place, end in zip(sides, dtypes, places, ends, strict=True):
            # A row that has run out reads from `starts`, which is never empty. A branch would be mispredicted.
            alive = place.value < end
            column = (rows.columns + place.value).if_else(alive, rows.starts)[0].astype(np.int64)
            value = (rows.values.cast(dtype) + place.value).if_else(alive, rows.starts)[0].astype(np.float64)
            heads.append((where(alive, column, _PAST_THE_END), value))
        lowest = smaller(heads[0][0], heads[1][0])
        yield lowest, [where(column.equals(lowest), value, 0) for column, value in heads]
        for place, (column, _) in zip(places, heads, strict=True):
            place.value += column.equals(lowest).astype(np.int64)


def subtract_lines(
    data: SparseRows,
    row: Int,
    size: Int,
    scale: Real,
    lines: Float64s,
    width: Int,
    offsets: Float64s,
    out: Float64s,
    *,
    dtype: np.dtype[Any],
) -> None:
    """Write the offsets, less a scaled row's product with dense `lines`: one for each column, in whole cache lines."""
    for first in loop(0, width, LINE_VALUES):
        total = Variable((offsets + first).load(LINE_VALUES))
        for entry in loop(data.starts[row], data.starts[row + 1]):
            line, upcoming = (
                lines + (data.columns[at].astype(np.int64) * width + first)
                for at in (entry, smaller(entry + _AHEAD, size - 1))
            )
            upcoming.prefetch()
            own = data.values.cast(dtype)[entry].astype(np.float64) * scale
            total.value = multiply_add(line.load(LINE_VALUES), -own, total.value)
        out[first] = total.value
