"""Float64 distances from NumPy and SciPy, against which every entrant's answer is checked."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

CHECKED = 20  # the queries whose answers are checked


def distances(queries: np.ndarray, data: np.ndarray, metric: str, **options: float) -> np.ndarray:
    """From each of the checked queries to every row."""
    first, rows = queries[:CHECKED].astype(np.float64), data.astype(np.float64)
    return -first @ rows.T if metric == "dot" else cdist(first, rows, metric, **options)


def recall(ids: np.ndarray, truth: np.ndarray) -> float:
    """Counted by distance, so that a tie is no miss."""
    ids = ids[: len(truth)]
    k = ids.shape[1]
    kth = np.partition(truth, k - 1)[:, k - 1 : k]
    within_reach = np.take_along_axis(truth, ids, axis=1) <= kth + 1e-12 * (1 + np.abs(kth))
    repeats = np.count_nonzero(np.diff(np.sort(ids)) == 0)
    return (np.count_nonzero(within_reach) - repeats) / ids.size


def agreement(values: np.ndarray, truth: np.ndarray) -> float:
    return float(np.isclose(values[: len(truth)], truth, rtol=1e-5, atol=1e-5).mean())


def either_of(*truths: np.ndarray) -> Callable[[np.ndarray], float]:
    """For a race whose yardstick computes something else than gougu does."""
    return lambda values: max(agreement(values, truth) for truth in truths)
