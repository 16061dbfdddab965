"""Drops each row that is within a distance of an earlier row which was kept."""

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.jit import kernel
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.search import threshold
from gougu.search.scan import Progress


@kernel
def _drop(left: Ids, right: Ids, distances: Array, kept: Array, originals: Ids, nearest: Array) -> None:
    """The pairs come by `left`, so a row's own fate is settled before its pairs are reached."""
    for pair in range(len(left)):
        row = right[pair]
        if kept[left[pair]] and (kept[row] or distances[pair] < nearest[row]):
            kept[row], originals[row], nearest[row] = False, left[pair], distances[pair]


def dropped_rows(data: AnyRows, limit: float, formula: Formula, progress: Progress | None) -> tuple[Ids, Ids, Array]:
    """The dropped rows, the nearest earlier kept row of each, and the distance to it."""
    kept, originals, nearest = np.ones(len(data), np.bool_), np.empty(len(data), np.int64), np.empty(len(data))
    # A dropped row drops no other, so it is never a query, and a crowd of copies costs no more than its size.
    for pairs in threshold.stream(data, None, limit, formula, progress, wanted=kept):
        _drop(*pairs, kept, originals, nearest)
    return np.flatnonzero(~kept), originals[~kept], nearest[~kept]
