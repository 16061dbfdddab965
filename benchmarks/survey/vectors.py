"""The functions that measure, search, cluster and read."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from sklearn import cluster, metrics, neighbors, preprocessing

import gougu as gg
from benchmarks.race import Entrants, Race
from benchmarks.survey.inputs import MODELS, TINY, Shape, floats, path, race, rows_of
from gougu.sklearn import KNeighborsTransformer

_PLANE, _LONG, _SPARSE = (5_000_000, 2, "float64"), (5_000_000, 16, "uint8"), (30_000, 50_000, "sparse")
_MIDDLING = [(100_000, 97, "float16"), (100_000, 97, "float64"), (20_000, 1536, "float32"), (8000, 4096, "uint8")]


def _knn(shape: Shape, asked: int, k: int = 10) -> Entrants:
    rows = rows_of(shape)
    queries, k = rows_of(shape, asked, 1) if asked else None, min(k, shape[0] - 1)
    others, their_k = (queries, k) if asked else (rows, k + 1)
    if shape[2] == "sparse":
        finder = neighbors.NearestNeighbors(n_neighbors=k, metric="cosine", n_jobs=-1)
        return Entrants(
            partial(gg.knn, rows, queries, metric="cosine"),
            {"scikit-learn": lambda: finder.fit(rows).kneighbors(queries)},
        )
    rivals = {}
    if shape[1] < 8:
        rivals["SciPy's kd-tree"] = lambda: cKDTree(rows, balanced_tree=False).query(others, their_k, workers=-1)
    if shape[0] * len(others) < 3e9:
        rivals["FAISS"] = lambda: faiss.knn(floats(others), floats(rows), their_k)
    return Entrants(partial(gg.knn, rows, queries, k=k, metric="euclidean"), rivals)


def _close_pairs(rows: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    if rows.shape[1] < 8:
        return tuple(cKDTree(rows, balanced_tree=False).query_pairs(limit, output_type="ndarray").T)
    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows := floats(rows))
    ends, _, found = index.range_search(rows, limit**2)
    return np.arange(len(rows)).repeat(np.diff(ends.astype(int))), found


def _threshold(shape: Shape, as_groups: bool) -> Entrants:
    rows = rows_of(shape)
    limit = float(np.median(gg.knn(rows, rows[:200], k=3, metric="euclidean").distances[:, 2]))

    def rival() -> Any:
        pairs = _close_pairs(rows, limit)
        return as_groups and connected_components(sparse.coo_array((np.ones(len(pairs[0])), pairs), (len(rows),) * 2))

    ours = partial(gg.duplicate_groups if as_groups else gg.within, rows, metric="euclidean", max_distance=limit)
    return Entrants(ours, {"SciPy" if shape[1] < 8 else "FAISS": rival})


def _matrix(shape: Shape, metric: str) -> Entrants:
    left, right = rows_of(shape), rows_of(shape, seed=1)
    return Entrants(
        partial(gg.distances, left, right, metric=metric),
        {"scikit-learn": partial(metrics.pairwise_distances, left, right, metric)},
    )


def _similarities(shape: Shape) -> Entrants:
    rows = rows_of(shape)
    return Entrants(partial(gg.similarities, rows), {"scikit-learn": partial(metrics.pairwise.cosine_similarity, rows)})


def _paired(shape: Shape) -> Entrants:
    left, right = rows_of(shape), rows_of(shape, seed=1)
    wide = np.result_type(left, np.float32)
    return Entrants(
        partial(gg.paired_distances, left, right, metric="euclidean"),
        {"NumPy": lambda: np.linalg.norm(np.subtract(left, right, dtype=wide), axis=1)},
    )


def _normalize(shape: Shape) -> Entrants:
    rows = rows_of(shape)
    return Entrants(partial(gg.normalize, rows), {"scikit-learn": partial(preprocessing.normalize, rows)})


def _scale(shape: Shape) -> Entrants:
    rows = rows_of(shape)
    return Entrants(
        lambda: gg.Space("euclidean", scale="zscore").fit_transform(rows),
        {"scikit-learn": lambda: preprocessing.StandardScaler().fit_transform(rows)},
    )


def _quantiles(shape: Shape) -> Entrants:
    rows = rows_of(shape)

    def rival() -> Any:
        left, right = np.random.default_rng(0).integers(len(rows), size=(2, 100_000))
        return np.quantile(np.linalg.norm(floats(rows[left]) - floats(rows[right]), axis=1), 0.01)

    return Entrants(partial(gg.distance_quantiles, rows, 0.01, metric="euclidean"), {"NumPy": rival})


def _kmeans(shape: Shape, clusters: int, only_predicts: bool = False) -> Entrants:
    rows = rows_of(shape)
    starts = rows[:clusters].toarray() if shape[2] == "sparse" else rows[:clusters].astype(float)
    models = [kind(clusters, init=starts, n_init=1, max_iter=10, tol=0) for kind in (gg.KMeans, cluster.KMeans)]
    ours, theirs = (partial(each.fit(rows).predict if only_predicts else each.fit, rows) for each in models)
    return Entrants(ours, {"scikit-learn": theirs})


def _graph(shape: Shape) -> Entrants:
    rows, theirs = rows_of(shape), neighbors.KNeighborsTransformer(n_jobs=-1)
    return Entrants(
        partial(KNeighborsTransformer().fit_transform, rows), {"scikit-learn": partial(theirs.fit_transform, rows)}
    )


def _exploration(shape: Shape) -> Entrants:
    items, scores = rows_of(shape), np.random.default_rng(0).random(shape[0])

    def rival() -> np.ndarray:
        apart = np.linalg.norm(items - items[0], axis=1)
        return scores + 0.5 * np.ptp(scores) * apart / apart.max()

    return Entrants(partial(gg.add_exploration, scores, items[0], items, weight=0.5), {"NumPy": rival})


def _conversions(shape: Shape) -> Entrants:
    cosines = np.random.default_rng(0).random(shape[:2], shape[2])
    return Entrants(
        lambda: gg.euclidean_to_cosine(gg.cosine_to_euclidean(cosines)),
        {"NumPy": lambda: 1 - np.sqrt(2 - 2 * cosines) ** 2 / 2},
    )


def _reading(suffix: str) -> Entrants:
    rows, file = rows_of((20_000, 97, "float32")), path(f"rows{suffix}")
    if suffix == ".csv":
        pl.DataFrame(rows).write_csv(file)
        return Entrants(partial(gg.read_vectors, file), {"pandas": lambda: pd.read_csv(file).to_numpy()})
    (pl.DataFrame({"v": rows}).write_parquet if suffix == ".parquet" else pl.DataFrame({"v": rows}).write_ndjson)(file)
    read = pd.read_parquet if suffix == ".parquet" else partial(pd.read_json, lines=True)
    return Entrants(partial(gg.read_vectors, file), {"pandas": lambda: np.stack(read(file)["v"])})


def races() -> Iterator[Race]:
    for shape in (TINY, _PLANE, _LONG, *_MIDDLING, _SPARSE):
        yield race("`knn`, 500 queries", _knn, shape, 500)
        yield race("`normalize`", _normalize, shape)
        if shape != _SPARSE:
            yield race("`knn`, one query", _knn, shape, 1)
            yield race("`paired_distances`", _paired, shape)
            yield race("`Space`, zscore", _scale, shape)
        yield race("k-means, 8 clusters", _kmeans, shape, 8)
    yield race("`knn`, 200,000 queries, k=1", _knn, (100, 97, "float32"), 200_000, 1)
    yield race("`knn`, 2,000 queries, k=2,000", _knn, (3000, 97, "float32"), 2000, 2000)
    yield race("`knn`, 200,000 queries", _knn, (200_000, 3, "float32"), 200_000)
    for shape in (200_000, 2, "float64"), (20_000, 97, "float16"), (5000, 1536, "float32"):
        yield race("`knn` against itself", _knn, shape, 0)
        yield race("`within`", _threshold, shape, False)
        yield race("`duplicate_groups`", _threshold, shape, True)
        yield race("`distance_quantiles`", _quantiles, shape)
        yield race("k-means' `predict`, 100 clusters", _kmeans, shape, 100, True)
    for shape in (3000, 2, "float64"), (3000, 97, "float64"), (2000, 4096, "float32"), (3000, 50_000, "sparse"):
        for metric in ("cosine", "euclidean"):
            yield race(f"`distances`, {metric}", _matrix, shape, metric)
    yield race("`similarities`", _similarities, (3000, 384, "E5"))
    yield race("`KNeighborsTransformer`", _graph, (20_000, 97, "float64"))
    yield race("`add_exploration`", _exploration, (300_000, 97, "float32"))
    yield race("cosine to Euclidean and back", _conversions, (3000, 3000, "float32"))
    for shape in MODELS:
        yield race("`knn`, 2,000 queries", _knn, shape, 2000)
        yield race("`within`", _threshold, (18_000, *shape[1:]), False)
        yield race("k-means, 100 clusters", _kmeans, shape, 100)
    for suffix in (".csv", ".parquet", ".jsonl"):
        yield Race("`read_vectors`", f"20,000 x 97, {suffix}", None, None, partial(_reading, suffix))
