"""Divides rows that lie in tight, far clusters, so that each cluster is packed around its own centre.

A bound's margin grows with a row's distance from the centre. Seen from one centre, all the rows of such a
cluster lie within the margin of each other, and none can be ruled out.
"""

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.search.bound import spread_out
from gougu.search.matrix import matrix
from gougu.search.scan import choose_tile
from gougu.search.screen import pair_cost

_SAMPLE_ROWS = 128
_MOST_REGIONS = 32
_FEWEST_QUERIES = 256  # dividing the rows costs about as much as a hundred
_CHEAPEST_SCAN = 1e7  # in nanoseconds; looking for clusters takes a twentieth of this
# A tile cannot tell apart rows whose distance is under this share of the usual one.
_RESOLUTION = {"int8": 0.25, "float32": 0.01}
_TOLERABLE_SHARE = 0.01  # of pairs that it cannot tell apart


def _distances(rows: Array, others: Array | None, formula: Formula) -> Array | None:
    """Euclidean, between unit rows if under cosine."""
    if formula.family != "cosine":
        return matrix(rows, others, Formula("minkowski", 2.0), "distances", np.dtype(np.float64))
    halved_squares = matrix(rows, others, formula, "distances", np.dtype(np.float64))
    return None if halved_squares is None else np.sqrt(halved_squares)


def _landmarks(sample: Array, formula: Formula, resolution: float) -> list[int]:
    """A row from each cluster, the largest first."""
    apart = _distances(sample, None, formula)
    if apart is None:
        return []
    # One cluster may hold most pairs, so the usual distance is taken from the top of the range.
    close = apart < resolution * np.quantile(apart, 0.9, method="lower")
    if np.count_nonzero(close & (apart > 0)) < _TOLERABLE_SHARE * apart.size:
        return []
    landmarks: list[int] = []
    while len(landmarks) < _MOST_REGIONS and (sizes := close.sum(axis=1)).max() > 1:
        landmarks.append(int(sizes.argmax()))
        covered = close[landmarks[-1]].copy()
        close[covered] = close[:, covered] = False
    return landmarks


def divide(data: Array, subset: Ids, queries: int, formula: Formula) -> list[Ids]:
    """The rows of the subset, in regions. Empty if one centre will do."""
    count, dims = len(subset) or len(data), data.shape[1]
    tile = choose_tile(queries, count, data, formula) if formula.is_product and queries >= _FEWEST_QUERIES else None
    if not tile or count < 16 * _SAMPLE_ROWS or queries * count * pair_cost(tile, dims) < _CHEAPEST_SCAN:
        return []
    picked = spread_out(_SAMPLE_ROWS, count)
    sample = data[subset[picked] if len(subset) else picked]
    landmarks = sample[_landmarks(sample, formula, _RESOLUTION[tile.precision])]
    if len(landmarks) < 2:
        return []

    nearest = np.zeros(len(data), np.uint8)
    for start in range(0, len(data), 8192):
        if (apart := _distances(landmarks, data[start : start + 8192], formula)) is not None:
            nearest[start : start + 8192] = apart.argmin(axis=0)
    if len(subset):
        regions = [subset[nearest[subset] == label] for label in range(len(landmarks))]
    else:
        regions = [np.flatnonzero(nearest == label) for label in range(len(landmarks))]
    # A little of each comes first, so that every query has met its own cluster before the bulk of any other.
    pieces = [region[: len(region) // 16] for region in regions] + [region[len(region) // 16 :] for region in regions]
    return [piece for piece in pieces if len(piece)]
