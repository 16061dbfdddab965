"""The k nearest rows among shards."""

from functools import partial, reduce

import numpy as np

from gougu.backends.shards import Shards
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.search import nearest as in_memory
from gougu.search.scorer import EVERY_ROW


def _in_block(
    queries: AnyRows, k: int, formula: Formula, eligible: Array, rows: AnyRows, start: int
) -> tuple[Ids, Array]:
    among = np.flatnonzero(eligible[start : start + len(rows)])
    if not len(among):
        return np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0))
    subset = EVERY_ROW if len(among) == len(rows) else among
    ids, distances = in_memory.nearest(rows, queries, min(k, len(among)), formula, None, subset)
    return ids + start, distances


def _merged(k: int, one: tuple[Ids, Array], other: tuple[Ids, Array]) -> tuple[Ids, Array]:
    ids, distances = np.hstack([one[0], other[0]]), np.hstack([one[1], other[1]])
    order = np.lexsort((ids, distances))[:, :k]
    return np.take_along_axis(ids, order, 1), np.take_along_axis(distances, order, 1)


def nearest(data: Shards, queries: AnyRows, k: int, formula: Formula, eligible: Array) -> tuple[Ids, Array]:
    return reduce(partial(_merged, k), data.each(partial(_in_block, queries, k, formula, eligible)))
