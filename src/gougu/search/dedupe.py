"""Drops each row that is within a distance of an earlier row which was kept."""

from collections.abc import Callable, Iterable

import numpy as np

from gougu.kernels.jit import kernel
from gougu.kernels.rows import Array, Ids


@kernel
def _drop(left: Ids, right: Ids, distances: Array, kept: Array, originals: Ids, nearest: Array) -> None:
    """The pairs come by `left`, so a row's own fate is settled before its pairs are reached."""
    for pair in range(len(left)):
        row = right[pair]
        if kept[left[pair]] and (kept[row] or distances[pair] < nearest[row]):
            kept[row], originals[row], nearest[row] = False, left[pair], distances[pair]


def dropped_rows(count: int, stream: Callable[[Array], Iterable[tuple[Ids, Ids, Array]]]) -> tuple[Ids, Ids, Array]:
    """The dropped rows, the nearest earlier kept row of each, and the distance to it.

    `stream(wanted)` gives the pairs, as `threshold.stream` does.
    """
    kept, originals, nearest = np.ones(count, np.bool_), np.empty(count, np.int64), np.empty(count)
    # A dropped row drops no other, so it is never a query, and a crowd of copies costs no more than its size.
    for pairs in stream(kept):
        _drop(*pairs, kept, originals, nearest)
    return np.flatnonzero(~kept), originals[~kept], nearest[~kept]
