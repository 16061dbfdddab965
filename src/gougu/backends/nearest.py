"""The k nearest rows among shards.

Each task is told how far its queries' k-th neighbours are so far, so later blocks score hardly any row.
"""

import itertools
import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gougu.backends.blocks import Block
from gougu.backends.engine import Engine
from gougu.backends.runners import Task
from gougu.backends.shards import Shards
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.search.lines import NOBODY, merge
from gougu.search.scan import Meter, Progress
from gougu.search.scorer import EVERY_ROW

_BYTES_PER_NEIGHBOUR = 48  # as kept, as found and as merged


class Lines(NamedTuple):
    """A block of queries' results so far."""

    ids: Ids
    distances: Array

    @staticmethod
    def empty(count: int, k: int) -> "Lines":
        return Lines(np.full((count, k), NOBODY), np.full((count, k), math.inf))

    @property
    def limits(self) -> Array:
        """A view, so that a task which was drawn early still gets the latest."""
        return self.distances[:, -1]


class News(NamedTuple):
    """What a task found, for the queries that found anything."""

    queries: Ids
    lines: Lines

    @staticmethod
    def of(ids: Ids, distances: Array, first_row: int) -> "News":
        queries = np.flatnonzero((ids[:, :1] != NOBODY).any(axis=1))
        ids, is_real = ids[queries], ids[queries] != NOBODY
        return News(queries, Lines(ids + first_row * is_real, np.where(is_real, distances[queries], math.inf)))

    def merge_into(self, lines: Lines) -> Lines:
        merge(*lines, self.queries, *self.lines)
        return lines


def _against(
    engine: Engine,
    k: int,
    formula: Formula,
    queries: AnyRows,
    rows: AnyRows,
    first_row: int,
    limits: Array,
    eligible: Array | None,
) -> News:
    among = EVERY_ROW if eligible is None or eligible.all() else np.flatnonzero(eligible)
    return News.of(*engine.nearest(rows, queries, min(k, len(among) or len(rows)), formula, among, limits), first_row)


def _for_queries(
    data: Shards, queries: Shards, k: int, formula: Formula, progress: Progress | None, eligible: Array | None
) -> Iterator[Lines]:
    blocks, meter = data.blocks(), Meter(progress, len(data) * len(queries))
    blocks = [block for block in blocks if eligible is None or eligible[block.start : block.stop].any()]

    def tasks() -> Iterator[Task[tuple[Lines, Block]]]:
        for asked in queries.blocks(queries.cuts(_BYTES_PER_NEIGHBOUR * k)):
            lines = Lines.empty(len(asked), k)
            for block in blocks:
                mask = None if eligible is None else eligible[block.start : block.stop]
                yield (lines, block), (asked, block, block.start, lines.limits, mask)

    for (lines, block), news in data.runner.map(partial(_against, data.engine, k, formula), tasks()):
        news.merge_into(lines)
        meter.add(len(lines.ids) * len(block))
        if block is blocks[-1]:
            yield lines


def _joined(
    engine: Engine,
    k: int,
    formula: Formula,
    starts: tuple[int, int],
    limits: Array,
    left: Array,
    right: Array | None = None,
) -> list[News]:
    """What each of two blocks finds in the other, or one in itself."""
    if right is None:
        k = min(k, len(left) - 1)
        return [News.of(*engine.nearest(left, None, k, formula), starts[0])] if k else []
    both = engine.nearest_across(left, right, k, formula, limits)
    return [News.of(*found, start) for found, start in zip(both, reversed(starts), strict=True)]


class _Ledger:
    """Every block's lines, in a folder if they are too many for memory."""

    def __init__(self, k: int, folder: str | None) -> None:
        self._k, self._folder, self._held = k, folder, dict[Block, Lines]()

    def _path(self, block: Block) -> Path:
        return Path(self._folder or "") / f"{block.start}.npy"

    def __getitem__(self, block: Block) -> Lines:
        if self._folder and self._path(block).exists():
            ids, distances = np.load(self._path(block))
            return Lines(ids, distances.view(np.float64))
        return self._held.get(block) or Lines.empty(len(block), self._k)

    def __setitem__(self, block: Block, lines: Lines) -> None:
        if self._folder:
            np.save(self._path(block), np.stack([lines.ids, lines.distances.view(np.int64)]))
        else:
            self._held[block] = lines


def _for_itself(data: Shards, k: int, formula: Formula, progress: Progress | None) -> Iterator[Lines]:
    blocks, meter = data.blocks(data.cuts(_BYTES_PER_NEIGHBOUR * k)), Meter(progress, len(data) ** 2 / 2)
    with ExitStack() as stack:
        is_large = 16 * k * len(data) > data.memory / 8
        ledger = _Ledger(k, stack.enter_context(tempfile.TemporaryDirectory(prefix="gougu-")) if is_large else None)

        def task(pair: tuple[Block, ...]) -> Task[tuple[Block, ...]]:
            limits: Any = np.concatenate([ledger[block].limits for block in pair]) if pair[1:] else None
            return pair, ((pair[0].start, pair[-1].start), limits, *pair)

        # Each block first meets itself, which gives its rows limits for all the other meetings.
        pairs = itertools.chain(zip(blocks), itertools.combinations(blocks, 2))
        for pair, found in data.runner.map(partial(_joined, data.engine, k, formula), map(task, pairs)):
            for block, news in zip(pair, found, strict=False):
                ledger[block] = news.merge_into(ledger[block])
            meter.add(len(pair[0]) * len(pair[-1]) * len(pair) / 2)
            if pair[1:] and pair[1] is blocks[-1]:
                yield ledger[pair[0]]
        yield ledger[blocks[-1]]


def nearest(
    data: Shards,
    queries: Shards | None,
    k: int,
    formula: Formula,
    progress: Progress | None,
    eligible: Array | None = None,
) -> Iterator[Lines]:
    """The lines of one block of queries after another. There must be at least k rows that a query may match."""
    if queries is None:
        return _for_itself(data, k, formula, progress)
    return _for_queries(data, queries, k, formula, progress, eligible)
