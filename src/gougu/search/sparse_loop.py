"""The sparse scan's compiled loop: accumulate over the columns of one query, then collect.

Its time goes on reaching each row's total in memory, so it does that only twice for each shared value: once to
add, and once to read and clear. A total of -0.0 marks a *stranger*, a row that shares no column with the query.
"""

import math
from typing import NamedTuple

import numpy as np

from gougu.kernels.intrinsics import as_index, bits_within, call, lowest_bit, multiply_add, prefetch
from gougu.kernels.jit import helper, kernel, subroutine
from gougu.kernels.rows import OCTET, Array, Ids
from gougu.kernels.sieve import LANES, Line
from gougu.kernels.sparse import SparseRows
from gougu.search import heap
from gougu.search.loops import Collector, Pairing, is_wanted
from gougu.search.scorer import SCORED, row_at
from gougu.search.sparse_sums import Sums

UNMET = -0.0
_GROUPS_PER_NEIGHBOUR = 3


class Index(NamedTuple):
    """The data by columns, and what else all threads share."""

    queries: SparseRows
    postings: SparseRows  # for each column, the rows that hold it
    terms: Array  # what a bound needs to know of each row
    posting_terms: Array  # the same, beside each posting
    eligible: Array  # empty if all are
    strangers: Ids  # the order in which their floor rises
    strangers_are_ranked: bool
    crowded: Array  # the queries that meet so many rows that it is quicker to look at all
    in_order: Array  # crowded queries that are summed in the exact routine's order, which spares scoring
    write_lows: int
    write_minima: int
    matrix: Array = np.empty((0, 0), np.float32)  # takes the lines' values, where they serve as its entries


class Workspace(NamedTuple):
    """One thread's. Each array has room for every row, and some over."""

    totals: Array
    part: Array
    met_rows: Array  # the candidates of a query that is not crowded
    met_totals: Array
    lows: Array  # of each candidate
    minima: Array
    shortlist: Array  # has room for every value of a query as well


@helper
def _is_unmet(total: float) -> bool:
    return total == 0 and math.copysign(1, total) < 0


@helper
def _entries(index: Index, query: int) -> range:
    return range(index.queries.starts[query], index.queries.starts[query + 1])


@helper
def _postings(index: Index, entry: int, first_row: int) -> tuple[int, int]:
    """Where the rows from `first_row` on are listed, for one of the query's values."""
    column, postings = as_index(index.queries.columns[entry]), index.postings
    start, stop = postings.starts[column], postings.starts[column + 1]
    return start + np.searchsorted(postings.columns[start:stop], first_row) if first_row else start, stop


@helper
def _prefetch_postings(index: Index, query: int) -> None:
    """Most lists are so short that they are over before the CPU has noticed them."""
    for entry in _entries(index, query):
        start, stop = _postings(index, entry, 0)
        for at in range(start, min(stop, start + 48), 16):
            prefetch(index.postings.columns, at)
            prefetch(index.postings.values, at)
            prefetch(index.posting_terms, at)


@subroutine
def _accumulate(index: Index, query: int, entries: Ids, first_row: int, totals: Array, sums: Sums) -> None:
    """Add these of the query's values to the totals of the rows that share their columns."""
    for entry in entries:
        start, stop = _postings(index, entry, first_row)
        rows, values = index.postings.columns[start:stop], index.postings.values[start:stop]
        own = np.float64(index.queries.values[entry])
        if index.crowded[query]:
            for at in range(len(rows)):
                totals[rows[at]] = sums.add(rows[at], totals[rows[at]], own, np.float64(values[at]))
        else:  # adding 0.0 makes sure that no total stays at -0.0
            for at in range(len(rows)):
                totals[rows[at]] = sums.add(rows[at], totals[rows[at]], own, np.float64(values[at])) + 0.0


@helper
def _accumulate_all(index: Index, query: int, first_row: int, work: Workspace, sums: Sums) -> None:
    """In one go, or else a lane of the exact routine at a time."""
    last_lane, totals, part = (OCTET - 1) * index.in_order[query], work.totals[first_row:], work.part[first_row:]
    for lane in range(last_lane + 1):
        count = 0
        for entry in _entries(index, query):
            work.shortlist[count] = entry
            count += index.queries.columns[entry] & last_lane == lane
        _accumulate(index, query, work.shortlist[:count], first_row, work.part if lane else work.totals, sums)
        for row in range(len(part) if lane and count else 0):
            totals[row] += part[row]
            part[row] = UNMET


@helper
def _take_met(index: Index, query: int, first_row: int, line: Line, work: Workspace) -> int:
    """List the rows that the query met, and clear their totals. A row that comes again is listed as unmet."""
    count, totals = 0, work.totals
    for entry in _entries(index, query):
        start, stop = _postings(index, entry, first_row)
        rows, terms = index.postings.columns[start:stop], index.posting_terms[start:stop]
        met_rows, met_totals, lows = work.met_rows[count:], work.met_totals[count:], work.lows[count:]
        for at in range(len(rows)):
            row, term = rows[at], terms[at]
            total, totals[row] = totals[row], UNMET
            slope, height = multiply_add(term, line.product, line.total), multiply_add(term, line.term, line.constant)
            met_rows[at], met_totals[at], lows[at] = row, total, multiply_add(total, slope, height)
        count += len(rows)
    return count


