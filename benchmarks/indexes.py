"""`Index`, beside SymphonyQG, FAISS, ScaNN, USearch, hnswlib, SciPy and pykdtree.

Each approximate index is built once for a set, and run at its cheapest setting that reaches the recall.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import faiss
import hnswlib
import numpy as np
import rabitqlib
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree

import gougu as gg
from benchmarks.race import Entrants, Race, duration
from benchmarks.sets import METRICS, load
from gougu.kernels import pool
from gougu.kinds.calibration import Calibration

K, QUERIES, SINGLES = 10, 5000, 1000
THREADS = pool.thread_count()
_SETS = METRICS | {"a million": "cosine"}
_LONGEST_BATCH = 15  # seconds; a slower setting is not tried


@dataclass
class Built:
    search: Callable[[np.ndarray, int, int], np.ndarray]  # ids, from queries, a setting and threads
    least: int
    most: int
    seconds: float = 0.0


@cache
def _set(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Data, queries, and each query's true k-th distance."""
    rows = load(name) if name in METRICS else _million()
    data, queries = rows[:-QUERIES], rows[-QUERIES:]
    return data, queries, gg.knn(data, queries, k=K, metric=_SETS[name]).distances[:, -1]


def _million() -> np.ndarray:
    """Generated from wordnet: each row is a definition, blended with two of its thirty nearest."""
    rows, random = load("wordnet"), np.random.default_rng(0)
    near, blends = gg.knn(rows, k=30, metric="cosine").ids, np.empty((10**6 + QUERIES, rows.shape[1]), np.float32)
    for part in np.array_split(blends, 100):
        own = random.integers(len(rows), size=len(part))
        first, second = (rows[near[own, random.integers(30, size=len(part))]] for _ in range(2))
        part[:] = gg.normalize(rows[own] + first + second + 0.02 * random.standard_normal(part.shape, np.float32))
    return blends


def _recall(name: str, ids: np.ndarray) -> float:
    data, queries, limits = _set(name)
    ids = np.asarray(ids).reshape(-1, K).astype(np.int64)
    lines, is_real = np.arange(len(ids)).repeat(K), (ids.ravel() >= 0) & (ids.ravel() < len(data))
    apart = gg.paired_distances(queries[lines], data[ids.ravel() * is_real], metric=_SETS[name])
    return float(np.mean((apart <= limits[lines]) & is_real))


def _gougu(kind: str, data: np.ndarray, metric: str) -> Built:
    index = gg.Index(data, metric=metric, kind=kind, recall=0.95)
    chosen = [0]

    def search(queries: np.ndarray, effort: int, threads: int) -> np.ndarray:
        if chosen != [effort]:  # as the rivals are, it is set by the queries' own recall and not by its estimate
            with index._changing():
                index._collection.calibration, chosen[0] = Calibration((1, K), (effort, effort), (1, 1)), effort
        return index.search(queries, K).ids

    return Built(search, K if kind == "hnsw" else 1, 1 if index.kind == "flat" else 4096)


def _symphony(data: np.ndarray, metric: str) -> Built:
    index = rabitqlib.SymqgIndex(data.shape[1], metric="ip" if metric == "dot" else "l2", seed=0)
    index.add(data, num_threads=THREADS)
    return Built(lambda queries, ef, threads: index.search(queries, K, ef, num_threads=threads)[0], K, 4096)


def _hnswlib(data: np.ndarray, metric: str) -> Built:
    index = hnswlib.Index("l2" if metric == "euclidean" else "ip", data.shape[1])
    index.init_index(len(data), M=16, ef_construction=200)
    index.add_items(data, num_threads=THREADS)

    def search(queries: np.ndarray, ef: int, threads: int) -> np.ndarray:
        index.set_ef(ef)
        return index.knn_query(queries, K, num_threads=threads)[0]

    return Built(search, K, 4096)


def _usearch(data: np.ndarray, metric: str) -> Built:
    from usearch.index import Index

    index = Index(ndim=data.shape[1], metric="l2sq" if metric == "euclidean" else "ip", dtype="f32")
    index.add(np.arange(len(data)), data, threads=THREADS)

    def search(queries: np.ndarray, ef: int, threads: int) -> np.ndarray:
        index.expansion_search = ef
        return index.search(queries, K, threads=threads).keys

    return Built(search, K, 4096)


