"""The scan for sparse rows. Its work grows with the values that pairs share, and no row is ever made dense."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gougu.kernels import memory, pool, routines, sieve
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import OCTET, AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse, SparseRows
from gougu.search import sparse_sums
from gougu.search.bound import KeyMap
from gougu.search.loops import Collector, Pairing
from gougu.search.scan import Lender, Meter, Progress
from gougu.search.scorer import EVERY_ROW, Scorer, as_ids, run_scoring, scorer_for
from gougu.search.sparse_loop import UNMET, Index, Workspace, scan_queries

logger = logging.getLogger("gougu.search")

_ALLOWANCE = 1 << 16
_QUERY_COST = 2000  # in nanoseconds, beside about one for each shared value


def _without_unused_columns(sides: list[Sparse]) -> list[Sparse]:
    """Hashed features can span billions of columns. Each keeps its remainder, which the order of summation uses."""
    used = np.unique(np.concatenate([side.rows.columns for side in sides]) // OCTET)

    def renumber(side: Sparse) -> Sparse:
        octets, lanes = np.divmod(side.rows.columns, OCTET)
        columns = (np.searchsorted(used, octets) * OCTET + lanes).astype(np.uint32)
        return Sparse(side.rows._replace(columns=columns), (len(used) + 1) * OCTET)

    return [renumber(side) for side in sides]


def _narrowed(terms: Array) -> Array:
    """As float32, padded to whole vectors. One that does not fit becomes NaN, which no bound rules out."""
    fitting = np.where((terms == 0) | ((terms > 2.0**-100) & (terms < 2.0**100)), terms, np.nan)
    return np.pad(fitting.astype(np.float32), (0, sieve.LANES))


class PostingScan:
    """Runs sparse queries over an `Index`, with any kind of sums. `sums_for` makes those of one thread."""

    has_bounds = False  # no row waits, since a query is finished in one go
    scoring_cost = 0.0

    def __init__(
        self,
        index: Index,
        shape: tuple[int, int],
        costs: Array,
        sums_for: Callable[[Workspace, Array], Any],
        scorer: Scorer,
        pairing: Pairing,
        progress: Progress | None,
    ) -> None:
        self._index, self._shape, self._costs, self._sums_for = index, shape, _QUERY_COST + costs, sums_for
        self.scorer, self._pairing, self._query_ids = scorer, pairing, EVERY_ROW
        self.query_count, self.keys = len(costs), KeyMap()
        self._meter = Meter(progress, float(self._costs.sum()))
        self._idle: list[tuple[Workspace, Any]] = []

    @staticmethod
    def among_met(
        columns: Sparse,
        queries: Sparse,
        sums_for: Callable[[Workspace, Array], Any],
        *,
        eligible: Array | None = None,
        skip_diagonal: bool = False,
    ) -> "PostingScan":
        """For sums that have no terms, and no use for strangers. The data comes already listed by column."""
        shared, rows = _shared(queries, columns.rows), columns.dims
        index = Index(
            queries.rows,
            columns.rows,
            np.zeros(rows + sieve.LANES, np.float32),
            np.zeros(columns.size, np.float32),
            np.zeros(0, np.bool_) if eligible is None else eligible,
            EVERY_ROW,
            strangers_are_ranked=False,
            crowded=shared > rows / 3,
            in_order=np.zeros(len(queries), np.bool_),
            write_lows=routines.address(sieve.write_lows),
            write_minima=routines.address(sieve.write_minima),
        )
        scorer = Scorer(0, queries.rows, columns.rows, EVERY_ROW)
        pairing = Pairing(EVERY_ROW, False, skip_diagonal, False, _ALLOWANCE)
        return PostingScan(index, (rows, len(columns)), shared, sums_for, scorer, pairing, None)

    def batch_size(self, queries: int) -> int:
        return queries

    def run(self, lend_collector: Lender, part: range | Ids | None = None, sharing_cost: float = 0, k: int = 0) -> None:
        ids = as_ids(range(self.query_count) if part is None else part)
        ids = self._query_ids[ids] if len(self._query_ids) else ids
        ends = np.cumsum(self._costs[ids])
        cuts = np.searchsorted(ends, range(0, ends[-1], pool.step_size(ends[-1], 1)))

        def step(queries: Ids) -> list[Ids]:
            with lend_collector() as collector:
                done, _ = run_scoring(
                    partial(self._scan, queries, k and k + self._pairing.skip_diagonal, collector), self.scorer
                )
            self._meter.add(self._costs[queries[:done]].sum())
            return [queries[done:]] if done < len(queries) else []

        pool.run(step, filter(len, np.split(ids, cuts)))

    def _workspace(self) -> tuple[Workspace, Any]:
        rows, dims = self._shape
        room = rows + 64  # vectors of values are read whole
        totals, part, spread = memory.on_huge_pages(*np.full((2, room), UNMET), np.zeros(OCTET + dims))
        met_rows, shortlist = np.empty(room, np.uint32), np.empty(room + dims, np.int64)
        lows, minima = np.zeros((2, room), np.float32)
        work = Workspace(totals[:rows], part[:rows], met_rows, np.empty(room), lows, minima, shortlist)
        return work, self._sums_for(work, spread)

    def _scan(self, queries: Ids, k: int, collector: Collector, scorer: Scorer) -> int:
        try:
            work, sums = self._idle.pop()
        except IndexError:
            work, sums = self._workspace()
        done = scan_queries(self._index, queries, k, work, self._pairing, collector, sums._replace(exact=scorer))
        self._idle.append((work, sums))
        return done


def _shared(queries: Sparse, postings: SparseRows) -> Ids:
    """How many stored values each query meets."""
    return queries.reduce_rows(np.add, np.diff(postings.starts).take(queries.rows.columns))


class SparseScan(PostingScan):
    """As `Scan`."""

    def __init__(
        self,
        data: Sparse,
        queries: AnyRows | None,
        formula: Formula,
        *,
        subset: Ids = EVERY_ROW,
        skip_diagonal: bool = False,
        matrix: Array | None = None,
        progress: Progress | None = None,
    ) -> None:
        assert queries is None or isinstance(queries, Sparse)
        sides = [data] if queries is None or queries is data else [queries, data]
        if data.dims > OCTET * sum(side.size for side in sides) + (1 << 16):
            sides = _without_unused_columns(sides)
        asked, data = sides[0], sides[-1]
        postings = data.transposed().rows
        shared, for_matrix = _shared(asked, postings), matrix is not None
        plan = sparse_sums.plan(asked, data, formula, for_matrix | (shared > 4 * len(data)), matrix)
        eligible = np.zeros(len(data) if len(subset) else 0, np.bool_)
        eligible[subset] = True
        terms = _narrowed(plan.row_terms)
        *lists, posting_terms = memory.on_huge_pages(*postings, terms.take(postings.columns))
        index = Index(
            asked.rows,
            SparseRows(*lists),
            terms,
            posting_terms,
            eligible,
            plan.strangers,
            plan.strangers_are_ranked,
            crowded=for_matrix | (shared > len(data) / 3),
            in_order=plan.in_order,
            write_lows=routines.address(sieve.write_lows),
            write_minima=routines.address(sieve.write_minima),
        )
        self.trusted_above = plan.trusted_above
        super().__init__(
            index._replace(matrix=matrix) if matrix is not None and plan.trusted_above < math.inf else index,
            data.shape,
            shared + for_matrix * 10 * len(data),
            lambda work, spread: plan.sums._replace(spread=spread),
            scorer_for(asked, data, formula),
            Pairing(EVERY_ROW, queries is None, skip_diagonal, False, _ALLOWANCE),
            progress,
        )
        self._query_ids, self.keys = subset if queries is None else EVERY_ROW, plan.keys
        self.query_count = len(self._query_ids) or len(asked)
        self.most_scored_per_step = _ALLOWANCE + len(data)
        logger.debug("%d queries, %d rows: sparse", self.query_count, len(data))
