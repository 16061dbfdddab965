"""k-means, beside scikit-learn, FAISS, SuperKMeans and rabitqlib."""

from collections.abc import Callable, Iterator
from functools import partial

import faiss
import numpy as np
import rabitqlib
import superkmeans
from sklearn.cluster import KMeans

import gougu as gg
from benchmarks.race import Entrants, Race
from benchmarks.sets import METRICS, load
from benchmarks.sparse_search import tfidf
from gougu.kernels import pool

_TEN = {"n_init": 1, "max_iter": 10, "tol": 0}


def _faiss(rows: np.ndarray, count: int) -> np.ndarray:
    model = faiss.Kmeans(rows.shape[1], count, niter=10, max_points_per_centroid=len(rows), min_points_per_centroid=1)
    model.train(rows)
    return model.centroids


def _rabitqlib(rows: np.ndarray, count: int) -> np.ndarray:
    model = rabitqlib.RaBitQKMeans(rows.shape[1], count, niter=10, num_threads=pool.thread_count())
    model.train(rows)
    return model.centroids


def _superkmeans(rows: np.ndarray, count: int) -> np.ndarray:
    settings = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False}
    return superkmeans.SuperKMeans(count, rows.shape[1], n_threads=pool.thread_count(), **settings).train(rows)


def _fit(kind: type, options: dict, rows: np.ndarray, count: int) -> np.ndarray:
    return kind(count, random_state=0, **options).fit(rows).cluster_centers_


def _entrants(make: Callable, count: int, options: dict, others: dict[str, Callable], scikit: bool = True) -> Entrants:
    rows = make()
    if options:  # where a rival takes starts, it gets the same ones
        starts = rows[np.random.default_rng(0).choice(rows.shape[0], count, replace=False)]
        options = options | {"init": starts if isinstance(starts, np.ndarray) else starts.toarray()}
    rivals = ({"scikit-learn": partial(_fit, KMeans, options)} if scikit else {}) | others

    def inertia(centres: np.ndarray) -> float:
        centres, total = centres.astype(np.float64), 0.0
        for start in range(0, rows.shape[0], 10_000):
            part = rows[start : start + 10_000].astype(np.float64)
            squares = (part * part if isinstance(part, np.ndarray) else part.power(2)).sum()
            total += squares + ((centres**2).sum(axis=1) - 2 * (part @ centres.T)).min(axis=1).sum()
        return total

    ours = partial(_fit, gg.KMeans, options, rows, count)
    return Entrants(ours, {name: partial(each, rows, count) for name, each in rivals.items()}, loss=inertia)


def races() -> Iterator[Race]:
    quick = {"SuperKMeans": _superkmeans, "rabitqlib": _rabitqlib}
    for work, must, aim, settings in [
        ("1,024 clusters, 10 iterations, beside scikit-learn and FAISS", 4, 8, (1024, _TEN, {"FAISS": _faiss})),
        ("1,024 clusters, 10 iterations, beside SuperKMeans and rabitqlib", 1.3, 2, (1024, _TEN, quick, False)),
        ("20 clusters, 10 iterations", 1.5, 3, (20, _TEN, {})),
        ("100 clusters, default settings", 3, 6, (100, {}, {})),
    ]:
        for name in METRICS:
            yield Race(f"k-means: {work}", name, must, aim, partial(_entrants, partial(load, name), *settings))
    for data, make in [
        ("TF-IDF of the definitions", tfidf),
        ("the same without stop words", partial(tfidf, stop_words="english")),
    ]:
        yield Race(
            "k-means: 100 clusters, 10 iterations, sparse", data, 1.5, 3, partial(_entrants, make, 100, _TEN, {})
        )
