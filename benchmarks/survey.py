"""Every function and command, on inputs that nothing was tuned to, beside what a user would otherwise write."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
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

Shape = tuple[int, int, str]
_TINY, _PLANE, _LONG = (10, 97, "float32"), (5_000_000, 2, "float64"), (5_000_000, 16, "uint8")
_SPARSE = 30_000, 50_000, "sparse"
_MIDDLING = [(100_000, 97, "float16"), (100_000, 97, "float64"), (20_000, 1536, "float32"), (8000, 4096, "uint8")]


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _path(name: str) -> str:
    return str(Path(_folder().name) / name)


def _rows(shape: Shape, count: int = 0, seed: int = 0) -> Any:
    """Around fifty topics; or sparse, with columns of very unequal use."""
    count, dims, dtype, random = count or shape[0], *shape[1:], np.random.default_rng(seed)
    if dtype == "sparse":
        columns = (dims * random.random(30 * count) ** 3).astype(np.int32)
        return sparse.csr_array(
            (random.random(30 * count, np.float32), (np.arange(count, dtype=np.int32).repeat(30), columns)),
            (count, dims),
        )
    rows = np.random.default_rng(9).standard_normal((50, dims), np.float32)[random.integers(50, size=count)]
    rows += random.standard_normal(rows.shape, np.float32)
    return np.clip(128 + 25 * rows, 0, 255).astype(dtype) if dtype == "uint8" else rows.astype(dtype, copy=False)


def _floats(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows, np.float32)


def _knn(shape: Shape, asked: int, k: int = 10) -> Entrants:
    rows = _rows(shape)
    queries, k = _rows(shape, asked, 1) if asked else None, min(k, shape[0] - 1)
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
        rivals["FAISS"] = lambda: faiss.knn(_floats(others), _floats(rows), their_k)
    return Entrants(partial(gg.knn, rows, queries, k=k, metric="euclidean"), rivals)


def _close_pairs(rows: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    if rows.shape[1] < 8:
        return tuple(cKDTree(rows, balanced_tree=False).query_pairs(limit, output_type="ndarray").T)
    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows := _floats(rows))
    ends, _, found = index.range_search(rows, limit**2)
    return np.arange(len(rows)).repeat(np.diff(ends.astype(int))), found


def _threshold(shape: Shape, as_groups: bool) -> Entrants:
    rows = _rows(shape)
    limit = float(np.median(gg.knn(rows, rows[:200], k=3, metric="euclidean").distances[:, 2]))

    def rival() -> Any:
        pairs = _close_pairs(rows, limit)
        return as_groups and connected_components(sparse.coo_array((np.ones(len(pairs[0])), pairs), (len(rows),) * 2))

    ours = partial(gg.duplicate_groups if as_groups else gg.within, rows, metric="euclidean", max_distance=limit)
    return Entrants(ours, {"SciPy" if shape[1] < 8 else "FAISS": rival})


def _matrix(shape: Shape, metric: str) -> Entrants:
    left, right = _rows(shape), _rows(shape, seed=1)
    return Entrants(
        partial(gg.distances, left, right, metric=metric),
        {"scikit-learn": partial(metrics.pairwise_distances, left, right, metric)},
    )


def _paired(shape: Shape) -> Entrants:
    left, right = _rows(shape), _rows(shape, seed=1)
    wide = np.result_type(left, np.float32)
    return Entrants(
        partial(gg.paired_distances, left, right, metric="euclidean"),
        {"NumPy": lambda: np.linalg.norm(np.subtract(left, right, dtype=wide), axis=1)},
    )


def _normalize(shape: Shape) -> Entrants:
    rows = _rows(shape)
    return Entrants(partial(gg.normalize, rows), {"scikit-learn": partial(preprocessing.normalize, rows)})


def _scale(shape: Shape) -> Entrants:
    rows = _rows(shape)
    return Entrants(
        lambda: gg.Space("euclidean", scale="zscore").fit_transform(rows),
        {"scikit-learn": lambda: preprocessing.StandardScaler().fit_transform(rows)},
    )


def _quantiles(shape: Shape) -> Entrants:
    rows = _rows(shape)

    def rival() -> Any:
        left, right = np.random.default_rng(0).integers(len(rows), size=(2, 100_000))
        return np.quantile(np.linalg.norm(_floats(rows[left]) - _floats(rows[right]), axis=1), 0.01)

    return Entrants(partial(gg.distance_quantiles, rows, 0.01, metric="euclidean"), {"NumPy": rival})


def _kmeans(shape: Shape, clusters: int, only_predicts: bool = False) -> Entrants:
    rows = _rows(shape)
    starts = rows[:clusters].toarray() if shape[2] == "sparse" else rows[:clusters].astype(float)
    models = [kind(clusters, init=starts, n_init=1, max_iter=10, tol=0) for kind in (gg.KMeans, cluster.KMeans)]
    ours, theirs = (partial(each.fit(rows).predict if only_predicts else each.fit, rows) for each in models)
    return Entrants(ours, {"scikit-learn": theirs})


def _index(shape: Shape, step: str) -> Entrants:
    """With ids that are strings, which beside FAISS take a list and a dict."""
    rows, queries, ids = _rows(shape), _rows(shape, 200, 1), [f"doc-{row}" for row in range(shape[0])]

    def build() -> tuple[Any, dict[str, int]]:
        index = faiss.IndexIDMap2(faiss.IndexFlatL2(shape[1]))
        index.add_with_ids(_floats(rows), np.arange(len(rows)))
        return index, {id: row for row, id in enumerate(ids)}

    ours, (theirs, numbers), some = gg.Index(rows, ids, metric="euclidean"), build(), ids[::10]

    def numbered() -> np.ndarray:
        return np.array([numbers[id] for id in some])

    def reopen() -> Any:
        faiss.write_index(theirs, _path("index.faiss"))
        pl.DataFrame({"id": ids}).write_ipc(_path("ids.arrow"))
        return faiss.read_index(_path("index.faiss")), {
            id: row for row, id in enumerate(pl.read_ipc(_path("ids.arrow"))["id"])
        }

    def search(**options: Any) -> Any:
        return [[ids[row] for row in line] for line in theirs.search(_floats(queries), 10, **options)[1]]

    def upsert() -> None:
        theirs.remove_ids(own := numbered())
        theirs.add_with_ids(_floats(rows[::10]), own)

    steps = {
        "build": (lambda: gg.Index(rows, ids, metric="euclidean"), build),
        "search": (lambda: ours.search(queries), search),
        "search among a tenth": (
            lambda: ours.search(queries, only=some),
            lambda: search(params=faiss.SearchParameters(sel=faiss.IDSelectorBatch(numbered()))),
        ),
        "upsert a tenth": (lambda: ours.upsert(rows[::10], some), upsert),
        "save and open": (lambda: (ours.save(_path("index.gougu")), gg.Index.open(_path("index.gougu"))), reopen),
    }
    return Entrants(steps[step][0], {"FAISS": steps[step][1]})


def _ratings(users: int, items: int, count: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    table = {
        "user": users * random.random(count) ** 1.5,
        "item": items * random.random(count) ** 3,
        "rating": random.integers(1, 6, count),
    }
    return pl.DataFrame(table).cast(pl.Int64).unique(["user", "item"], maintain_order=True)


def _recommend(users: int, items: int, count: int) -> Entrants:
    from sparse_dot_topn import sp_matmul_topn

    table = _ratings(users, items, count).with_columns(pl.col("user", "item").cast(pl.String))

    def rival() -> Any:
        places = [pd.factorize(table[name].to_numpy())[0] for name in ("user", "item")]
        unit = preprocessing.normalize(
            ratings := sparse.csr_matrix((table["rating"].to_numpy().astype(np.float32), places))
        )
        return sp_matmul_topn(sp_matmul_topn(unit, unit.T.tocsr(), 101, n_threads=2), ratings, 10, n_threads=2)

    return Entrants(lambda: gg.Recommender().fit(*table).recommend(), {"sparse_dot_topn": rival})


def _reading(suffix: str) -> Entrants:
    rows, path = _rows((20_000, 97, "float32")), _path(f"rows{suffix}")
    if suffix == ".csv":
        pl.DataFrame(rows).write_csv(path)
        return Entrants(partial(gg.read_vectors, path), {"pandas": lambda: pd.read_csv(path).to_numpy()})
    (pl.DataFrame({"v": rows}).write_parquet if suffix == ".parquet" else pl.DataFrame({"v": rows}).write_ndjson)(path)
    read = pd.read_parquet if suffix == ".parquet" else partial(pd.read_json, lines=True)
    return Entrants(partial(gg.read_vectors, path), {"pandas": lambda: np.stack(read(path)["v"])})


_PREAMBLE = "import sys, numpy as np, pandas as pd; X = np.load(sys.argv[1]); "
_FLAT = "import faiss; index = faiss.IndexFlatL2(X.shape[1]); index.add(X); "
_SCRIPTS = {
    "search {} -m euclidean -o out.csv": _FLAT
    + "D, I = index.search(X, 11); pd.DataFrame({'id': I.ravel(), 'd': D.ravel()}).to_csv('out.csv')",
    "pairs {} -m euclidean --max-distance 11 -o out.csv": _FLAT
    + "_, D, I = index.range_search(X, 121); pd.DataFrame({'id': I, 'd': D}).to_csv('out.csv')",
    "cluster {} -k 8 -o out.csv": (
        "from sklearn.cluster import KMeans; pd.Series(KMeans(8).fit_predict(X)).to_csv('out.csv')"
    ),
    "index build {} -m euclidean -o out.gougu": _FLAT + "faiss.write_index(index, 'out.faiss')",
}


def _command(line: str, shape: Shape) -> Entrants:
    np.save(_path("rows.npy"), _rows(shape))
    run = partial(subprocess.run, cwd=_path(""), check=True, capture_output=True)
    ours = partial(run, [sys.executable, "-m", "gougu", *line.format("rows.npy").split()])
    return Entrants(ours, {"a script": partial(run, [sys.executable, "-c", _PREAMBLE + _SCRIPTS[line], "rows.npy"])})


def _race(work: str, prepare: Callable[..., Entrants], shape: Shape, *arguments: Any) -> Race:
    return Race(work, f"{shape[0]:,} x {shape[1]:,} {shape[2]}", None, None, partial(prepare, shape, *arguments))


def races() -> Iterator[Race]:
    for shape in (_TINY, _PLANE, _LONG, *_MIDDLING, _SPARSE):
        yield _race("`knn`, 500 queries", _knn, shape, 500)
        yield _race("`normalize`", _normalize, shape)
        if shape != _SPARSE:
            yield _race("`knn`, one query", _knn, shape, 1)
            yield _race("`paired_distances`", _paired, shape)
            yield _race("`Space`, zscore", _scale, shape)
        yield _race("k-means, 8 clusters", _kmeans, shape, 8)
    yield _race("`knn`, 200,000 queries, k=1", _knn, (100, 97, "float32"), 200_000, 1)
    yield _race("`knn`, 2,000 queries, k=2,000", _knn, (3000, 97, "float32"), 2000, 2000)
    yield _race("`knn`, 200,000 queries", _knn, (200_000, 3, "float32"), 200_000)
    for shape in (200_000, 2, "float64"), (20_000, 97, "float16"), (5000, 1536, "float32"):
        yield _race("`knn` against itself", _knn, shape, 0)
        yield _race("`within`", _threshold, shape, False)
        yield _race("`duplicate_groups`", _threshold, shape, True)
        yield _race("`distance_quantiles`", _quantiles, shape)
        yield _race("k-means' `predict`, 100 clusters", _kmeans, shape, 100, True)
    for shape in (3000, 2, "float64"), (3000, 97, "float64"), (2000, 4096, "float32"), (3000, 50_000, "sparse"):
        for metric in ("cosine", "euclidean"):
            yield _race(f"`distances`, {metric}", _matrix, shape, metric)
    for step in ("build", "search", "search among a tenth", "upsert a tenth", "save and open"):
        for shape in (300_000, 97, "float32"), (20_000, 1536, "float16"):
            yield _race(f"`Index`, {step}", _index, shape, step)
    for size in (1000, 500, 30_000), (50_000, 20_000, 1_500_000):
        yield Race(
            "`Recommender`, fit and recommend",
            f"{size[0]:,} users, {size[1]:,} items",
            None,
            None,
            partial(_recommend, *size),
        )
    for suffix in (".csv", ".parquet", ".jsonl"):
        yield Race("`read_vectors`", f"20,000 x 97, {suffix}", None, None, partial(_reading, suffix))
    for line in _SCRIPTS:
        for shape in _TINY, (30_000, 97, "float32"):
            yield _race(f"`gougu {line.partition(' {}')[0]}`", partial(_command, line), shape)
