"""Finds rows that repeat earlier ones. Copies tie under every metric, so no bound can thin them out."""

import math

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.search.bound import spread_out
from gougu.search.scorer import EVERY_ROW, paired

_SAMPLE_ROWS = 1024


def fingerprints(data: AnyRows, rows: Ids | None = None, *, strict: bool = True) -> Array:
    """A number that is the same for equal rows, and seldom for others."""
    if isinstance(data, Sparse):
        by_column = data.with_values(2 + np.sin(data.rows.columns, dtype=data.dtype))
        return paired(by_column, data, Formula("dot"), strict=strict)
    weights = np.random.default_rng(0).uniform(1, 2, data.shape[1])
    pairs = None if rows is None else (rows, rows)
    return paired(np.broadcast_to(weights, data.shape), data, Formula("dot"), pairs, strict=strict)


def suspects(prints: Array, keep: int) -> tuple[Ids, Ids]:
    """The rows whose fingerprint more than `keep` rows have, group by group, and each one's group's first row."""
    order = np.argsort(prints, kind="stable")
    prints = prints[order]
    starts = np.flatnonzero(np.append(True, prints[1:] != prints[:-1]))
    sizes = np.diff(starts, append=len(order))
    crowded = sizes > keep
    return order[np.repeat(crowded, sizes)], np.repeat(order[starts[crowded]], sizes[crowded])


def are_equal(left: AnyRows, right: AnyRows, pairs: tuple[Ids, Ids] | None = None) -> Array:
    return paired(left, right, Formula("minkowski", math.inf), pairs) == 0


def surplus(data: AnyRows, keep: int) -> tuple[Ids, Ids]:
    """Rows that have `keep` earlier copies or more, and for each of them the last of those `keep`."""
    members, leaders = suspects(fingerprints(data), keep)
    equal = are_equal(data, data, (leaders, members))
    members, leaders = members[equal], leaders[equal]
    places = np.arange(len(members))
    leader_places = np.maximum.accumulate(np.where(members == leaders, places, 0))
    extra = places - leader_places >= keep
    return members[extra], members[leader_places[extra] + keep - 1]


def without(rows: Ids, count: int) -> Ids:
    """The subset that leaves these rows out."""
    return np.delete(np.arange(count), rows) if len(rows) else EVERY_ROW


def without_crowds(data: Array, keep: int) -> Ids:
    """The rows less their surplus copies, if a sample shows that some row fills a large share of the data."""
    if len(data) < 4 * _SAMPLE_ROWS:
        return EVERY_ROW
    sample = np.sort(fingerprints(data, spread_out(_SAMPLE_ROWS, len(data))))
    crowded = (sample[3:] == sample[:-3]).any()
    return without(surplus(data, keep)[0], len(data)) if crowded else EVERY_ROW
