"""A bonus for being unlike what a user knows."""

from typing import Any

import numpy as np

from gougu.api.inputs import as_input, as_list, require_finite
from gougu.api.measure import paired_distances
from gougu.api.neighbourhood import require_amount
from gougu.kernels.rows import Array


def with_bonus(scores: Array, distances: Array, weight: float) -> Array:
    """Along the last axis. Scores of minus infinity, which mark items that are ruled out, take no part."""
    counts = scores > -np.inf
    span = scores.max(axis=-1, keepdims=True, initial=-np.inf) - scores.min(
        axis=-1, keepdims=True, where=counts, initial=np.inf
    )
    farthest = distances.max(axis=-1, keepdims=True, where=counts, initial=0)
    return scores + weight * np.where(span > 0, span, 1) * (distances / np.where(farthest > 0, farthest, 1))


def add_exploration(scores: Any, user: Any, items: Any, *, weight: float) -> Array:
    """Any ranker's `scores` (n,), plus a bonus that grows with the distance from `user` (d,) to `items` (n, d).

    The farthest item gains `weight` times the range of the scores, so the ranker's units do not matter. At 0 nothing
    changes, and at 1 distance counts about as much as the scores do. A score of minus infinity stays so.

    >>> add_exploration([3, 2, 1], [0, 0], [[0, 0], [1, 0], [4, 0]], weight=0.5).tolist()
    [3.0, 2.25, 2.0]
    """
    weight, values = require_amount("weight", weight), as_list("scores", scores).astype(np.float64)
    own, vectors = as_input("user", user), as_input("items", items)
    require_finite(own, vectors)
    if len(values) != len(vectors.rows):
        raise ValueError(f"scores must hold one number for each of the {len(vectors.rows):,} items")
    if own.rows.shape != (1, vectors.rows.shape[1]):
        raise ValueError(f"user must be one vector of {vectors.rows.shape[1]:,} values, as the items are")
    for row in np.flatnonzero(~(values < np.inf))[:1]:
        raise ValueError(f"scores row {row} holds {values[row]}; give an item that is ruled out minus infinity")
    point = np.ravel(own.rows if isinstance(own.rows, np.ndarray) else own.rows.to_scipy().toarray())
    return with_bonus(values, np.ravel(paired_distances(point, items, metric="euclidean")), weight)
