"""The scan's compiled loops. Each does part of a task, and returns where to go on from."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gougu.kernels.intrinsics import bits_within, call, lowest_bit
from gougu.kernels.jit import helper, kernel
from gougu.kernels.layout import ERROR, REACH, SLACK, Packed
from gougu.kernels.rows import OCTET, Ids
from gougu.kernels.tiles import Strip
from gougu.search.panels import Packer
from gougu.search.scorer import SCORED, Scorer, row_at
from gougu.search.tasks import Stop, Task


class Collector(Protocol):
    def cutoff(self, query: int) -> np.float32: ...
    def offer(self, scorer: Scorer, query: int, row: int, low: np.float32, high: np.float32) -> None: ...
    def accept(self, query: int, row: int, distance: float) -> bool: ...


class Pairing(NamedTuple):
    """Which pairs count."""

    subset: Ids  # the rows to scan, in rising order
    upper_half: bool  # queries and rows are the same set, and only row >= query is visited
    skip_diagonal: bool
    mutual: bool  # each pair is offered a second time, with the row as the query
    allowance: int  # a loop returns soon after scoring this many pairs


class Workspace(NamedTuple):
    """One thread's block of rows, and the tile that runs over it."""

    packer: Packer
    block: Packed
    block_rows: int
    in_streams: bool
    tile: int
    tile_queries: int
    strip: Strip


@helper
def _dealt(at: int, rows: int) -> int:
    """Which of a block's rows comes at this position. Memory is twice as fast when read in eight streams."""
    length = rows // OCTET
    return at % OCTET * length + at // OCTET if at < length * OCTET else at


@helper
def is_wanted(pairing: Pairing, query: int, row: int) -> bool:
    return not ((pairing.upper_half and row < query) or (pairing.skip_diagonal and row == query))


@helper
def _offer_marked(
    lane: int,
    position: int,
    rows: int,
    queries: Packed,
    work: Workspace,
    pairing: Pairing,
    collector: Collector,
    scorer: Scorer,
) -> None:
    """Offer the rows that the tile marked for one query."""
    strip, terms, query = work.strip, work.block.terms, queries.ids[position]
    error = queries.terms[ERROR, position]
    reach = queries.terms[REACH, position]
    slack = queries.terms[SLACK, position]
    for word in range((rows + 63) // 64):
        marks = strip.marks[lane, word]
        if marks:  # the cut-off may have fallen since the tile ran: in a query's first block, all the way
            marks &= bits_within(strip.bounds[lane], strip.row_cutoffs, collector.cutoff(query), 64 * word)
        while marks:
            at = 64 * word + lowest_bit(marks)
            marks &= marks - 1
            if at >= rows:
                break
            row, low = work.block.ids[at], strip.bounds[lane, at]
            if not is_wanted(pairing, query, row):
                continue
            margin = reach * terms[ERROR, at] + error * terms[REACH, at] + slack + terms[SLACK, at]
            asker, found = query, row
            for _ in range(1 + pairing.mutual):
                if not low > collector.cutoff(asker):
                    collector.offer(scorer, asker, found, low, low + (margin + margin))
                asker, found = found, asker
            if pairing.mutual:
                strip.row_cutoffs[at] = collector.cutoff(row)


@kernel
def scan_with_tiles(
    queries: Packed, work: Workspace, task: Task, pairing: Pairing, collector: Collector, scorer: Scorer
) -> Stop:
    block, strip = work.block, work.strip
    for first_row in range(task.first_row, task.stop_row, work.block_rows):
        rows = min(work.block_rows, task.stop_row - first_row)
        for at in range(rows):
            row = block.ids[at] = row_at(pairing.subset, first_row + (_dealt(at, rows) if work.in_streams else at))
            strip.row_cutoffs[at] = collector.cutoff(row) if pairing.mutual else -math.inf
        call(work.packer.routine, (scorer.data, work.packer.frame, block, 0, rows, work.packer.scratch))
        for first in range(task.first_query, task.stop_query, work.tile_queries):
            if pairing.upper_half and queries.ids[first] > block.ids[rows - 1]:
                break
            if scorer.tally[SCORED] >= pairing.allowance:
                return first_row, first_row + rows, first
            stop = min(first + work.tile_queries, task.stop_query)
            for position in range(first, stop):
                strip.query_cutoffs[position - first] = collector.cutoff(queries.ids[position])
            call(work.tile, (scorer.data, work.packer.frame, block, rows, queries, first, stop, strip))
            for position in range(first, stop):
                _offer_marked(position - first, position, rows, queries, work, pairing, collector, scorer)
    return task.stop_row, task.stop_row, task.stop_query


@kernel
def scan_exactly(queries: Ids, task: Task, pairing: Pairing, collector: Collector, scorer: Scorer) -> Stop:
    """Score every pair. With few rows or few queries, that is quicker than packing."""
    for at in range(task.first_row, task.stop_row):
        if scorer.tally[SCORED] >= pairing.allowance:
            return at, at, task.first_query
        row, upcoming_row = row_at(pairing.subset, at), row_at(pairing.subset, at + 4)
        for position in range(task.first_query, task.stop_query):
            asker, found = queries[position], row
            if is_wanted(pairing, asker, found):
                distance = scorer.distance(asker, found, upcoming_row)
                for _ in range(1 + pairing.mutual):
                    collector.accept(asker, found, distance)
                    asker, found = found, asker
    return task.stop_row, task.stop_row, task.stop_query
