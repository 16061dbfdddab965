"""What the survey runs on."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks import sets
from benchmarks.race import Entrants, Race

Shape = tuple[int, int, str]  # rows, dimensions, and an element type, "sparse" or a model
TINY = 10, 97, "float32"
MODELS = [(18_000, 384, "E5"), (48_000, 768, "GPT-2")]


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def path(name: str) -> str:
    return str(Path(_folder().name) / name)


def rows_of(shape: Shape, count: int = 0, seed: int = 0) -> Any:
    """Around fifty topics; or sparse, with columns of very unequal use. Seed 1 takes a model's last rows."""
    count, dims, dtype, random = count or shape[0], *shape[1:], np.random.default_rng(seed)
    if shape[2] in (name for *_, name in MODELS):
        return sets.load(dtype)[-count:] if seed else sets.load(dtype)[:count]
    if dtype == "sparse":
        columns = (dims * random.random(30 * count) ** 3).astype(np.int32)
        return sparse.csr_array(
            (random.random(30 * count, np.float32), (np.arange(count, dtype=np.int32).repeat(30), columns)),
            (count, dims),
        )
    rows = np.random.default_rng(9).standard_normal((50, dims), np.float32)[random.integers(50, size=count)]
    rows += random.standard_normal(rows.shape, np.float32)
    return np.clip(128 + 25 * rows, 0, 255).astype(dtype) if dtype == "uint8" else rows.astype(dtype, copy=False)


def floats(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows, np.float32)


def ratings(users: int, items: int, count: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    table = {
        "user": users * random.random(count) ** 1.5,
        "item": items * random.random(count) ** 3,
        "rating": random.integers(1, 6, count),
    }
    return pl.DataFrame(table).cast(pl.Int64).unique(["user", "item"], maintain_order=True)


def race(work: str, prepare: Callable[..., Entrants], shape: Shape, *arguments: Any) -> Race:
    return Race(work, f"{shape[0]:,} x {shape[1]:,} {shape[2]}", None, None, partial(prepare, shape, *arguments))
