"""`Space` beside scikit-learn's scalers, and the whole command beside a script."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import gougu as gg
from benchmarks import oracle
from benchmarks.race import Entrants, Race
from benchmarks.sets import METRICS, load, split

_SCRIPT = """
import sys, faiss, numpy as np, polars as pl
data, queries = pl.read_parquet(sys.argv[1]), pl.read_parquet(sys.argv[2])
scores, rows = faiss.knn(queries["vector"].to_numpy(), data["vector"].to_numpy(), 10, faiss.METRIC_INNER_PRODUCT)
pl.DataFrame({
    "query": queries["id"].gather(np.arange(len(queries)).repeat(10)), "rank": np.tile(np.arange(1, 11), len(queries)),
    "id": data["id"].gather(rows.ravel()), "distance": -scores.ravel(), "similarity": scores.ravel(),
}).write_parquet(sys.argv[3])
"""


def _scaling(name: str, scale: str, scaler: Callable[[], Any]) -> Entrants:
    rows = load(name)
    wide = rows.astype(np.float64)
    shift, spread = (wide.mean(0), wide.std(0)) if scale == "zscore" else (wide.min(0), np.ptp(wide, 0))
    accuracy = partial(oracle.agreement, truth=(wide[: oracle.CHECKED] - shift) / spread)
    rivals = {"scikit-learn": lambda: scaler().fit_transform(rows)}
    return Entrants(lambda: gg.Space("euclidean", scale=scale).fit_transform(rows), rivals, accuracy)


def _clipping(name: str) -> Entrants:
    """scikit-learn cannot clip at quantiles, so its scaler that finds quantiles is the yardstick."""
    rows = load(name)
    first = rows[: oracle.CHECKED]
    low, high = np.quantile(rows, [0.01, 0.99], axis=0)
    truths = np.clip(first, low, high), first / np.where(high > low, high - low, 1)
    rivals = {"RobustScaler": lambda: RobustScaler(with_centering=False, quantile_range=(1, 99)).fit_transform(rows)}
    return Entrants(
        lambda: gg.Space("euclidean", clip=(0.01, 0.99)).fit_transform(rows), rivals, oracle.either_of(*truths)
    )


def _whole_process() -> Entrants:
    folder = tempfile.TemporaryDirectory()  # removed when the entrants are
    data, queries = split(load("tokens"))

    def path(name: str) -> str:
        return str(Path(folder.name) / f"{name}.parquet")

    for name, rows in (("data", data), ("queries", queries)):
        pl.DataFrame({"id": np.arange(len(rows)), "vector": rows}).write_parquet(path(name))

    def run(*arguments: str) -> np.ndarray:
        subprocess.run([sys.executable, *arguments, path("out")], check=True)
        return pl.read_parquet(path("out"))["id"].to_numpy().reshape(-1, 10)

    ours = partial(run, "-m", "gougu", "search", path("data"), path("queries"), "--metric", "dot", "-o")
    rivals = {"Polars + FAISS": partial(run, "-c", _SCRIPT, path("data"), path("queries"))}
    return Entrants(ours, rivals, partial(oracle.recall, truth=oracle.distances(queries, data, "dot")))


def races() -> Iterator[Race]:
    for scale, scaler in (("zscore", StandardScaler), ("minmax", MinMaxScaler)):
        for name in METRICS:
            yield Race(f"`Space`, fit and apply, {scale}", name, 2, 3, partial(_scaling, name, scale, scaler))
    for name in METRICS:
        yield Race("`Space`, fit and apply, clip", name, 2, 3, partial(_clipping, name))
    yield Race("`gougu search`, Parquet to Parquet, whole process", "tokens", 1.5, 3, _whole_process)
