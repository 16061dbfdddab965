"""The direct formulas in NumPy's float64, and a comparator that allows for their rounding."""

import numpy as np

import gougu as gg

# Each metric by a name for test ids, with its Minkowski exponent.
EXPONENTS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "p3": 3, "p2.5": 2.5}
PRODUCTS = ["cosine", "dot", "euclidean"]
METRICS = ["cosine", "dot", *EXPONENTS]


def metric(name):
    return gg.minkowski(EXPONENTS[name]) if name.startswith("p") else name


def norms(vectors, p=2):
    """Along the last axis. Dividing by the peak keeps huge and tiny values in range."""
    sizes = np.abs(np.asarray(vectors, np.float64))
    peaks = sizes.max(axis=-1)
    return peaks * np.linalg.norm(sizes / np.where(peaks > 0, peaks, 1)[..., None], p, axis=-1)


def unit(rows):
    lengths = norms(rows)
    return np.asarray(rows, np.float64) / np.where(lengths > 0, lengths, 1)[:, None]


def distances(queries, data, name):
    queries, data = np.asarray(queries, np.float64), np.asarray(data, np.float64)
    if name == "cosine":
        return 1 + distances(unit(queries), unit(data), "dot")
    if name == "dot":
        return np.array([-(data * query).sum(axis=1) for query in queries])
    return np.array([norms(data - query, EXPONENTS[name]) for query in queries])


def scales(queries, data, name):
    """What each pair's error is measured against."""
    if name == "cosine":
        return np.ones((len(queries), len(data)))
    return np.outer(norms(queries), norms(data)) if name == "dot" else distances(queries, data, name)


def assert_nearest(ids, reported, truth, tolerance):
    """Each distance is its row's own, the order is by distance and then row, and no nearer row is left out."""
    tolerance = np.broadcast_to(tolerance, truth.shape)
    for found, distances_found, true, slack in zip(ids, reported, truth, tolerance, strict=True):
        assert len(set(found)) == len(found), "a row is returned twice"
        assert (np.abs(distances_found - true[found]) <= slack[found]).all(), "a distance is wrong"
        in_order = list(zip(distances_found, found, strict=True))
        assert in_order == sorted(in_order), "out of order"
        assert (np.delete(true + slack, found) >= distances_found[-1]).all(), "a nearer row is missing"


def exact_matrix(queries, data, name):
    """gougu's own exact routine on every pair, with no tile in the way. Every path must equal it bit for bit."""
    return np.array([gg.paired_distances(query, data, metric=metric(name)) for query in queries])
