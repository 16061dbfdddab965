"""Similarities between rows of ratings. Each follows from sums over the columns that two rows share, and from each
row's own totals, so no missing rating is ever stored. Rows that share too few columns have no similarity.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.jit import helper, with_methods
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sieve import Line
from gougu.kernels.sparse import Sparse, SparseRows
from gougu.recommend.ratings import Centring, counts, row_means
from gougu.search import lines, nearest
from gougu.search.scorer import SCORED, Scorer
from gougu.search.sparse_scan import PostingScan

_COSINE, _PEARSON, _EUCLIDEAN, _MSD, _JACCARD = range(5)
# Each similarity's formula, and how each user's ratings are centred first.
SIMILARITIES: dict[str, tuple[int, Centring]] = {
    "cosine": (_COSINE, None),
    "pearson": (_PEARSON, None),
    "adjusted_cosine": (_COSINE, "mean"),
    "pearson_baseline": (_COSINE, "baseline"),
    "euclidean": (_EUCLIDEAN, None),
    "msd": (_MSD, None),
    "jaccard": (_JACCARD, None),
}
_FILL, _SUM, _SQUARES, _COUNT = range(4)  # a row's totals
_NOISE = 1e-12  # a variance under this share of the squares is rounding
_HUGE = 1e25
_ROUNDING = 2.0**-22


@helper
def _low(distance: float, overlap: float, min_overlap: int, shrinkage: float) -> float:
    return distance * overlap / (overlap + shrinkage) - _ROUNDING if overlap >= min_overlap else math.inf


@with_methods
class Shared(NamedTuple):
    """Sums for the sparse scan. A row's total is its overlap with the query; its distance is minus the similarity."""

    exact: Scorer
    sums: Array  # [row]: of xy, xx, yy, x and y, for the query's x and the row's y
    query_totals: Array
    row_totals: Array
    formula: int
    skips: bool
    columns: int
    min_overlap: int
    shrinkage: float
    # Under the cosine of rows whose gaps are zeros: `sums` as one line, and 1 over each row's norm. Otherwise empty.
    products: Array
    inverse_norms: Array

    def hold(self, query: int, held: bool) -> None:
        pass

    def add(self, row: int, total: float, query_value: float, row_value: float) -> float:
        sums, kept = self.sums, 1.0 if total else 0.0  # an earlier query's sums are wiped by the first addition
        sums[row, 0] = sums[row, 0] * kept + query_value * row_value
        if self.skips:
            sums[row, 1] = sums[row, 1] * kept + query_value * query_value
            sums[row, 2] = sums[row, 2] * kept + row_value * row_value
            if self.formula == _PEARSON:
                sums[row, 3], sums[row, 4] = sums[row, 3] * kept + query_value, sums[row, 4] * kept + row_value
        return total + 1

    def line(self, query: int) -> Line:
        """It rules out only the rows with too little overlap, and puts those with most first."""
        return Line((self.min_overlap - 0.5) * _HUGE, -_HUGE, 0.0, 0.0)

    def sharpen(self, query: int, rows: Array, totals: Array, lows: Array) -> None:
        """The cosine, nearly. Found for all rows in one loop, it spares scoring all but the best."""
        products, inverse_norms, squares = self.products, self.inverse_norms, self.query_totals[query, _SQUARES]
        if not (len(products) and squares > 0):
            return
        scale, settings = -1 / math.sqrt(squares), (self.min_overlap, self.shrinkage)
        for at in range(len(rows)):
            lows[at] = _low(scale * products[rows[at]] * inverse_norms[rows[at]], totals[at], *settings)
        for row in range(0 if len(rows) else len(totals)):
            lows[row] = _low(scale * products[row] * inverse_norms[row], totals[row], *settings)

    def stranger_floor(self, query: int, row: int) -> float:
        return math.inf

    def distance_from(self, query: int, row: int, total: float, upcoming_row: int) -> float:
        self.exact.tally[SCORED] += 1
        own, other, sums = self.query_totals[query], self.row_totals[row], self.sums[row]
        if self.skips:
            count, xy, xx, yy, x, y = total, sums[0], sums[1], sums[2], sums[3], sums[4]
        else:  # rows are stored less what fills their gaps
            count, x, y, xx, yy = float(self.columns), own[_SUM], other[_SUM], own[_SQUARES], other[_SQUARES]
            xy = sums[0] + count * own[_FILL] * other[_FILL]
        if self.formula == _JACCARD:
            similarity = total / (own[_COUNT] + other[_COUNT] - total)
        elif self.formula in (_EUCLIDEAN, _MSD):
            squares = max(xx + yy - 2 * xy, 0.0)
            similarity = 1 / (1 + (squares / count if self.formula == _MSD else math.sqrt(squares)))
        else:
            x_spread, y_spread = xx, yy
            if self.formula == _PEARSON:
                xy, x_spread, y_spread = count * xy - x * y, count * xx - x * x, count * yy - y * y
            varies = x_spread > _NOISE * count * xx and y_spread > _NOISE * count * yy
            similarity = max(min(xy / math.sqrt(x_spread * y_spread), 1.0), -1.0) if varies else 0.0
        evidence = total - self.skips  # where gaps are skipped, one shared rating says nothing
        return -similarity * (evidence / (evidence + self.shrinkage) if self.shrinkage else 1.0)


