"""Two shapes of search that the collector of nearest rows is slow at: k=1 among few rows, and most of the rows."""

import math

import numpy as np

from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids, NotFiniteError
from gougu.search.matrix import matrix
from gougu.search.scan import Meter, Progress
from gougu.search.short_centres import centre_scan_for

_MOST_CENTRES, _FEWEST_QUERIES = 4096, 20_000
_FEWEST_SORTED, _SORTED_AT_ONCE = 1 << 16, 1 << 19  # entries


def _nearest_centres(data: Array, queries: Array, formula: Formula) -> tuple[Ids, Array]:
    if not np.isfinite(centres := np.array(data, np.float64, order="C")).all():
        raise NotFiniteError
    scan = centre_scan_for(queries, formula, len(data), repeated=False)
    return scan.assign(centres)[:, None], scan.distances()[:, None]


def _sort_lines(apart: Array, ids: Ids, distances: Array) -> None:
    k = ids.shape[1]

    def sort(start: int, stop: int) -> None:
        own = apart[start:stop]
        order = own.argsort()[:, : k + 1]
        ranked = np.take_along_axis(own, order, 1)
        tied = np.flatnonzero((ranked[:, 1:] == ranked[:, :-1]).any(axis=1))
        order[tied] = own[tied].argsort(kind="stable")[:, : k + 1]  # several times slower, so only where it matters
        ids[start:stop], distances[start:stop] = order[:, :k], ranked[:, :k]

    pool.run_in_slices(sort, len(apart), pool.step_size(len(apart), 30 * apart.shape[1]))


def _by_sorting(
    data: Array, queries: Array | None, k: int, formula: Formula, progress: Progress | None
) -> tuple[Ids, Array] | None:
    """A float64 matrix holds the exact routine's distances."""
    asked = data if queries is None else queries
    ids, distances, meter = np.empty((len(asked), k), np.int64), np.empty((len(asked), k)), Meter(progress, len(asked))
    size = max(_SORTED_AT_ONCE // len(data), len(asked) // 16, 1)
    for start in range(0, len(asked), size):
        own = slice(start, start + size)
        if (apart := matrix(asked[own], data, formula, "distances", np.dtype(np.float64))) is None:
            return None
        if queries is None:
            np.fill_diagonal(apart[:, own], math.inf)
        _sort_lines(apart, ids[own], distances[own])
        meter.add(len(apart))
    return ids, distances


def nearest(
    data: Array, queries: Array | None, k: int, formula: Formula, progress: Progress | None
) -> tuple[Ids, Array] | None:
    """None for any other shape."""
    count, has_means = len(data if queries is None else queries), formula.is_product and formula.family != "dot"
    if k == 1 and queries is not None and has_means and len(data) <= _MOST_CENTRES and count >= _FEWEST_QUERIES:
        return _nearest_centres(data, queries, formula)
    if k >= max(len(data) / 12, 64) and count * len(data) >= _FEWEST_SORTED:
        return _by_sorting(data, queries, k, formula, progress)
    return None
