"""Top-N lists: the best unseen items by a sparse product, filled up with popular ones."""

import math
from typing import NamedTuple

import numpy as np

from gougu.kernels.jit import kernel, with_methods
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sieve import Line
from gougu.kernels.sparse import Sparse, SparseRows
from gougu.recommend.similarity import best
from gougu.search.scorer import SCORED, Scorer
from gougu.search.sparse_loop import UNMET, Workspace
from gougu.search.sparse_scan import PostingScan

_SEEN = -1e300  # a total that no score can lift above 0


@with_methods
class Scores(NamedTuple):
    """Sums for the sparse scan. An item's distance is minus its score."""

    exact: Scorer
    seen: SparseRows
    totals: Array  # the scan's own

    def sharpen(self, query: int, rows: Array, totals: Array, lows: Array) -> None:
        pass

    def hold(self, query: int, held: bool) -> None:
        for item in self.seen.columns[self.seen.starts[query] : self.seen.starts[query + 1]]:
            self.totals[item] = _SEEN if held else UNMET

    def add(self, row: int, total: float, query_value: float, row_value: float) -> float:
        return total + query_value * row_value

    def line(self, query: int) -> Line:
        return Line(2.0**-140, -1 - 2.0**-20, 0.0, 0.0)  # the constant keeps out the items that score 0

    def stranger_floor(self, query: int, row: int) -> float:
        return math.inf

    def distance_from(self, query: int, row: int, total: float, upcoming_row: int) -> float:
        self.exact.tally[SCORED] += 1
        return -total


def top_scores(profiles: Sparse, sources: Sparse, seen: Sparse, k: int, eligible: Array | None) -> tuple[Ids, Array]:
    """The best of `profiles @ sources`, as `best` gives them."""

    def sums_for(work: Workspace, _: Array) -> Scores:
        return Scores(None, seen.rows._replace(values=np.empty(0)), work.totals)  # type: ignore[arg-type]

    return best(PostingScan.among_met(sources, profiles, sums_for, eligible=eligible), k)


@kernel
def _fill(items: Ids, seen: SparseRows, by_popularity: Ids, last_user: Ids) -> None:
    for user in range(len(items)):
        line, count = items[user], 0
        if line[len(line) - 1] >= 0:
            continue
        for item in seen.columns[seen.starts[user] : seen.starts[user + 1]]:
            last_user[item] = user
        while line[count] >= 0:
            last_user[line[count]], count = user, count + 1
        for item in by_popularity:
            if last_user[item] != user:
                line[count], count = item, count + 1
                if count == len(line):
                    break


def fill_with_popular(items: Ids, seen: Sparse, by_popularity: Ids) -> None:
    """In place of -1, for as long as there are unseen items."""
    if items.size:
        _fill(items, seen.rows._replace(values=np.empty(0)), by_popularity, np.full(seen.dims, -1))