@with_methods
class Table(NamedTuple):
    """A collector of every similarity, for the queries from `first` on."""

    entries: Array
    first: int

    def cutoff(self, query: int) -> np.float32:
        return np.float32(2)

    def accept(self, query: int, row: int, distance: float) -> bool:
        self.entries[query - self.first, row] = -distance
        return True


def best(scan: PostingScan, k: int, floor: float = 0.0, only: range | None = None) -> tuple[Ids, Array]:
    """For each query, the k rows of the highest score above the floor, best first. A short line ends with -1."""
    part = only or range(scan.query_count)
    ids, distances = np.full((len(part), k), -1), np.full((len(part), k), -floor)
    if ids.size:
        collector = lines.collector_for(part.start, scan.keys, distances, ids, 0)
        collector.cutoffs[:] = -floor
        scan.run(lambda: nullcontext(collector), part, k=k)
        lines.finish(collector, scan.scorer, 0)
    return ids, np.subtract(0, distances, out=distances)


def as_sparse(ids: Ids, weights: Array, dims: int) -> Sparse:
    """The entries whose weight is above 0. A row's columns are in the order of `ids`, which need not rise."""
    is_kept = weights > 0
    starts = np.append(0, np.cumsum(np.count_nonzero(is_kept, axis=1)))
    return Sparse(SparseRows(starts, ids[is_kept].astype(np.uint32), weights[is_kept]), dims)


@dataclass(frozen=True)
class Comparison:
    """Rows, and the way in which others are compared with them."""

    rows: Sparse  # centred already, if the similarity asks for that
    similarity: str
    missing: str
    min_overlap: int
    shrinkage: float

    @property
    def _is_plain_cosine(self) -> bool:
        return SIMILARITIES[self.similarity][0] == _COSINE and self.missing == "zero"

    def _prepared(self, rows: Sparse) -> tuple[Sparse, Array]:
        values, totals = rows.rows.values.astype(np.float64), np.zeros((len(rows), 4))
        # Where ratings are centred, the mean is 0.
        if self.missing == "mean" and not SIMILARITIES[self.similarity][1]:
            totals[:, _FILL] = row_means(rows, values)
            values -= totals[:, _FILL].repeat(counts(rows))
        totals[:, _SUM] = rows.reduce_rows(np.add, values) + rows.dims * totals[:, _FILL]
        totals[:, _SQUARES] = rows.reduce_rows(np.add, values * values) + rows.dims * totals[:, _FILL] ** 2
        totals[:, _COUNT] = counts(rows)
        return rows.with_values(values), totals

    @cached_property
    def _by_column(self) -> tuple[Sparse, Array]:
        rows, totals = self._prepared(self.rows)
        return rows.transposed(), totals

    def scan(self, queries: Sparse | None) -> PostingScan:
        """Without queries, each row is compared with all the others."""
        asked, query_totals = self._prepared(self.rows if queries is None else queries)
        columns, row_totals = self._by_column
        settings = (
            SIMILARITIES[self.similarity][0],
            self.missing == "skip",
            self.rows.dims,
            self.min_overlap,
            float(self.shrinkage),
        )
        width = 1 if self.missing != "skip" else 5

        squares = row_totals[: len(self.rows) * self._is_plain_cosine, _SQUARES]
        inverse_norms = 1 / np.sqrt(np.where(squares > 0, squares, math.inf))

        def sums_for(*_: object) -> Shared:
            sums = np.zeros((len(self.rows), width))
            return Shared(None, sums, query_totals, row_totals, *settings, sums.ravel()[: len(squares)], inverse_norms)  # type: ignore[arg-type]

        return PostingScan.among_met(columns, asked, sums_for, skip_diagonal=queries is None)

    def neighbours(self, k: int, queries: Sparse | None = None, only: range | None = None) -> Sparse:
        """For each row or query, or `only` some, its k most similar rows among those whose similarity is above 0."""
        k = min(k, len(self.rows) - (queries is None))
        if k and queries is None and self._is_plain_cosine and self.min_overlap == 1 and not self.shrinkage:
            # The search's own bounds rule most rows out.
            ids, distances = nearest.nearest(self.rows, None, k, Formula("cosine"), None, only=only)
            return as_sparse(ids, np.subtract(1, distances, out=distances), len(self.rows))
        return as_sparse(*best(self.scan(queries), k, only=only), len(self.rows))
