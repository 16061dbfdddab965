"""Connected components of the pairs within a distance, found without building the pairs."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import acquire, release
from gougu.kernels.jit import helper, kernel, with_methods
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.search import copies
from gougu.search.bound import cutoff_at
from gougu.search.plan import AnyScan, scan_for
from gougu.search.scan import Progress
from gougu.search.scorer import Scorer


@helper
def _root(parents: Ids, row: int) -> int:
    """Safe without the lock: it only ever points a row that is no root at another of its ancestors."""
    while parents[row] != row:
        parent = parents[row]
        grandparent = parents[parent]
        if grandparent != parent:
            parents[row] = grandparent
        row = grandparent
    return row


@helper
def _unite(parents: Ids, left: int, right: int) -> None:
    one, other = _root(parents, left), _root(parents, right)
    parents[max(one, other)] = min(one, other)


@kernel
def join(parents: Ids, links: Ids) -> None:
    for at in range(links.shape[1]):
        _unite(parents, links[0, at], links[1, at])


@with_methods
class Forest(NamedTuple):
    """Union-find, where a group's root is its first row."""

    limit: float
    key: np.float32
    parents: Ids
    lock: Array

    def cutoff(self, query: int) -> np.float32:
        return self.key

    def offer(self, scorer: Scorer, query: int, row: int, low: np.float32, high: np.float32) -> None:
        if _root(self.parents, query) != _root(self.parents, row):
            self.accept(query, row, scorer.distance(query, row, row))

    def accept(self, query: int, row: int, distance: float) -> bool:
        if distance <= self.limit and _root(self.parents, query) != _root(self.parents, row):
            acquire(self.lock, 0)
            _unite(self.parents, query, row)
            release(self.lock, 0)
        return distance <= self.limit


@kernel
def number_groups(parents: Ids) -> None:
    """Replace each row's parent, which comes before it, by its group's number."""
    groups = 0
    for row in range(len(parents)):
        if parents[row] == row:
            parents[row] = groups
            groups += 1
        else:
            parents[row] = parents[parents[row]]


def _grown(scan: AnyScan, count: int, limit: float, part: range | None = None) -> Ids:
    trees = Forest(limit, cutoff_at(scan.keys, limit), np.arange(count), np.zeros(1, np.uint8))
    scan.run(lambda: nullcontext(trees), part)
    return trees.parents


def forest(data: AnyRows, limit: float, formula: Formula, progress: Progress | None) -> Ids:
    """For each row, itself or an earlier row of its group."""
    # Two copies of a row stand for them all. One would not do: a row need not be within the limit of its
    # copy (a zero row under cosine, a short one under dot), and the two show whether it is.
    surplus, second = copies.surplus(data, 2)
    subset = copies.without(surplus, len(data))
    parents = _grown(
        scan_for(data, None, formula, subset=subset, skip_diagonal=True, progress=progress), len(data), limit
    )
    joined = parents[second] != second  # whatever joins the second copy joins the first, which comes before it
    parents[surplus[joined]] = second[joined]
    return parents


def forest_across(left: Array, right: Array, limit: float, formula: Formula) -> Ids:
    """As `forest`, for the left's rows and then the right's, from the pairs that have one of each."""
    both = np.concatenate([left, right])
    scan = scan_for(both, both, formula, subset=np.arange(len(left), len(both)))
    return _grown(scan, len(both), limit, range(len(left)))


def groups(data: AnyRows, limit: float, formula: Formula, progress: Progress | None) -> Ids:
    number_groups(parents := forest(data, limit, formula, progress))
    return parents
