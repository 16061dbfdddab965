"""Seeded data, made to upset a screen."""

import numpy as np


def _plain(random, shape):
    return random.standard_normal(shape)


def _offset(random, shape):
    return _plain(random, shape) + 3e4 * _plain(random, shape[1])


def _uneven_norms(random, shape):
    return _plain(random, shape) * 10 ** random.uniform(-12, 12, (shape[0], 1))


def _outliers(random, shape):
    rows = _plain(random, shape)
    rows[random.integers(shape[0], size=3)] *= np.array([[1e30], [1e12], [1e-30]])
    return rows


def _dominant_columns(random, shape):
    rows = _plain(random, shape)
    rows[:, random.integers(shape[1], size=2)] *= 300
    return rows


def _far_clusters(random, shape):
    return _plain(random, shape) + 1e3 * _plain(random, (3, shape[1]))[random.integers(3, size=shape[0])]


def _ties(random, shape):
    return random.integers(-1, 2, shape).astype(float)


def _near_ties(random, shape):
    return _ties(random, shape) * (1 + 2e-7 * _plain(random, shape))


def _copies_and_zeros(random, shape):
    rows = _plain(random, (7, shape[1]))
    rows[0] = 0
    return rows[random.integers(7, size=shape[0])]


def _extreme_signs(random, shape):
    """Every code is as large as it can be, and whole runs of them agree, which is where sums overflow."""
    return random.choice([-1.0, 1.0], (shape[0], 1)) * np.where(random.random(shape) < 0.02, -1, 1)


def _spiky(random, shape):
    """Neighbouring columns that peak together, which is where a pair of products saturates."""
    rows = np.zeros(shape)
    rows[:, :2] = random.choice([-1.0, 0.0, 1.0], (shape[0], 1))
    return rows + (random.random(shape) < 0.02)


KINDS = {
    "plain": _plain,
    "offset": _offset,
    "uneven norms": _uneven_norms,
    "outliers": _outliers,
    "dominant columns": _dominant_columns,
    "far clusters": _far_clusters,
    "ties": _ties,
    "near ties": _near_ties,
    "copies and zeros": _copies_and_zeros,
    "extreme signs": _extreme_signs,
    "spiky": _spiky,
}
# Scales at which the plain kind is tried, as powers of ten.
SCALES = {np.float32: [-42, -25, -19, 19, 25, 36], np.float64: [-150, -45, 45, 150]}


def make(kind, rows, dims, dtype=np.float32, seed=0):
    return KINDS[kind](np.random.default_rng([seed, rows, dims]), (rows, dims)).astype(dtype)


def awkward_sets(rows, dims, dtype, seed=0):
    """Each kind and each scale, by name."""
    for kind in KINDS:
        yield kind, make(kind, rows, dims, dtype, seed)
    for power in SCALES[dtype]:
        yield f"1e{power}", (make("plain", rows, dims, float, seed) * 10.0**power).astype(dtype)


def embeddings(count, dims=64, seed=0):
    """Unit rows that gather around topics, as embeddings do."""
    random = np.random.default_rng(seed)
    rows = np.random.default_rng(99).normal(size=(40, dims))[random.integers(40, size=count)]
    rows += 1.3 * random.normal(size=(count, dims))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
