"""The pairs within a distance among shards, and the groups that they join."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from gougu.backends.blocks import Block
from gougu.backends.engine import Engine
from gougu.backends.runners import Task
from gougu.backends.shards import Shards
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.search import groups as in_memory
from gougu.search import threshold
from gougu.search.scan import Meter, Progress
from gougu.search.threshold import Found, TooManyPairsError

_SHARE_FOR_PAIRS = 1 / 4  # of the budget


def _pairs(
    engine: Engine,
    limit: float,
    formula: Formula,
    starts: tuple[int, int],
    part: range | Ids,
    most: float,
    left: Array,
    right: Array | None = None,
) -> list[Found]:
    pieces = engine.pairs(left, right, part, limit, formula, most)
    return [Found(each.queries + starts[0], each.rows + starts[1], each.distances) for each in pieces]


def stream(
    data: Shards,
    queries: Shards | None,
    limit: float,
    formula: Formula,
    progress: Progress | None,
    wanted: Array | None = None,
) -> Iterator[tuple[Ids, Ids, Array]]:
    """As `search.threshold.stream`."""
    blocks, runner = data.blocks(), data.runner
    asking = blocks if queries is None else queries.blocks()
    ends, most = [block.stop for block in asking], max(data.memory * _SHARE_FOR_PAIRS / threshold.BYTES_PER_PAIR, 1)

    def tasks(windows: Iterator[range]) -> Iterator[Task[tuple[range, bool]]]:
        for window in windows:
            at = int(np.searchsorted(ends, window.start, side="right"))
            own, others = asking[at], blocks[at:] if queries is None else blocks
            part: range | Ids = range(window.start - own.start, window.stop - own.start)
            part = part if wanted is None else part[0] + np.flatnonzero(wanted[window.start : window.stop])
            for other in others if len(part) else ():
                sides: tuple[Block, ...] = (own,) if other is own else (own, other)
                yield (
                    (window, other is others[-1]),
                    ((own.start, other.start), part, most if len(window) > 1 else math.inf, *sides),
                )

    def search(windows: Iterator[range]) -> Iterator[tuple[range, list[Found]]]:
        pieces: list[Found] = []
        for (window, is_last), found in runner.map(partial(_pairs, data.engine, limit, formula), tasks(windows)):
            pieces += found
            if len(window) > 1 and sum(len(piece.rows) for piece in pieces) > most:
                raise TooManyPairsError
            if is_last:
                yield window, pieces
                pieces = []

    size = max(map(len, asking))
    return threshold.in_windows(search, ends, (size, size), most, progress, is_self_join=queries is None)


def _links(
    engine: Engine, limit: float, formula: Formula, starts: tuple[int, int], left: Array, right: Array | None = None
) -> Ids:
    """Enough of the pairs to join the same groups, as two lines."""
    parents = engine.forest(left, right, limit, formula)
    rows = np.flatnonzero(parents != np.arange(len(parents)))
    links = np.stack([rows, parents[rows]])
    return links + np.where(links < len(left), starts[0], starts[1] - len(left))


def groups(data: Shards, limit: float, formula: Formula, progress: Progress | None) -> Ids:
    blocks, parents, meter = data.blocks(), np.arange(len(data)), Meter(progress, len(data) ** 2 / 2)
    pairs = (tuple(dict.fromkeys(pair)) for pair in itertools.combinations_with_replacement(blocks, 2))
    tasks = ((pair, ((pair[0].start, pair[-1].start), *pair)) for pair in pairs)
    for pair, links in data.runner.map(partial(_links, data.engine, limit, formula), tasks):
        in_memory.join(parents, np.array(links, order="C"))
        meter.add(len(pair[0]) * len(pair[-1]) * len(pair) / 2)
    in_memory.number_groups(parents)
    return parents
