"""A block: consecutive rows that are in memory together, and where they are to be read from."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from gougu.backends.resident import Resident
from gougu.kernels.rows import AnyRows, Ids
from gougu.kernels.sparse import Sparse

Step: TypeAlias = Callable[[Any], Any]  # from rows to as many rows, each made from its own alone


def is_lazy(source: Any) -> bool:
    return hasattr(type(source), "__dask_graph__")


def _release_pages(rows: Any) -> None:
    """Pages of a map count as the process's memory until it lets go of them. A read-only one loses nothing by that."""
    while isinstance(rows, np.ndarray) and not isinstance(rows.base, mmap.mmap):
        rows = rows.base
    if isinstance(rows, np.memmap) and rows.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        rows.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]


@dataclass(frozen=True, eq=False)
class Shard:
    """Rows `start` to `stop` of a source: an array, a chunk of a Dask array, or a function of (start, stop)."""

    name: str
    source: Any
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, start: int, stop: int) -> "Shard":
        return replace(self, start=self.start + max(start, 0), stop=min(self.start + stop, self.stop))

    def read(self, dims: int, dtype: np.dtype[Any]) -> AnyRows:
        source = self.source.compute(scheduler="synchronous") if is_lazy(self.source) else self.source
        if isinstance(source, Resident):
            return source[self.start : self.stop]
        if isinstance(source, Sparse):
            return source if len(source) == len(self) else source[np.arange(self.start, self.stop)]
        if not (callable(source) or isinstance(source, np.ndarray)):
            raise ValueError(f"{self.name} is a {type(source).__name__}, where a NumPy array belongs")
        _release_pages(source)
        rows = source(self.start, self.stop) if callable(source) else source[self.start : self.stop]
        if rows.shape != (len(self), dims) or not np.can_cast(rows.dtype, dtype):
            raise ValueError(
                f"{self.name} gives rows of shape {rows.shape} in {rows.dtype}, "
                f"where {(len(self), dims)} in {dtype} was declared"
            )
        if np.ma.is_masked(rows):
            raise ValueError(f"{self.name} has masked values; fill them in, or drop their rows")
        return np.asarray(rows)


@dataclass(frozen=True, eq=False)
class Block:
    start: int  # in the whole collection
    stop: int
    parts: tuple[Shard, ...]
    dims: int
    dtype: np.dtype[Any]
    steps: tuple[Step, ...]
    made_type: np.dtype[Any]
    picks: Ids | None = None  # if only these of its rows are wanted

    def __len__(self) -> int:
        return self.stop - self.start

    def read(self) -> AnyRows:
        parts: list[Any] = [part.read(self.dims, self.dtype) for part in self.parts]
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
        del parts
        rows = rows if self.picks is None else rows[self.picks]
        rows = np.asarray(rows) if self.steps and isinstance(rows, Resident) else rows
        rows = rows if rows.dtype == self.dtype else rows.astype(self.dtype)
        for step in self.steps:
            rows = step(rows)
        return rows if rows.dtype == self.made_type else rows.astype(self.made_type)
