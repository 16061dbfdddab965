"""Steps for scikit-learn pipelines. `gougu.KMeans` is one too."""

import copy
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin

from gougu.api.estimator import Estimator, checked_input
from gougu.api.inputs import require_count, require_finite
from gougu.api.measure import paired_distances
from gougu.api.search import knn
from gougu.api.space import AnyMetric, Space, base_metric, fitted, prepared
from gougu.kernels.rows import Array, Ids

__all__ = ["KNeighborsTransformer", "SpaceTransformer"]


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Each row's nearest fitted rows as a sparse graph, for estimators that take `metric="precomputed"`.

    As in scikit-learn, a row is its own neighbour, and `mode="distance"` lists one more to make up for that.
    `mode="connectivity"` gives ones. The fitted rows are not copied, so they must not change.

    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [4]]).toarray().tolist()
    [[0.0, 3.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        metric: AnyMetric = "euclidean",
        mode: Literal["distance", "connectivity"] = "distance",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.mode = mode

    def fit(self, X: Any, y: Any = None) -> Self:
        if self.mode not in ("distance", "connectivity"):
            raise ValueError(f"mode must be 'distance' or 'connectivity', not {self.mode!r}")
        if self.mode == "distance" and base_metric(self.metric).formula.family == "dot":
            raise ValueError("scikit-learn refuses dot's negative distances; use 'cosine', or mode='connectivity'")
        k = require_count("n_neighbors", self.n_neighbors) + (self.mode == "distance")
        given = checked_input(self, X, fitting=True)
        require_finite(given)
        self.metric_ = fitted(self.metric, given)
        self._rows = given.shaped_like_it(prepared(self.metric_, given)[0].rows)
        self.n_samples_fit_ = self._n_features_out = len(given.rows)
        self._k = k
        return self

    def transform(self, X: Any) -> Any:
        """A CSR matrix (m, fitted rows), with each row's entries nearest first."""
        given = checked_input(self, X, fitting=False)
        require_finite(given)
        queries = given.shaped_like_it(prepared(self.metric_, given)[0].rows)
        found = knn(self._rows, queries, k=self._k, metric=base_metric(self.metric_))
        return self._graph(found.ids, found.distances)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The same as `fit(X).transform(X)`, with each pair measured once."""
        rows, metric = self.fit(X)._rows, base_metric(self.metric_)
        others = knn(rows, k=self._k, metric=metric)
        ids = np.column_stack([np.arange(self.n_samples_fit_), others.ids])
        distances = np.column_stack([paired_distances(rows, rows, metric=metric), others.distances])
        order = np.lexsort((ids, distances))[:, : self._k]
        return self._graph(np.take_along_axis(ids, order, 1), np.take_along_axis(distances, order, 1))

    def _graph(self, ids: Ids, distances: Array) -> Any:
        values = distances if self.mode == "distance" else np.ones_like(distances)
        starts = np.arange(len(ids) + 1) * ids.shape[1]
        return csr_matrix((values.ravel(), ids.ravel(), starts), shape=(len(ids), self.n_samples_fit_))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_k")


class SpaceTransformer(OneToOneFeatureMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """The preprocessing of a `Space`. Each `fit` fits a new copy, `space_`, so no fold learns from another.

    >>> SpaceTransformer(Space("euclidean", scale="minmax")).fit_transform([[0, 100], [2, 300]]).tolist()
    [[0.0, 0.0], [1.0, 1.0]]
    """

    def __init__(self, space: Space) -> None:
        self.space = space

    def fit(self, X: Any, y: Any = None) -> Self:
        if not isinstance(self.space, Space):
            raise ValueError(f"space must be a gougu.Space, not {self.space!r}")
        self.space_ = copy.copy(self.space)._fit(checked_input(self, X, fitting=True))
        return self

    def transform(self, X: Any) -> Any:
        given = checked_input(self, X, fitting=False)
        return given.shaped_like_it(prepared(self.space_, given)[0].rows)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "space_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = isinstance(self.space, Space) and not (
            self.space.center or self.space.scale == "zscore"
        )
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
