"""What describes a clustering, and compares it with another."""

import numpy as np

from gougu.api.clustering import Clusters
from gougu.kernels.rows import Array, Ids


def typical_rows(found: Clusters, count: int) -> list[Ids]:
    """For each cluster, the rows nearest to its centre."""
    order = np.lexsort((found.distances, found.labels))
    ends = np.cumsum(np.bincount(found.labels, minlength=len(found.centres)))
    return [members[:count] for members in np.split(order, ends[:-1])]


def usual_centre(found: Clusters) -> Array:
    """What a cluster is told apart from. With one cluster, that is the origin."""
    return np.average(found.centres, axis=0, weights=found.sizes) * (len(found.centres) > 1)


def telling_columns(found: Clusters, count: int) -> list[Ids]:
    """For each cluster, the columns in which its centre is farthest above the others."""
    usual = usual_centre(found)
    leads = (centre - usual for centre in found.centres)
    return [(above := np.flatnonzero(lead > 0))[np.argsort(-lead[above], kind="stable")[:count]] for lead in leads]


def silhouette(apart: Array, labels: Ids) -> float:
    """From -1 to 1: how much nearer rows are to their own cluster than to the next, given all their distances."""
    _, own, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    rows = np.arange(len(own))
    sums = np.add.reduceat(apart[:, np.argsort(own)], np.cumsum(sizes) - sizes, axis=1, dtype=float)
    inside, means = (sums[rows, own] - apart[rows, rows]) / np.maximum(sizes[own] - 1, 1), sums / sizes
    means[rows, own] = np.inf
    outside = means.min(axis=1)
    widest = np.maximum(inside, outside)
    return float(np.mean((outside - inside) / np.where(widest > 0, widest, 1) * (sizes[own] > 1)))
