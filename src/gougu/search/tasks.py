"""Cuts the pairs of a scan into tasks, by a rough model of what they cost in nanoseconds."""

from collections.abc import Iterator
from typing import NamedTuple

from gougu.kernels import pool
from gougu.kernels.pool import step_size


class Task(NamedTuple):
    """Some rows against some queries, by their positions among those being scanned."""

    first_row: int
    stop_row: int
    first_query: int
    stop_query: int

    @property
    def pairs(self) -> int:
        return (self.stop_row - self.first_row) * (self.stop_query - self.first_query)

    def rest(self, row: int, stop_row: int, query: int) -> list["Task"]:
        """What is left if a loop stopped before `query`, in the block from `row` to `stop_row`."""
        pieces = Task(row, stop_row, query, self.stop_query), self._replace(first_row=stop_row)
        return [piece for piece in pieces if piece.pairs]


Stop = tuple[int, int, int]  # the arguments of `Task.rest`


class Grain(NamedTuple):
    """What a loop pays for each row and each pair, and the units that it works in."""

    row_cost: float
    pair_cost: float
    rows: int
    queries: int


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def scattered(starts: range) -> list[int]:
    """The order of a binary subdivision. Rows sorted worst first would otherwise each beat all before them."""
    return [starts[index] for index in sorted(range(len(starts)), key=lambda index: f"{index:b}"[::-1])]


def queues(rows: range, queries: int, grain: Grain, sharing_cost: float) -> Iterator[list[Task]]:
    """Threads share out the rows. They share out the queries too, if that is worth packing each row again.

    `sharing_cost` is what a query loses if more than one thread works on it.
    """
    owners = min(pool.thread_count(), 1 + int(queries * sharing_cost / (len(rows) * grain.row_cost)))
    step_pairs = step_size(len(rows) * queries, grain.pair_cost + owners * grain.row_cost / queries)
    # Where one block is too much for a step, a queue takes its queries a slice at a time.
    slices = max(1, min(grain.rows, len(rows)) * queries // (owners * step_pairs))
    query_step = round_up(-(-queries // (owners * slices)), grain.queries)
    row_step = round_up(-(-step_pairs // min(query_step, queries)), grain.rows)
    row_starts = scattered(rows[::row_step])
    for own in range(0, queries, query_step * slices):
        turn = len(row_starts) * own // queries  # so that no two threads are at the same rows
        yield [
            Task(row, min(row + row_step, rows.stop), query, min(query + query_step, queries))
            for query in range(own, queries, query_step)[:slices]
            for row in row_starts[turn:] + row_starts[:turn]
        ]