def _faiss_ivf(refinement: int, data: np.ndarray, metric: str) -> Built:
    lists = 2 ** round(math.log2(3 * math.sqrt(len(data))))
    kind = faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT
    index = faiss.index_factory(data.shape[1], f"IVF{lists},PQ{data.shape[1] // 2}x4fs,RFlat", kind)
    index.train(data[: 64 * lists])
    index.add(data)
    index.k_factor = refinement

    def search(queries: np.ndarray, probes: int, threads: int) -> np.ndarray:
        faiss.extract_index_ivf(index).nprobe = probes
        return index.search(queries, K)[1]

    return Built(search, 1, lists)


def _scann(data: np.ndarray, metric: str) -> Built:
    import scann

    is_dot, leaves = metric != "euclidean", round(3 * math.sqrt(len(data)))
    builder = scann.scann_ops_pybind.builder(data, K, "dot_product" if is_dot else "squared_l2")
    builder = builder.tree(leaves, 10, training_sample_size=64 * leaves, spherical=metric == "cosine")
    builder = builder.score_ah(2, anisotropic_quantization_threshold=0.2 if metric == "cosine" else math.nan)
    index = builder.reorder(40).set_n_training_threads(THREADS).build()
    index.set_num_threads(THREADS)
    return Built(lambda queries, n, threads: index.search_batched_parallel(queries, K, 30 + n // 2, n)[0], 1, leaves)


def _faiss_lsh(bits: int, data: np.ndarray, metric: str) -> Built:
    index = faiss.IndexRefineFlat(faiss.IndexLSH(data.shape[1], bits, True, True))
    index.train(data)
    index.add(data)

    def search(queries: np.ndarray, refinement: int, threads: int) -> np.ndarray:
        index.k_factor = refinement
        return index.search(queries, K)[1]

    return Built(search, 1, 1024)


_BUILDERS = {
    "auto": partial(_gougu, "auto"),
    "hnsw": partial(_gougu, "hnsw"),
    "lsh": partial(_gougu, "lsh"),
    "SymphonyQG": _symphony,
    "hnswlib": _hnswlib,
    "USearch": _usearch,
    "ScaNN": _scann,
    "FAISS IVF-PQ": partial(_faiss_ivf, 4),
    "FAISS LSH, 256 bits": partial(_faiss_lsh, 256),
    "FAISS LSH, 512 bits": partial(_faiss_lsh, 512),
}
_built: dict[tuple[str, str], Built] = {}


def _build(name: str, who: str) -> Built:
    if any(other != name for other, _ in _built):
        _built.clear()
    if (name, who) not in _built:
        data = _set(name)[0]
        if who in ("auto", "hnsw", "lsh"):  # compiling is not building
            _BUILDERS[who](data[:30_000], _SETS[name])
        start = time.perf_counter()
        _built[name, who] = _BUILDERS[who](data, _SETS[name])
        _built[name, who].seconds = time.perf_counter() - start
    return _built[name, who]


@cache
def _setting(name: str, who: str, recall: float) -> int | None:
    """The least that reaches the recall, to within 3%."""
    built, queries = _build(name, who), _set(name)[1]

    def reaches(setting: int) -> bool:
        return _recall(name, built.search(queries, setting, THREADS)) >= recall

    fails, setting, start = built.least - 1, built.least, time.perf_counter()
    while not reaches(setting):
        fails, setting = setting, 2 * setting
        if setting > built.most or time.perf_counter() - start > _LONGEST_BATCH:
            return None
    while setting - fails > max(1, setting // 32):
        middle = (fails + setting) // 2
        fails, setting = (fails, middle) if reaches(middle) else (middle, setting)
    return setting


def _exactly(name: str) -> np.ndarray:
    data, queries, _ = _set(name)
    return faiss.knn(queries, data, K, faiss.METRIC_INNER_PRODUCT if _SETS[name] == "dot" else faiss.METRIC_L2)[1]


def _at_recall(name: str, recall: float, ours: str, rivals: list[str], singly: bool = False) -> Entrants:
    queries = _set(name)[1]

    def runner(who: str) -> Callable[[], object] | None:
        search, setting = _build(name, who).search, _setting(name, who, recall)
        if setting and singly:
            lines = list(queries[:SINGLES, None])
            return lambda: [search(query, setting, 1) for query in lines]
        return partial(search, queries, setting, THREADS) if setting else None

    able = {who: run for who in rivals if (run := runner(who))}
    exact = {f"{' and '.join(rivals)} fall short; FAISS's exact search": partial(_exactly, name)}
    return Entrants(runner(ours), able or exact, calls=SINGLES if singly else 1)


class BuildRace(Race):
    """The builds are those that the other rows search, each timed once."""

    def run(self) -> str:
        ours, rivals = self.prepare()
        seconds = {who: _build(self.data, who).seconds for who in (ours, *rivals)}
        rival = min(rivals, key=seconds.__getitem__)
        return self.row(duration(seconds[ours]), f"{rival} {duration(seconds[rival])}", seconds[rival] / seconds[ours])


def _one_exact_query(name: str) -> Entrants:
    data, queries, _ = _set(name)
    is_euclidean, queries = _SETS[name] == "euclidean", queries[:20]
    index = gg.Index(data, metric=_SETS[name], kind="flat")
    flat = (faiss.IndexFlatL2 if is_euclidean else faiss.IndexFlatIP)(data.shape[1])
    flat.add(data)
    offsets = np.einsum("ij,ij->i", data, data) / 2 * is_euclidean
    rivals = {
        "NumPy": lambda: [np.argpartition(offsets - data @ query, K)[:K] for query in queries],
        "FAISS": lambda: [flat.search(query[None], K)[1] for query in queries],
    }
    return Entrants(
        lambda: [index.search(query, K).ids for query in queries], rivals, partial(_recall, name), len(queries)
    )


def _tree(dims: int, count: int) -> Entrants:
    data, queries = np.split(np.random.default_rng(0).random((10**6 + count, dims), np.float32), [10**6])
    index, scipy_tree, pykdtree = gg.Index(data, metric="euclidean", kind="kdtree"), cKDTree(data), KDTree(data)
    truth = scipy_tree.query(queries[:1000], K)[1]
    rivals = {
        "SciPy": lambda: scipy_tree.query(queries, K, workers=THREADS)[1],
        "pykdtree": lambda: pykdtree.query(queries, K)[1],
    }
    return Entrants(lambda: index.search(queries, K).ids, rivals, lambda ids: float(np.mean(ids[:1000] == truth)))


def races() -> Iterator[Race]:
    others, hashes = ["FAISS IVF-PQ", "ScaNN", "USearch", "hnswlib"], ["FAISS LSH, 256 bits", "FAISS LSH, 512 bits"]
    for name in ("wordnet", "fashion"):
        at = partial(partial, _at_recall, name)
        for recall, must in (0.95, 1), (0.99, 0.8):
            yield Race(
                f"Batch at recall {recall}, beside SymphonyQG", name, must, 2, at(recall, "auto", ["SymphonyQG"])
            )
            yield Race(f"Batch at recall {recall}, beside the others", name, 3, 6, at(recall, "auto", others))
        yield Race("One query, `hnsw`, at 0.95, beside hnswlib", name, 2, None, at(0.95, "hnsw", ["hnswlib"], True))
        yield Race("The same, beside SymphonyQG", name, None, 1.2, at(0.95, "hnsw", ["SymphonyQG"], True))
        for ours in ("auto", "hnsw"):
            yield BuildRace(
                f"Build and calibrate, `{ours}`", name, 2, 5, lambda ours=ours: (ours, ["hnswlib", "SymphonyQG"])
            )
        for recall in (0.95, 0.99):
            yield Race(f"`lsh` at recall {recall}", name, 1, 2, at(recall, "lsh", hashes))
        yield Race("One exact query, `flat`", name, 3, 8, partial(_one_exact_query, name))
    for dims, count in (3, 200_000), (8, 20_000):
        yield Race(f"`kdtree`, {count:,} queries", f"1M x {dims}, uniform", 1.5, 2, partial(_tree, dims, count))
    for name in ("tokens", "a million"):
        for recall in (0.95, 0.99):
            yield Race(
                f"Batch at recall {recall}, beside SymphonyQG",
                name,
                None,
                None,
                partial(_at_recall, name, recall, "auto", ["SymphonyQG"]),
            )
        yield BuildRace("Build and calibrate, `auto`", name, None, None, lambda: ("auto", ["SymphonyQG"]))
