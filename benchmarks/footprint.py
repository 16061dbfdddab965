"""Start-up time and memory."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator

import numpy as np
import polars as pl
import psutil

import gougu as gg
from benchmarks.race import duration
from benchmarks.sets import METRICS, load, split
from benchmarks.sparse_search import ratings

HEADER = "| Cost | Measured |\n|---|--:|"


def _process_seconds(cache: str, *arguments: str) -> float:
    start = time.perf_counter()
    environment = os.environ | {"GOUGU_CACHE_DIR": cache}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def _extra_memory(name: str, k: int, itself: bool) -> float:
    """Kernels never allocate, so Python's tracer sees all that a search uses."""
    data, queries = (load(name)[:50_000], None) if itself else split(load(name))
    gg.knn(data[:5000], queries, k=k, metric=METRICS[name])  # the compiler's memory is not the search's
    tracemalloc.start()
    found = gg.knn(data, queries, k=k, metric=METRICS[name])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - found.ids.nbytes - found.distances.nbytes - found.similarities.nbytes) / data.nbytes


def _sparse_memory(scale: int) -> float:
    """Bytes for each stored value, with `scale` million of them."""
    data = ratings(40_000 * scale, 30_000 * scale, 10**6 * scale)
    gg.knn(data[:100], metric="cosine")
    tracemalloc.start()
    gg.knn(data, metric="cosine")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / data.nnz


def _command_memory(count: int) -> float:
    """The peak MB of a process that searches this many rows of a Parquet file."""
    with tempfile.TemporaryDirectory() as folder:
        data, queries, out = (f"{folder}/{name}.parquet" for name in ("data", "queries", "out"))
        for path, size in ((data, count), (queries, 2000)):
            pl.DataFrame({"vector": load("tokens")[:size]}).write_parquet(path)
        return _peak_bytes(sys.executable, "-m", "gougu", "search", data, queries, "--metric", "dot", "-o", out) / 1e6


def _recommender_memory(settings: str) -> float:
    """The peak GB of a process that loads 20 million ratings and fits them."""
    script = f"import sys, numpy, gougu; gougu.Recommender({settings}).fit(*numpy.load(sys.argv[1]).values())"
    with tempfile.TemporaryDirectory() as folder:
        table = ratings(100_000, 300_000, 2 * 10**7).tocoo()
        np.savez(path := f"{folder}/ratings.npz", table.col.astype(np.int64), table.row.astype(np.int64), table.data)
        return _peak_bytes(sys.executable, "-c", script, path) / 1e9


def _peak_bytes(*command: str) -> int:
    process, peak = psutil.Popen(command), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert process.returncode == 0
    return peak


def rows() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as cache:
        example = "-m", "gougu", "example"
        yield f"| `gougu example`, the first time, which compiles | {duration(_process_seconds(cache, *example))} |"
        for title, arguments in [
            ("`gougu example`, later", example),
            ("`gougu --help`", ("-m", "gougu", "--help")),
            ('`python -c "import gougu"`', ("-c", "import gougu")),
        ]:
            yield f"| {title} | {duration(min(_process_seconds(cache, *arguments) for _ in range(3)))} |"
    for title, k, itself in [
        ("k=10", 10, False),
        ("k=1,000", 1000, False),
        ("50,000 rows against themselves", 10, True),
    ]:
        most = max(_extra_memory(name, k, itself) for name in METRICS)
        yield f"| `knn`'s memory beside its results, {title}; the most of any set | {most:.0%} of the data |"
    small, large = _sparse_memory(1), _sparse_memory(10)
    yield f"| Sparse `knn`'s memory in all, at 1M and 10M values | {small:.0f} and {large:.0f} bytes a value |"
    _command_memory(25_000)  # in case it compiles
    small, large = _command_memory(25_000), _command_memory(250_000)
    yield f"| `gougu search`'s memory on 38 and 384 MB of vectors in Parquet | {small:,.0f} and {large:,.0f} MB |"
    for settings in ("by='item'", "by='user', shrinkage=0"):
        peak = _recommender_memory(settings)
        yield f"| `Recommender({settings}).fit` on 20M ratings, 300,000 x 100,000 | {peak:.1f} GB |"
