"""A command that cannot finish leaves every file as it was."""

import os
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.data import embeddings

resource = pytest.importorskip("resource", reason="needs a limit on the size of files")

TABLES = ["csv", "tsv", "parquet", "arrow", "jsonl", "xlsx"]
LINES = [
    *(f"search rows.npy -m dot -o out.{suffix}" for suffix in TABLES),
    "search rows.npy -m dot --memory 4MB -o out.parquet",
    "pairs rows.npy -m dot --min-similarity 0.5 -o out.parquet",
    "dedupe rows.npy -m dot --min-similarity 0.9 --dropped other.csv -o out.npy",
    "dedupe rows.npy -m dot --min-similarity 0.9 -o out.npz",
    "thresholds rows.npy -m dot -o out.png",
    "cluster rows.npy -k 2 -o out.csv",
    "index build rows.npy -m dot -o out.gougu",
    "index add out.gougu rows.npy",
    "index remove out.gougu 3",
    "recommend ratings.csv -o out.csv",
    "evaluate ratings.csv -o out.xlsx",
    "doctor rows.npy -m dot -o out.html",
    "fix rows.npy -m dot --rejects other.csv -o out.parquet",
]


@pytest.fixture
def files(gougu):
    np.save("rows.npy", embeddings(300, 16))
    pl.DataFrame({"user": np.arange(900) % 61, "item": np.arange(900) % 47, "rating": np.arange(900) % 5}).write_csv(
        "ratings.csv"
    )
    gougu("index build rows.npy -m dot -o out.gougu")
    for name in ("other.csv", *(f"out.{suffix}" for suffix in (*TABLES, "npy", "npz", "png", "html"))):
        Path(name).write_text("precious")
    return lambda: {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("line", LINES)
def test_a_disk_with_no_room(line, files, gougu):
    before, limits = files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        _, errors = gougu(line, status=2 if line.startswith(("doctor", "fix")) else 1, as_text=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in errors
    assert files() == before


@pytest.mark.parametrize("line", LINES)
def test_ctrl_c_at_the_last_moment(line, files, gougu, monkeypatch):
    before = files()
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGINT))
    gougu(line, status=130, as_text=True)
    assert files() == before
