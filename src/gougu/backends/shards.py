"""`Shards`: a collection that is read a block at a time."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from gougu.backends.blocks import Block, Shard, Step
from gougu.backends.engine import CPU, Engine
from gougu.backends.resident import Resident
from gougu.backends.runners import Runner, current_client, runner_for
from gougu.kernels import memory
from gougu.kernels.rows import AnyRows, Array, Ids, dense
from gougu.kernels.sparse import Sparse

Result = TypeVar("Result")

_BLOCKS_IN_BUDGET = 10  # a self-join holds two blocks, their joined copy, their preprocessed copies and its collector
_BYTES_BESIDE_A_ROW = 64
_BLOCKS_PER_THREAD, _FEWEST_SHARED_VALUES = 6, 1 << 20  # so that a cluster's threads end together


def _as_they_are(rows: AnyRows) -> AnyRows:
    return rows


def _on_host(work: Callable[[Any], Result], rows: Any) -> Result:
    return work(np.asarray(rows) if isinstance(rows, Resident) else rows)


@dataclass(frozen=True, eq=False, repr=False)
class Shards:
    """Rows that stay where they are until they are needed. `open_shards` makes them."""

    shards: tuple[Shard, ...]
    dims: int
    stored_type: np.dtype[Any]
    memory: int  # the budget, in bytes
    client: Any = None  # Dask's
    steps: tuple[Step, ...] = ()
    made_type: np.dtype[Any] | None = None  # of what the steps give
    names: tuple[Any, ...] = ()  # of the columns
    engine: Engine = CPU
    is_divisible: bool = True  # part of a shard costs less to read than all of it

    @staticmethod
    def of(rows: Any, memory: int, client: Any = None) -> "Shards":
        """From an array, which may be mapped, Dask's or a GPU's, or from sparse rows."""
        if isinstance(rows, np.ndarray | Sparse | Resident):
            whole = (Shard("", rows, 0, len(rows)),)
            return Shards(whole, rows.shape[1], rows.dtype, memory, client, is_divisible=not isinstance(rows, Sparse))
        rows = (rows.copy().compute_chunk_sizes() if np.isnan(rows.shape).any() else rows).rechunk({1: -1})
        chunks = enumerate(zip(rows.to_delayed()[:, 0], rows.chunks[0], strict=True))
        shards = tuple(Shard(f"chunk {at}", chunk, 0, int(count)) for at, (chunk, count) in chunks)
        return Shards(
            shards,
            int(rows.shape[1]),
            rows.dtype.newbyteorder("="),
            memory,
            client or current_client(),
            is_divisible=False,
        )

    @staticmethod
    def densely(rows: AnyRows, memory: int, client: Any = None) -> "Shards":
        """Sparse rows are made dense a block at a time."""
        shards = Shards.of(rows, memory, client)
        return replace(shards.then(dense), is_divisible=True) if isinstance(rows, Sparse) else shards

    def __repr__(self) -> str:
        return f"<Shards: {len(self):,} rows of {self.dims:,} {self.dtype} values, in {len(self.shards):,} shards>"

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(map(len, self.shards))]

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dims

    @property
    def size(self) -> int:
        return len(self) * self.dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored_type if self.made_type is None else self.made_type

    @property
    def runner(self) -> Runner:
        return runner_for(self.client)

    def then(self, step: Step, at_least: DTypeLike = np.float32) -> "Shards":
        """What a step makes of them, as floats."""
        return replace(self, steps=(*self.steps, step), made_type=np.result_type(at_least, self.dtype))

    @property
    def _is_resident(self) -> bool:
        return not self.steps and all(isinstance(shard.source, Resident) for shard in self.shards)

    def settled(self, *, is_ours: bool = False) -> "Shards":
        """For rows that are read again and again: in the engine's own memory, if it has one and they fit there."""
        # A block leaves room for another beside it, which rows that stay do not need.
        fits = self.size * self.dtype.itemsize <= min(
            2 * self.engine.largest_block, self.memory if self.steps or self.shards[1:] else math.inf
        )
        if self.engine is CPU or self.client is not None or self._is_resident or not (fits and len(self)):
            return self
        rows = Resident(self.engine.placed(self.blocks([0, len(self)])[0].read()).tensor, {} if is_ours else None)
        return replace(Shards.of(rows, self.memory), engine=self.engine, names=self.names, is_divisible=False)

    def whereabouts(self, row: int) -> str:
        at = bisect.bisect_right(self._starts, row) - 1
        shard = self.shards[at]
        return f"row {shard.start + row - self._starts[at]} of {shard.name}" if shard.name else ""

    def block_rows(self, bytes_beside: int = 0) -> int:
        """How many rows fit a block, if a job needs so many more bytes for each."""
        row_bytes = self.dims * np.result_type(np.float32, self.dtype).itemsize + _BYTES_BESIDE_A_ROW + bytes_beside
        if self._is_resident:  # its blocks take none of this process's memory
            return max(self.engine.largest_block // row_bytes, 1)
        return max(min(self.memory // _BLOCKS_IN_BUDGET, self.engine.largest_block) // row_bytes, 1)

    def cuts(self, bytes_beside: int = 0) -> list[int]:
        """Where blocks start and end. Large shards are divided evenly, and small ones are joined."""
        size = self.block_rows(bytes_beside)
        if self.client is not None:
            size = min(
                size, max(len(self) // (_BLOCKS_PER_THREAD * self.runner.width), _FEWEST_SHARED_VALUES // self.dims, 1)
            )
        cuts = [0]
        for start, stop in itertools.pairwise(self._starts):
            if stop - cuts[-1] > size:
                parts = -(-(stop - start) // size) if self.is_divisible else 1
                cuts += [start + (stop - start) * part // parts for part in range(parts)]
        return sorted({*cuts, len(self)})

    def blocks(self, cuts: Iterable[int] | None = None) -> list[Block]:
        def block(start: int, stop: int) -> Block:
            own = range(bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, stop))
            parts = (self.shards[at].part(start - self._starts[at], stop - self._starts[at]) for at in own)
            return Block(start, stop, tuple(filter(len, parts)), self.dims, self.stored_type, self.steps, self.dtype)

        return [block(*span) for span in itertools.pairwise(self.cuts() if cuts is None else cuts)]

    def each(self, work: Callable[[Any], Result], cuts: Iterable[int] | None = None) -> Iterator[tuple[Block, Result]]:
        """What `work` makes of each block's rows, in order."""
        return self.runner.map(partial(_on_host, work), ((block, (block,)) for block in self.blocks(cuts)))

    def __getitem__(self, rows: Ids | slice) -> Any:
        """These rows, in memory."""
        if not isinstance(rows, slice) and np.asarray(rows).dtype.kind not in "iu":
            raise IndexError("shards take row numbers or a slice; for a mask, use np.flatnonzero")
        wanted, places = np.unique(
            np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows, return_inverse=True
        )
        if len(wanted) and not 0 <= wanted[0] <= wanted[-1] < len(self):
            raise IndexError(f"rows are numbered from 0 to {len(self) - 1}")
        owned = [(block, wanted[slice(*np.searchsorted(wanted, [block.start, block.stop]))]) for block in self.blocks()]
        tasks = [(None, (replace(block, picks=own - block.start),)) for block, own in owned if len(own)]
        parts: list[Any] = [part for _, part in self.runner.map(_as_they_are, tasks)]
        if not parts:
            source = self.shards[0].source if self.shards else None
            return (
                source[wanted]
                if isinstance(source, Sparse) and not self.steps
                else np.empty((0, self.dims), self.dtype)
            )
        found = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return found if np.array_equal(places, np.arange(len(found))) else found[places]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """For the functions that do not stream."""
        if 2 * self.size * self.dtype.itemsize > memory.available():
            raise MemoryError(f"this needs all {len(self):,} rows in memory, and they do not fit")
        return np.asarray(self[:], dtype)
