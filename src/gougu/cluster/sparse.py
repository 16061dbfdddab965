"""Sparse rows for k-means. The centres stay sparse too, so no step takes time in proportion to clusters x columns."""

import numpy as np

from gougu.cluster.points import Points
from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import as_index, lowest_bit, prefetch
from gougu.kernels.jit import kernel
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import Sparse, SparseRows
from gougu.search.scorer import norms
from gougu.search.sparse_centres import SparseCentreScan
from gougu.search.unit import sparse_unit_rows


@kernel
def _list_members(labels: Ids, data: SparseRows, ends: Ids, members: Ids, room: Ids) -> None:
    for row in range(len(labels)):
        members[ends[labels[row]]] = row
        ends[labels[row]] += 1
        room[labels[row]] += data.starts[row + 1] - data.starts[row]


@kernel
def _add_up(
    data: SparseRows,
    factors: Array,
    members: Ids,
    divisor: float,
    sums: Array,
    held: Ids,
    columns: Array,
    values: Array,
) -> int:
    """Write the sum of some rows, and return its length. `sums`, and the bits in `held`, are left at zero."""
    for at, row in enumerate(members):
        prefetch(data.starts, members[min(at + 8, len(members) - 1)])
        upcoming = data.starts[members[min(at + 4, len(members) - 1)]]
        prefetch(data.columns, upcoming)
        prefetch(data.values, upcoming)
        for entry in range(data.starts[row], data.starts[row + 1]):
            column = data.columns[entry]
            sums[column] += data.values[entry] * factors[row]
            held[column >> 6] |= 1 << as_index(column & 63)
    length = 0
    for word in range(len(held)):
        while held[word]:
            column = 64 * word + lowest_bit(held[word])
            columns[length], values[length] = column, sums[column] / divisor
            length += sums[column] != 0
            sums[column], held[word] = 0, held[word] & (held[word] - 1)
    return length


def _lines(rows: Sparse) -> list[tuple[Array, Array]]:
    starts, columns, values = rows.rows
    return list(zip(np.split(columns, starts[1:-1]), np.split(values, starts[1:-1]), strict=True))


def _joined(lines: list[tuple[Array, Array]], dims: int) -> Sparse:
    starts = np.cumsum([0, *(len(columns) for columns, _ in lines)])
    return Sparse(SparseRows(starts, *map(np.concatenate, zip(*lines, strict=True))), dims)


class SparsePoints(Points[Sparse]):
    def __init__(self, rows: Sparse, weights: Array, formula: Formula) -> None:
        super().__init__(rows, weights, formula)
        self._scan = SparseCentreScan(rows, formula)
        if self.is_spherical:
            self.weigh_by_direction(norms(rows))

    def centres_at(self, rows: Ids) -> Sparse:
        chosen = self.rows[rows]
        centres = chosen.with_values(chosen.rows.values.astype(np.float64))
        return sparse_unit_rows(centres) if self.is_spherical else centres

    def replaced(self, centres: Sparse, places: Ids, others: Sparse) -> Sparse:
        lines = _lines(centres)
        for place, line in zip(places, _lines(others), strict=True):
            lines[place] = line
        return _joined(lines, centres.dims)

    def assign(self, centres: Sparse) -> Ids:
        labels, self._distances = self._scan.assign(centres)
        return labels

    def reassign(self, centres: Sparse, drifts: Array) -> Ids:
        return self.assign(centres)

    def distances(self) -> Array:
        return self._distances

    def means(self, labels: Ids, totals: Array, centres: Sparse) -> Sparse:
        count, data, lines = len(centres), self.rows.rows, _lines(centres)
        sizes = np.bincount(labels, minlength=count)
        ends, members, room = np.cumsum(sizes) - sizes, np.empty_like(labels), np.zeros_like(sizes)
        _list_members(labels, data, ends, members, room)

        def add_up(start: int, stop: int) -> None:
            scratch = np.zeros(centres.dims), np.zeros(centres.dims // 64 + 1, np.int64)
            for cluster in start + np.flatnonzero(totals[start:stop]):
                own, most = members[ends[cluster] - sizes[cluster] : ends[cluster]], min(room[cluster], centres.dims)
                columns, values = np.empty(most, np.uint32), np.empty(most)
                length = _add_up(data, self._factors, own, float(totals[cluster]), *scratch, columns, values)
                if length or not self.is_spherical:
                    lines[cluster] = columns[:length], values[:length]

        pool.run_in_slices(add_up, count, pool.step_size(count, (5 * self.rows.size + 1) / count + centres.dims / 50))
        means = _joined(lines, centres.dims)
        if not np.isfinite(means.rows.values).all():
            raise OverflowError
        return sparse_unit_rows(means) if self.is_spherical else means
