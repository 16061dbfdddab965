"""Columns' moments and quantiles among shards. They equal those of the same rows in memory, to the last bit."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gougu.backends.shards import Shards
from gougu.kernels import pool
from gougu.kernels.rows import Array, NotFiniteError, working_type
from gougu.space import digits, statistics
from gougu.space.steps import Steps


def _totals(rows: Shards, steps: Steps) -> Array:
    size = statistics.piece_rows(rows.dims)  # sums are rounded piece by piece, so blocks must hold whole pieces
    cuts = sorted({*(cut // size * size for cut in rows.cuts()), len(rows)})
    return np.concatenate([own for _, own in rows.each(partial(statistics.piece_totals, steps=steps), cuts)])


def moments(rows: Shards, steps: Steps) -> statistics.Moments:
    return statistics.dense_moments(rows, steps, partial(_totals, rows))


def _tally(prefixes: Array, shift: int, rows: Array) -> Array:
    if not np.isfinite(rows).all():
        raise NotFiniteError
    values = np.ascontiguousarray(rows, working_type(rows))
    counts = np.zeros((*prefixes.shape, digits.BASE), np.uint32)
    work = partial(digits.tally, values.view(f"i{values.itemsize}"), np.array(prefixes), shift, counts)
    pool.run_in_slices(work, rows.shape[1], 16)
    return counts


def _order_statistics(rows: Shards, ranks: list[int]) -> Array:
    """A byte at a time: each pass counts the next byte of the values that begin as the wanted one does."""
    dtype = np.result_type(np.float32, rows.dtype)
    prefixes, left = np.zeros((rows.dims, len(ranks)), np.int64), np.tile(ranks, (rows.dims, 1))
    for shift in range(8 * dtype.itemsize - 8, -1, -8):
        counts = np.zeros((*prefixes.shape, digits.BASE), np.int64)
        for _, own in rows.each(partial(_tally, prefixes, shift)):
            counts += own
        is_passed = counts.cumsum(axis=2) <= left[..., None]
        left = left - counts.sum(axis=2, where=is_passed)
        prefixes = prefixes << 8 | is_passed.sum(axis=2)
    return digits.values_of(prefixes.T, dtype)


def quantiles(rows: Shards, shares: Sequence[float]) -> list[Array]:
    return statistics.between_ranks(len(rows), shares, partial(_order_statistics, rows))
