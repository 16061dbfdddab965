"""Matrices, `normalize` and single pairs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

import gougu as gg
from benchmarks import oracle
from benchmarks.race import Entrants, Race
from benchmarks.sets import METRICS, load


def _sides(name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    return load(name)[:count], load(name)[count : 2 * count]


def _product_matrix(name: str, metric: str) -> Entrants:
    X, Y = _sides(name, 5000)
    accuracy = oracle.either_of(oracle.distances(X, Y, metric), -oracle.distances(X, Y, "dot"))
    return Entrants(lambda: gg.distances(X, Y, metric=metric), {"bare sgemm": lambda: X @ Y.T}, accuracy)


def _manhattan_matrix(name: str) -> Entrants:
    X, Y = _sides(name, 2000)
    rivals = {
        "FAISS": lambda: faiss.pairwise_distances(X, Y, faiss.METRIC_L1),
        "SciPy": lambda: cdist(X, Y, "cityblock"),
    }
    accuracy = partial(oracle.agreement, truth=oracle.distances(X, Y, "cityblock"))
    return Entrants(lambda: gg.distances(X, Y, metric="manhattan"), rivals, accuracy)


def _minkowski_matrix(name: str, p: float) -> Entrants:
    X, Y = _sides(name, 2000)
    rivals = {"our Manhattan": lambda: gg.distances(X, Y, metric="manhattan")}
    accuracy = oracle.either_of(oracle.distances(X, Y, "minkowski", p=p), oracle.distances(X, Y, "cityblock"))
    return Entrants(lambda: gg.distances(X, Y, metric=gg.minkowski(p)), rivals, accuracy)


def _normalize(name: str) -> Entrants:
    rows = load(name)
    first = rows[: oracle.CHECKED].astype(np.float64)
    accuracy = partial(oracle.agreement, truth=first / np.linalg.norm(first, axis=1, keepdims=True))
    return Entrants(lambda: gg.normalize(rows), {"scikit-learn": lambda: normalize(rows)}, accuracy)


def _one_pair() -> Entrants:
    u, v = load("wordnet").ravel()[:2000].astype(np.float64).reshape(2, 1000)
    calls = 10_000

    def ours() -> list[Any]:
        return [gg.distances(u, v) for _ in range(calls)]

    def rival() -> list[Any]:
        return [np.linalg.norm(u - v) for _ in range(calls)]

    truth = oracle.distances(u[None], v[None], "euclidean")[0]
    return Entrants(ours, {"NumPy": rival}, lambda values: oracle.agreement(np.array(values), truth), calls)


def races() -> Iterator[Race]:
    for metric, title in (("cosine", "Cosine"), ("euclidean", "Euclidean")):
        for name in METRICS:
            yield Race(f"{title} matrix, 5,000 x 5,000", name, 0.85, 1, partial(_product_matrix, name, metric))
    for name in METRICS:
        yield Race("Manhattan matrix, 2,000 x 2,000", name, 2, 3, partial(_manhattan_matrix, name))
    for title, p in (("Chebyshev", np.inf), ("Minkowski p=3", 3)):
        yield Race(f"{title} matrix, 2,000 x 2,000", "wordnet", 0.5, None, partial(_minkowski_matrix, "wordnet", p))
    for name in METRICS:
        yield Race("`normalize`", name, 2, 3, partial(_normalize, name))
    yield Race("One pair, 1,000 float64 values", "wordnet", 1, 2, _one_pair)
