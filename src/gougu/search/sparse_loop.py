"""The sparse scan's compiled loop: accumulate over the columns of one query, then collect."""

from typing import NamedTuple

import numpy as np

from gougu.kernels.jit import as_index, helper, kernel
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import SparseRows
from gougu.search.loops import Collector, Pairing, is_wanted
from gougu.search.scorer import SCORED, row_at
from gougu.search.sparse_sums import Sums

_CHUNK = 32  # sums that are ruled out together


class Index(NamedTuple):
    """The data by columns, and what else all threads share."""

    queries: SparseRows
    postings: SparseRows  # for each column, the rows that hold it
    eligible: Array
    strangers: Ids
    crowded: Array  # the queries that meet so many rows that it is quicker to look at all than to list them


class Met(NamedTuple):
    """One thread's list of the rows that share a column with its query."""

    rows: Array
    flags: Array


@helper
def _accumulate(index: Index, query: int, first_row: int, sums: Sums, met: Met) -> int:
    queries, postings, count = index.queries, index.postings, 0
    for entry in range(queries.starts[query], queries.starts[query + 1]):
        column, value = as_index(queries.columns[entry]), np.float64(queries.values[entry])
        start, stop = postings.starts[column], postings.starts[column + 1]
        if first_row:
            start += np.searchsorted(postings.columns[start:stop], first_row)
        rows, values = postings.columns[start:stop], postings.values[start:stop]
        if index.crowded[query]:
            for at in range(len(rows)):
                sums.add(rows[at], value, np.float64(values[at]))
        else:
            for at in range(len(rows)):
                row = met.rows[count] = rows[at]
                count += not met.flags[row]
                met.flags[row] = True
                sums.add(row, value, np.float64(values[at]))
    return count


@helper
def _any_in_reach(sums: Sums, query: int, start: int, stop: int, cutoff: np.float32) -> bool:
    found = 0
    for row in range(np.uint64(start), np.uint64(stop)):  # unsigned, so that it can be vectorised
        estimate, margin = sums.estimate(query, row)
        found += not estimate - margin > cutoff
    return found > 0


@helper
def _offer(
    index: Index, query: int, start: int, stop: int, met: Met, pairing: Pairing, collector: Collector, sums: Sums
) -> None:
    """Offer the rows from `start` to `stop`: of all rows for a crowded query, and else of those that it met."""
    crowded, cutoff = index.crowded[query], collector.cutoff(query)
    for first in range(start, stop, _CHUNK):
        last = min(first + _CHUNK, stop)
        if crowded and not _any_in_reach(sums, query, first, last, cutoff):
            continue
        for at in range(first, last):
            row = at if crowded else as_index(met.rows[at])
            estimate, margin = sums.estimate(query, row)
            if not estimate - margin > cutoff and index.eligible[row] and is_wanted(pairing, query, row):
                margin += abs(estimate) * 2.0**-22 + 2.0**-120  # for rounding to float32
                collector.offer(sums, query, row, np.float32(estimate - margin), np.float32(estimate + margin))
                cutoff = collector.cutoff(query)


@helper
def _accept_strangers(index: Index, query: int, met: Met, pairing: Pairing, collector: Collector, sums: Sums) -> None:
    in_row_order = len(index.strangers) == 0
    for at in range(query if in_row_order and pairing.upper_half else 0, len(index.eligible)):
        row = row_at(index.strangers, at)
        if met.flags[row] or not index.eligible[row]:
            continue
        floor = sums.stranger_floor(query, row)
        if (floor == np.inf and in_row_order) or floor > collector.cutoff(query):
            return
        if is_wanted(pairing, query, row):
            distance = sums.distance(query, row, row)
            # Once the nearest that a stranger can be is of no use, later rows lose the tie.
            if not collector.accept(query, row, distance) and in_row_order and distance <= floor:
                return


@kernel
def scan_queries(
    index: Index, queries: Ids, met: Met, pairing: Pairing, collector: Collector, sums: Sums, tally: Ids
) -> int:
    """Returns how many of the queries it finished."""
    rows = len(index.eligible)
    for done in range(len(queries)):
        if tally[SCORED] >= pairing.allowance:
            return done
        query = queries[done]
        first_row = query if pairing.upper_half else 0
        sums.hold(query, True)
        count = _accumulate(index, query, first_row, sums, met)
        crowded = index.crowded[query]
        _offer(index, query, first_row if crowded else 0, rows if crowded else count, met, pairing, collector, sums)
        collector.settle(sums, query)
        if crowded:
            for row in range(np.uint64(first_row), np.uint64(rows)):
                sums.clear(row)
        else:
            _accept_strangers(index, query, met, pairing, collector, sums)
            for at in range(count):
                sums.clear(met.rows[at])
                met.flags[met.rows[at]] = False
        sums.hold(query, False)
    return len(queries)