@helper
def _bar_for_the_best(index: Index, count: int, k: int, work: Workspace) -> np.float32:
    """A few more than k candidates are under the k-th least of the minima of several times k groups."""
    if not 0 < k < count:
        return np.float32(math.inf)
    groups = (min(_GROUPS_PER_NEIGHBOUR * k, count) // LANES + 1) * LANES
    call(index.write_minima, (work.lows, count, work.minima, groups))
    heap.select(work.minima, None, groups, k)
    return work.minima[k - 1]


@helper
def _counts(index: Index, pairing: Pairing, query: int, row: int) -> bool:
    return is_wanted(pairing, query, row) and (len(index.eligible) == 0 or index.eligible[row])


@helper
def _collect(
    index: Index,
    query: int,
    first_row: int,
    count: int,
    k: int,
    work: Workspace,
    pairing: Pairing,
    collector: Collector,
    sums: Sums,
) -> None:
    """The most promising k go first. Once they are scored, hardly any other is in reach."""
    crowded, bar = index.crowded[query], _bar_for_the_best(index, count, k, work)
    for is_second_turn in range(2 if bar < math.inf else 1):
        listed, cutoff = 0, collector.cutoff(query)
        if is_second_turn and cutoff <= bar:
            break
        for first in range(0, count, 64):
            marks = bits_within(work.lows, None, cutoff if is_second_turn else min(bar, cutoff), first)
            if marks and is_second_turn:
                marks &= ~bits_within(work.lows, None, bar, first)
            while marks and first + lowest_bit(marks) < count:
                work.shortlist[listed] = first + lowest_bit(marks)
                listed, marks = listed + 1, marks & (marks - 1)
        for place in range(listed):
            at, later = work.shortlist[place], work.shortlist[min(place + 2, listed - 1)]
            row, upcoming_row = (
                (first_row + at, first_row + later)
                if crowded
                else (as_index(work.met_rows[at]), as_index(work.met_rows[later]))
            )
            total = work.totals[row] if crowded else work.met_totals[at]
            is_new = crowded or not _is_unmet(total)
            if is_new and not work.lows[at] > collector.cutoff(query) and _counts(index, pairing, query, row):
                collector.accept(query, row, sums.distance_from(query, row, total, upcoming_row))


@helper
def _set_met(index: Index, query: int, totals: Array, mark: float) -> None:
    for entry in _entries(index, query):
        start, stop = _postings(index, entry, 0)
        for at in range(start, stop):
            totals[index.postings.columns[at]] = mark


@helper
def _collect_strangers(
    index: Index, query: int, first_row: int, totals: Array, pairing: Pairing, collector: Collector, sums: Sums
) -> None:
    in_row_order, marked = len(index.strangers) == 0, False
    for at in range(first_row if in_row_order else 0, len(totals)):
        row = row_at(index.strangers, at)
        floor = sums.stranger_floor(query, row)
        if floor > collector.cutoff(query) or (floor == math.inf and in_row_order):
            break
        if not marked:
            _set_met(index, query, totals, 0.0)
            marked = True
        if _is_unmet(totals[row]) and _counts(index, pairing, query, row):
            distance = sums.distance_from(query, row, 0.0, row)
            # Once the nearest that a stranger can be is of no use, later rows lose the tie.
            is_best_left = index.strangers_are_ranked or (in_row_order and distance <= floor)
            if not collector.accept(query, row, distance) and is_best_left:
                break
    if marked:
        _set_met(index, query, totals, UNMET)


@kernel
def scan_queries(
    index: Index, queries: Ids, k: int, work: Workspace, pairing: Pairing, collector: Collector, sums: Sums
) -> int:
    """`k` is how many rows the collector wants, or 0 for all in reach. Returns how many queries were finished."""
    for done in range(len(queries)):
        if sums.exact.tally[SCORED] >= pairing.allowance:
            return done
        query = queries[done]
        first_row, crowded, line = query if pairing.upper_half else 0, index.crowded[query], sums.line(query)
        if not crowded:
            _prefetch_postings(index, query)
        sums.hold(query, True)
        _accumulate_all(index, query, first_row, work, sums)
        totals = work.totals[first_row:]
        if crowded:
            call(index.write_lows, (line, totals, index.terms[first_row:], len(totals), work.lows))
        count = len(totals) if crowded else _take_met(index, query, first_row, line, work)
        sums.sharpen(
            query, work.met_rows[: 0 if crowded else count], totals if crowded else work.met_totals[:count], work.lows
        )
        if len(index.matrix):
            entries = index.matrix[query, first_row:]
            for row in range(count):
                entries[row] = work.lows[row]
        _collect(index, query, first_row, count, k, work, pairing, collector, sums)
        if crowded:
            for row in range(len(totals)):
                totals[row] = UNMET
        else:
            _collect_strangers(index, query, first_row, work.totals, pairing, collector, sums)
        sums.hold(query, False)
    return len(queries)
