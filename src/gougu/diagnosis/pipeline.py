"""A model of someone's search that is run exactly, and how far other results are from its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gougu.backends.blocks import Step
from gougu.backends.nearest import Lines, nearest
from gougu.backends.shards import Shards
from gougu.diagnosis.report import Harm
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.search.scorer import paired
from gougu.space.metrics import METRICS, Metric

K = 10
NO_ROW = -1
PRODUCTS = [METRICS[name] for name in ("cosine", "dot", "euclidean")]
_TIE = 1e-5  # distances this close, for their size, may be ranked either way in float32
_SCORE_TOLERANCE = 0.01


class Results(NamedTuple):
    """A line for each query, filled up with `NO_ROW` and NaN."""

    rows: Ids
    scores: Array


@dataclass(frozen=True, eq=False)
class Pipeline:
    rows: Shards
    eligible: Array  # a mask
    queries: AnyRows
    own_rows: Ids  # for queries that are stored rows, and must not find themselves
    metric: Metric
    k: int = K

    def then(self, step: Step) -> "Pipeline":
        """With rows and queries treated alike."""
        return replace(self, rows=self.rows.then(step), queries=step(self.queries))

    def without(self, rows: Ids) -> "Pipeline":
        eligible = self.eligible.copy()
        eligible[rows] = False
        return replace(self, eligible=eligible)

    @cached_property
    def found(self) -> Results:
        """With distances for scores."""
        k, asked = min(self.k + 1, int(self.eligible.sum())), Shards.of(self.queries, self.rows.memory)
        found = (
            nearest(self.rows, asked, k, self.metric.formula, None, self.eligible)
            if k
            else [Lines.empty(len(asked), 0)]
        )
        ids, distances = (np.concatenate(each) for each in zip(*found, strict=True))
        is_own = ids == self.own_rows[:, None]
        order = np.argsort(is_own, axis=1, kind="stable")[:, : self.k]
        lines = np.where(is_own, NO_ROW, ids), np.where(is_own, np.nan, distances)
        return Results(*(np.take_along_axis(each, order, 1) for each in lines))

    def scores(self, distances: Array) -> Array:
        """What people read: a distance, or under cosine and dot a similarity."""
        return distances if self.metric.formula.family == "minkowski" else self.metric.formula.similarity(distances)

    @property
    def results(self) -> Results:
        return Results(self.found.rows, self.scores(self.found.scores))

    def distances(self, rows: Ids) -> Array:
        """From each query to the rows in its line."""
        out, (asking, places) = np.full(rows.shape, np.nan), np.nonzero(rows != NO_ROW)
        if len(asking):
            listed = self.rows[rows[asking, places]]
            out[asking, places] = paired(self.queries, listed, self.metric.formula, (asking, np.arange(len(asking))))
        return out


@dataclass(frozen=True, eq=False)
class Comparison:
    """Results beside the right ones. Each array has a line or an entry for each query."""

    before: Results
    after: Results
    distances: Array  # the true ones, to the rows that were returned
    is_right: Array  # whether a returned row belongs in the top k
    lost: Array
    disordered: Array
    misread: Array

    @property
    def harm(self) -> Harm:
        return Harm(*(float(each.mean()) for each in (self.lost, self.disordered, self.misread)))

    def telling_query(self) -> int:
        """A typical one of those that are harmed."""
        damage = self.lost + self.disordered / 2 + self.misread / 4
        harmed = np.argsort(damage, kind="stable")[-max(int(np.count_nonzero(damage)), 1) :]
        return int(harmed[len(harmed) // 2])


def _share(marked: Array, among: Array) -> Array:
    axes = tuple(range(1, among.ndim))
    return (marked & among).sum(axis=axes) / np.maximum(among.sum(axis=axes), 1)


def _slack(distances: Array) -> Array:
    return _TIE * np.fmax.reduce(np.abs(distances), axis=1, keepdims=True, initial=0)


def disorder(distances: Array) -> Array:
    """For each line, the share of its pairs in which the farther comes first. Ties and NaN do not count."""
    first, second = np.triu_indices(distances.shape[1], 1)
    gaps = distances[:, first] - distances[:, second]
    return _share(gaps > 0, np.abs(gaps) > _slack(distances))


def compare(before: Results, right: Pipeline) -> Comparison:
    best, distances = right.found.scores, right.distances(before.rows)
    reach = np.fmax.reduce(best, axis=1, keepdims=True, initial=-np.inf) + _slack(best)
    is_right = (distances <= reach) & right.eligible[before.rows]
    wanted = np.isfinite(best).sum(axis=1)
    scores = right.scores(distances)
    is_off = ~(np.abs(before.scores - scores) <= _SCORE_TOLERANCE * np.abs(scores) + _slack(scores))
    return Comparison(
        before,
        right.results,
        distances,
        is_right,
        lost=np.maximum(wanted - is_right.sum(axis=1), 0) / np.maximum(wanted, 1),
        disordered=disorder(np.where(is_right, distances, np.nan)),
        misread=_share(is_off, before.rows != NO_ROW),
    )
