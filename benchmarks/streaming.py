"""Shards, out of core and on a local Dask cluster, beside the same rows in memory."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import polars as pl

import gougu as gg
from benchmarks import sets
from benchmarks.race import Entrants, Race

_CUTS = np.cumsum([0, 250, 100, 200, 30, 220, 150, 250, 110]) * 1000  # 2 GB as float32
_CAP = 500_000_000
_QUERIES, _JOINED_ROWS = 6000, 120_000
_DATA = "1.3M x 384"
# Runs a command, and prints the most memory that it held.
_MEASURED = """
import atexit, re, gougu.cli
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
gougu.cli.main()
"""


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """Uneven shards of rows that each blend two of wordnet's."""
    import pyarrow.parquet

    folder, rows, random = tempfile.TemporaryDirectory(), sets.load("wordnet"), np.random.default_rng(0)
    data, path = rows[:-_QUERIES], Path(folder.name)
    np.save(path / "queries.npy", rows[-_QUERIES:])
    for at, (start, stop) in enumerate(itertools.pairwise(_CUTS)):
        first, second = random.integers(len(data), size=(2, stop - start))
        np.save(path / f"part-{at}.npy", shard := gg.normalize(data[first] + 0.7 * data[second]))
        table = pl.DataFrame({"id": np.arange(start, stop), "vector": shard}).to_arrow()
        pyarrow.parquet.write_table(table, path / f"part-{at}.parquet")  # one row group
    return folder


def _path(name: str) -> str:
    return str(Path(_folder().name) / name)


def _in_memory() -> tuple[np.ndarray, np.ndarray]:
    return gg.read_vectors(_path("part-*.npy")).vectors, np.load(_path("queries.npy"))


def _agreeing(ours: Callable[[], Any], rivals: dict[str, Callable[[], Any]], reference: Callable[[], Any]) -> Entrants:
    expected = reference()
    return Entrants(ours, rivals, lambda found: float(np.mean(found == expected)))


def _search(rows: Any, queries: np.ndarray | None) -> np.ndarray:
    return gg.knn(rows, queries, metric="cosine").ids


def _out_of_core(suffix: str) -> Entrants:
    rows, queries = _in_memory()
    whole = partial(_search, rows, queries)
    return _agreeing(
        partial(_search, gg.open_shards(_path(f"part-*{suffix}"), memory=_CAP), queries), {"in memory": whole}, whole
    )


def _command(suffix: str) -> Entrants:
    def run(*options: str) -> np.ndarray:
        line = "search", _path(f"part-*{suffix}"), _path("queries.npy"), "-m", "cosine", "-o", _path("out.parquet")
        peak = 1024 * int(
            subprocess.run([sys.executable, "-c", _MEASURED, *line, *options], check=True, capture_output=True).stdout
        )
        print(f"peak memory: {peak / 1e6:,.0f} MB", *options, file=sys.stderr)
        if options and peak > _CAP:
            raise SystemExit(f"the command held {peak:,} bytes, which is over its cap")
        return pl.read_parquet(_path("out.parquet"))["id"].to_numpy()

    return _agreeing(partial(run, "--memory", str(_CAP)), {"in memory": run}, run)


def _self_join(scheduler: Callable[[], Any]) -> Entrants:
    rows = np.load(_path("part-0.npy"))[:_JOINED_ROWS]
    np.save(_path("joined.npy"), rows)
    shards = gg.open_shards(_path("joined.npy"), memory=_CAP, scheduler=scheduler())
    whole = partial(_search, rows, None)
    return _agreeing(partial(_search, shards, None), {"in memory": whole}, whole)


def _kmeans() -> Entrants:
    rows = _in_memory()[0]
    fit = gg.KMeans(256, init=rows[:256], max_iter=5, tol=0).fit_predict
    shards = gg.open_shards(_path("part-*.npy"), memory=_CAP)
    return _agreeing(partial(fit, shards), {"in memory": partial(fit, rows)}, partial(fit, rows))


@cache
def _client() -> Any:
    from distributed import Client

    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    with mock.patch.dict(os.environ):  # Dask sets OMP_NUM_THREADS=1 in this process too, which would slow the rival
        return Client(n_workers=2, threads_per_worker=1, set_as_default=False, **options)


def _faiss_on(path: str, start: int, stop: int, first_row: int, queries: str) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    faiss.omp_set_num_threads(1)
    scores, rows = faiss.knn(np.load(queries), np.load(path, mmap_mode="r")[start:stop], 10, faiss.METRIC_INNER_PRODUCT)
    return scores, rows + first_row


def _faiss_mapped(shards: gg.Shards) -> np.ndarray:
    """Over the same blocks, so that its workers are as evenly loaded."""
    parts = [part for block in shards.blocks() for part in block.parts]
    starts = itertools.accumulate(map(len, parts), initial=0)
    futures = [
        _client().submit(_faiss_on, part.name, part.start, part.stop, start, _path("queries.npy"), pure=False)
        for part, start in zip(parts, starts, strict=False)
    ]
    scores, rows = map(np.hstack, zip(*_client().gather(futures), strict=True))
    return np.take_along_axis(rows, np.argsort(-scores, axis=1, kind="stable")[:, :10], 1)


def _on_dask(rival: str) -> Entrants:
    (rows, queries), shards = _in_memory(), gg.open_shards(_path("part-*.npy"), scheduler=_client())
    whole = partial(_search, rows, queries)
    _search(shards, queries[:200])  # the workers load the compiled code
    return _agreeing(
        partial(_search, shards, queries), {rival: partial(_faiss_mapped, shards) if "FAISS" in rival else whole}, whole
    )


def races() -> Iterator[Race]:
    for suffix in (".npy", ".parquet"):
        yield Race(f"`knn` in 500 MB, {suffix}", _DATA, 0.7, None, partial(_out_of_core, suffix))
        yield Race(f"`gougu search --memory 500MB`, {suffix}", _DATA, 0.7, None, partial(_command, suffix))
    yield Race("`knn` against itself in 500 MB", "120,000 x 384", 0.7, None, partial(_self_join, lambda: None))
    yield Race("k-means in 500 MB, 256 clusters, 5 iterations", _DATA, None, None, _kmeans)
    yield Race("`knn` on two workers", _DATA, 0.8, None, partial(_on_dask, "one process"))
    yield Race("`knn` on two workers, beside FAISS", _DATA, 2, None, partial(_on_dask, "FAISS on the same workers"))
    yield Race("`knn` against itself on two workers", "120,000 x 384", 0.8, None, partial(_self_join, _client))
