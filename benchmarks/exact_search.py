"""`knn` and `within`, beside FAISS, scikit-learn, NumPy and SciPy."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

import gougu as gg
from benchmarks import oracle
from benchmarks.race import Entrants, Race
from benchmarks.sets import METRICS, QUERIES, load, split
from gougu.kernels import isa, pool

Problem = tuple[np.ndarray, np.ndarray, str]

# The cosine set has unit rows, so the rivals are spared normalising and take the inner product.


def _faiss(data: np.ndarray, queries: np.ndarray, k: int, metric: str, always_blas: bool = False) -> np.ndarray:
    kind = faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
    usual = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 0 if always_blas else usual
    try:
        return faiss.knn(queries, data, k, kind)[1]
    finally:
        faiss.cvar.distance_compute_blas_threshold = usual


def _numpy(data: np.ndarray, queries: np.ndarray, k: int, metric: str) -> np.ndarray:
    half_squares = np.einsum("ij,ij->i", data, data) / 2 if metric == "euclidean" else None
    found = []
    for start in range(0, len(queries), 256):
        scores = queries[start : start + 256] @ data.T
        if half_squares is not None:
            scores -= half_squares
        best = np.argpartition(scores, -k)[:, -k:]
        found.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1))
    return np.vstack(found)


def _sklearn(data: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    return NearestNeighbors(algorithm="brute").fit(data).kneighbors(queries, k, return_distance=False)


def _kd_tree(data: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    return cKDTree(data, balanced_tree=False).query(queries, k, workers=pool.thread_count())[1]


def _knn(make: Callable[[], Problem], k: int = 10, queries: int = QUERIES, forced: str = "") -> Entrants:
    data, asked, metric = make()
    asked = asked[:queries]
    rivals = {
        "FAISS": partial(_faiss, data, asked, k, metric),
        "NumPy": partial(_numpy, data, asked, k, metric),
    }
    if asked.size < faiss.cvar.distance_compute_blas_threshold:
        rivals["FAISS with BLAS"] = partial(_faiss, data, asked, k, metric, always_blas=True)
    if metric != "dot":
        rivals["scikit-learn"] = partial(_sklearn, data, asked, k)
    if data.shape[1] <= 16:
        rivals["SciPy's kd-tree"] = partial(_kd_tree, data, asked, k)

    def ours() -> np.ndarray:
        return gg.knn(data, asked, k=k, metric=metric).ids

    if forced:
        ours = patch.dict(os.environ, GOUGU_ISA=forced)(ours)
    return Entrants(ours, rivals, partial(oracle.recall, truth=oracle.distances(asked, data, metric)))


def _real(name: str) -> Problem:
    return *split(load(name)), METRICS[name]


def _dominant_column() -> Problem:
    rows = load("wordnet").copy()
    rows[:, 0] *= 100
    return *split(rows), "euclidean"


def _far_clusters() -> Problem:
    rows = load("wordnet")
    return *split(rows + 100 * rows[np.random.default_rng(0).integers(8, size=len(rows))]), "euclidean"


def _every_row_twice() -> Problem:
    rows = load("wordnet")
    return *split(np.random.default_rng(0).permutation(np.tile(rows[: len(rows) // 2], (2, 1)))), "cosine"


def _half_are_one_row() -> Problem:
    rows = load("wordnet").copy()
    rows[::2] = rows[0]
    return *split(rows), "cosine"


def _worst_first() -> Problem:
    """An order can be worst first for all queries only if they are alike."""
    data, queries = split(load("wordnet"))
    return data[np.argsort(data @ queries[0])], queries[0] + 0.02 * queries, "dot"


def _reshaped(dims: int) -> Problem:
    """Shorter rows keep their first columns. Longer ones are several rows end to end."""
    rows = load("tokens")
    if dims < rows.shape[1]:
        return *split(rows[:, :dims].copy()), "euclidean"
    return *split(rows.ravel()[: rows.size // dims * dims].reshape(-1, dims)), "euclidean"


def _in_float64() -> Problem:
    return *split(load("wordnet").astype(np.float64)), "cosine"


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    """FAISS is a third quicker on these than on all the queries at once."""
    return np.split(rows, range(QUERIES, len(rows), QUERIES))


def _knn_of_itself(name: str) -> Entrants:
    rows, metric, k = load(name)[:50_000], METRICS[name], 10
    truth = oracle.distances(rows, rows, metric)
    np.fill_diagonal(truth, np.inf)

    def rival() -> np.ndarray:
        ids = np.vstack([_faiss(rows, batch, k + 1, metric) for batch in _batches(rows)])
        itself_last = np.argsort(ids == np.arange(len(rows))[:, None], kind="stable")
        return np.take_along_axis(ids, itself_last[:, :k], 1)

    return Entrants(lambda: gg.knn(rows, k=k, metric=metric).ids, {"FAISS": rival}, partial(oracle.recall, truth=truth))


def _within_itself(name: str) -> Entrants:
    """The threshold admits about one pair in 20,000."""
    rows, metric = load(name)[:50_000], METRICS[name]
    truth = oracle.distances(rows, rows, metric)
    truth[np.tril_indices(len(truth))] = np.inf
    limit = float(np.sort(truth, axis=None)[49:51].mean())
    wanted = set(zip(*np.nonzero(truth <= limit), strict=True))

    def ours() -> tuple[np.ndarray, np.ndarray]:
        pairs = gg.within(rows, metric=metric, max_distance=limit)
        return pairs.left, pairs.right

    def rival() -> tuple[np.ndarray, np.ndarray]:
        index = (faiss.IndexFlatL2 if metric == "euclidean" else faiss.IndexFlatIP)(rows.shape[1])
        index.add(rows)
        radius = {"euclidean": limit**2, "cosine": 1 - limit, "dot": -limit}[metric]
        found = [index.range_search(batch, radius) for batch in _batches(rows)]
        counts = np.concatenate([np.diff(ends.astype(np.int64)) for ends, _, _ in found])
        left, right = np.repeat(np.arange(len(rows)), counts), np.concatenate([ids for _, _, ids in found])
        return left[left < right], right[left < right]

    def accuracy(pairs: tuple[np.ndarray, np.ndarray]) -> float:
        found = set(zip(*(side[pairs[0] < len(truth)] for side in pairs), strict=True))
        return len(found & wanted) / len(found | wanted)

    return Entrants(ours, {"FAISS": rival}, accuracy)


def races() -> Iterator[Race]:
    real = {name: partial(_real, name) for name in METRICS}
    # On a CPU without VNNI, the usual rows are already the AVX2 ones.
    has_vnni = "vnni" in isa.in_use().name
    for name, make in real.items():
        yield Race("`knn`, k=10", name, *((3, 5) if has_vnni else (1.5, 2)), partial(_knn, make))
    for name, make in real.items():
        yield Race("`knn`, k=100", name, *((2.5, 4) if has_vnni else (1.5, 2)), partial(_knn, make, k=100))
    for name, make in real.items() if has_vnni else ():
        yield Race("`knn`, k=10, forced to AVX2", name, 1.5, 2, partial(_knn, make, forced="avx2"))
    for name, make in real.items():
        yield Race("`knn`, k=1,000", name, 1, 2, partial(_knn, make, k=1000))
    for count in (1, 3, 10, 30):
        for name, make in real.items():
            work = f"`knn`, {count} {'query' if count == 1 else 'queries'}"
            yield Race(work, name, 1, 2, partial(_knn, make, queries=count))
    for work, name, make in [
        ("one column 100 times the rest", "wordnet", _dominant_column),
        ("eight tight, far clusters", "wordnet", _far_clusters),
        ("every row twice", "wordnet", _every_row_twice),
        ("half the rows one and the same", "wordnet", _half_are_one_row),
        ("rows sorted worst first", "wordnet", _worst_first),
        ("float64", "wordnet", _in_float64),
        ("8 dimensions", "tokens", partial(_reshaped, 8)),
        ("4,096 dimensions", "tokens", partial(_reshaped, 4096)),
    ]:
        yield Race(f"`knn`, {work}", name, 1, 2, partial(_knn, make))
    for work, prepare in (("`knn`", _knn_of_itself), ("`within`", _within_itself)):
        for name in real:
            yield Race(f"{work}, 50,000 rows against themselves", name, 5, 8, partial(prepare, name))
