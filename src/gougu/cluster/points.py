"""What k-means asks of its rows, dense or sparse."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.search.scorer import EVERY_ROW, paired
from gougu.search.threshold import Found, within_own_limits

Form = TypeVar("Form", Array, Sparse)


class Points(ABC, Generic[Form]):
    """Weighted rows. Centres have the rows' form, in float64, and under cosine are of unit length."""

    def __init__(self, rows: Form, weights: Array, formula: Formula) -> None:
        self.rows: Form = rows
        self.weights, self.formula = weights, formula
        self.is_spherical = formula.family == "cosine"
        self.votes = weights  # what a row counts for in a centre
        self._factors = weights  # what it is multiplied by in its cluster's sum

    def weigh_by_direction(self, norms: Array) -> None:
        """A zero row has no direction, and so no say."""
        self.votes = np.where(norms > 0, self.weights, 0)
        self._factors = self.votes / np.maximum(norms, 2.0**-1000)

    def totals(self, labels: Ids, clusters: int) -> Array:
        """Each cluster's votes."""
        return np.bincount(labels, self.votes if self.votes.strides[0] else None, clusters)  # no stride: all are 1

    def losses(self, distances: Array) -> Array:
        """What k-means minimises the weighted sum of. Under cosine it is half the square between unit rows."""
        with np.errstate(over="ignore"):
            return distances if self.is_spherical else distances * distances

    def gaps(self, leaders: Ids, labels: Ids) -> Array:
        """From each row to the row that leads its cluster."""
        return paired(self.rows, self.rows, self.formula, (leaders[labels], EVERY_ROW), len(labels))

    def within_reach(self, candidates: Ids, jurors: Ids, limits: Array) -> Found:
        """The pairs of a juror and a candidate that meet the juror's limit. Every candidate is a juror."""
        return within_own_limits(self.rows[candidates], self.rows, jurors, limits, self.formula)

    @abstractmethod
    def centres_at(self, rows: Ids) -> Form: ...

    @abstractmethod
    def replaced(self, centres: Form, places: Ids, others: Form) -> Form: ...

    @abstractmethod
    def assign(self, centres: Form) -> Ids:
        """Each row's nearest centre. The array may change with the next call."""

    @abstractmethod
    def reassign(self, centres: Form, drifts: Array) -> Ids:
        """As `assign`, for the last call's centres once they have moved by these distances."""

    @abstractmethod
    def distances(self) -> Array:
        """From each row to the centre that it was last assigned."""

    @abstractmethod
    def means(self, labels: Ids, totals: Array, centres: Form) -> Form:
        """New centres, given the clusters' `totals`. One whose cluster has no mean stays where it is."""
