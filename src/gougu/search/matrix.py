"""Full matrices. The tile writes the entries itself, and the collector redoes those that it doubts."""

import math
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import kernel, with_methods
from gougu.kernels.layout import Output
from gougu.kernels.rows import AnyRows, Array
from gougu.kernels.sparse import Sparse
from gougu.search.scan import Scan
from gougu.search.scorer import Scorer
from gougu.search.sparse_scan import SparseScan

_NARROW = 32  # with fewer rows than this a tile is mostly padding, so the two sides change places
_BAND = 64  # the side of a square that is mirrored within the first-level cache


@with_methods
class Matrix(NamedTuple):
    entries: Array
    overflowed: Array
    trusted_above: float = math.inf

    def cutoff(self, query: int) -> np.float32:
        return np.float32(self.trusted_above)

    def offer(self, scorer: Scorer, query: int, row: int, low: np.float32, high: np.float32) -> None:
        self.accept(query, row, scorer.distance(query, row, row))

    def accept(self, query: int, row: int, distance: float) -> bool:
        self.entries[query, row] = distance
        if math.isinf(self.entries[query, row]):
            self.overflowed[0] = True
        return True


@kernel
def _mirror(entries: Array, start: int, stop: int) -> None:
    """Fill rows `start` to `stop`, left of the diagonal, from the upper half."""
    for first_column in range(0, stop, _BAND):
        for row in range(start, stop):
            for column in range(first_column, min(first_column + _BAND, row)):
                entries[row, column] = entries[column, row]


def matrix(
    queries: AnyRows, data: AnyRows | None, formula: Formula, output: Output, dtype: np.dtype[np.floating]
) -> Array | None:
    """Each query against each row, or each other query. None if an entry is too large for `dtype`."""
    if data is not None and len(data) < min(len(queries), _NARROW):
        turned = matrix(data, queries, formula, output, dtype)
        return None if turned is None else np.ascontiguousarray(turned.T)
    entries = np.empty((len(queries), len(queries if data is None else data)), dtype)
    collector = Matrix(entries, np.zeros(1, np.bool_))
    rows, asked = (queries, None) if data is None else (data, queries)
    if isinstance(rows, Sparse):
        sparse_scan = SparseScan(rows, asked, formula, matrix=entries)
        sparse_scan.run(lambda: nullcontext(collector._replace(trusted_above=sparse_scan.trusted_above)))
    else:
        assert not isinstance(asked, Sparse)
        scan = Scan(rows, asked, formula, matrix=entries, output=output)
        # Two threads that write along one line of a new matrix wait for the same pages.
        scan.run(lambda: nullcontext(collector), sharing_cost=entries.strides[0] / 4)
    if data is None:
        pool.run_in_slices(partial(_mirror, entries), len(entries), 4 * _BAND)
    if isinstance(rows, Sparse) and output == "similarities":
        formula.write_similarities(entries, entries)
    return None if collector.overflowed[0] else entries
