"""A rating from those of the most similar rows that have one in its column.

Which rows those are differs for each rating, so no table of neighbours would do. A block of rows at a time is
compared with all the others instead.
"""

from contextlib import nullcontext
from functools import partial

import numpy as np

from gougu.kernels import pool
from gougu.kernels.jit import kernel
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import Sparse, SparseRows
from gougu.recommend.similarity import Comparison, Table
from gougu.search import heap

_ENTRIES_AT_ONCE = 1 << 22


@kernel
def _weigh(
    similarities: Array,
    lines: Ids,
    rows: Ids,
    columns: Ids,
    raters: SparseRows,
    k: int,
    keys: Array,
    places: Ids,
    out: Array,
) -> None:
    for pair in range(len(lines)):
        line, count = similarities[lines[pair]], 0
        for at in range(raters.starts[columns[pair]], raters.starts[columns[pair] + 1]):
            keys[count], places[count] = -line[raters.columns[at]], at
            count += (keys[count] < 0) & (raters.columns[at] != rows[pair])
        if count > k:
            heap.select(keys, places, count, k)
        total = weight = 0.0
        for at in range(min(count, k)):
            total, weight = total - keys[at] * raters.values[places[at]], weight - keys[at]
        out[pair, 0], out[pair, 1] = total, weight


def weighted_sums(comparison: Comparison, raters: Sparse, rows: Ids, columns: Ids, k: int) -> tuple[Array, Array]:
    """For each pair, the sum of its neighbours' ratings times their similarity, and the sum of those similarities.

    `raters` lists the ratings by column.
    """
    order, sums = np.argsort(rows, kind="stable"), np.empty((len(rows), 2))
    rows, columns = rows[order], columns[order]
    asked, lines = np.unique(rows, return_inverse=True)
    scan, size = comparison.scan(comparison.rows[asked]), _ENTRIES_AT_ONCE // raters.dims + 1

    def weigh(table: Table, first: int, start: int, stop: int) -> None:
        part = slice(first + start, first + stop)
        scratch = (np.empty(raters.dims + 1), np.empty(raters.dims + 1, np.int64))
        _weigh(
            table.entries, lines[part] - table.first, rows[part], columns[part], raters.rows, k, *scratch, sums[part]
        )

    for first in range(0, len(asked), size):
        block = range(first, min(first + size, len(asked)))
        table = Table(np.zeros((len(block), raters.dims)), first)
        scan.run(partial(nullcontext, table), block)  # type: ignore[arg-type]
        start, stop = np.searchsorted(lines, [block.start, block.stop])
        pool.run_in_slices(
            partial(weigh, table, start), stop - start, pool.step_size(stop - start, 20 * raters.size / len(raters))
        )
    unsorted = np.empty_like(sums)
    unsorted[order] = sums
    return unsorted[:, 0], unsorted[:, 1]
