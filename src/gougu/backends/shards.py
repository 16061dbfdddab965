"""A collection as blocks of rows, which are read one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gougu.kernels.rows import AnyRows, Ids
from gougu.kernels.sparse import Sparse

Result = TypeVar("Result")
Step: TypeAlias = Callable[[Any], Any]  # from rows to as many rows, each made from its own alone

_BLOCK_VALUES = 1 << 25


@dataclass(frozen=True)
class Block:
    start: int
    stop: int
    read: Callable[[], AnyRows]


@dataclass(frozen=True)
class Shards:
    blocks: tuple[Block, ...]
    dims: int
    steps: tuple[Step, ...] = ()

    @staticmethod
    def of(rows: AnyRows) -> "Shards":
        if isinstance(rows, Sparse):
            return Shards((Block(0, len(rows), lambda: rows),), rows.dims)
        size = max(_BLOCK_VALUES // rows.shape[1], 1)
        spans = [(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]
        return Shards(tuple(Block(*span, partial(rows.__getitem__, slice(*span))) for span in spans), rows.shape[1])

    def __len__(self) -> int:
        return self.blocks[-1].stop if self.blocks else 0

    def then(self, step: Step) -> "Shards":
        return replace(self, steps=(*self.steps, step))

    def _finished(self, rows: AnyRows) -> AnyRows:
        for step in self.steps:
            rows = step(rows)
        return rows

    def each(self, work: Callable[[AnyRows, int], Result]) -> Iterator[Result]:
        """`work(rows, first row's number)` for each block, in order."""
        return (work(self._finished(block.read()), block.start) for block in self.blocks)

    def __getitem__(self, rows: Ids) -> AnyRows:
        wanted, places = np.unique(rows, return_inverse=True)
        cuts = np.searchsorted(wanted, [block.stop for block in self.blocks])
        owned = [(block, own) for block, own in zip(self.blocks, np.split(wanted, cuts), strict=False) if len(own)]
        parts: list[Any] = [block.read()[own - block.start] for block, own in owned or [(self.blocks[0], wanted)]]
        return self._finished(parts[0] if len(parts) == 1 else np.concatenate(parts))[places]
