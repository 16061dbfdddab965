"""`KMeans`."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gougu.api import clustering
from gougu.api.device import engine_for
from gougu.api.estimator import Estimator, checked_input
from gougu.api.inputs import require_finite
from gougu.api.measure import distances
from gougu.api.space import AnyMetric, base_metric, prepared
from gougu.backends.engine import CPU, Engine
from gougu.backends.shards import Shards
from gougu.kernels.rows import Array


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """k-means under "euclidean", "cosine" or a `Space` on either, for dense or sparse rows.

    Under cosine the centres have unit length, and a row's own length does not matter. `init` is "k-means++",
    "random", or a row to start each cluster from, which a `Space` preprocesses as it does the data. The best of
    `n_init` runs is kept: by default one, or ten from random starts. A run ends when no label changes, or the
    centres' squared moves add up to `tol` times the columns' mean variance, or after `max_iter` iterations.
    `device="cuda"` runs it on a GPU.

    After `fit`:

    - `cluster_centers_` (n_clusters, d): in float64, and under a `Space` among the preprocessed rows.
    - `labels_` and `distances_` (n,): each row's nearest centre, the first of any that tie, and how far it is.
    - `cluster_sizes_` and `mean_distances_` (n_clusters,): both count rows by their weight.
    - `inertia_`: the weighted sum of squared distances, or under cosine of the distances themselves.
    - `n_iter_`, and `metric_`, which is the fitted `Space` if there is one.

    >>> model = KMeans(2, metric="cosine", init=[[1, 0], [0, 1]]).fit([[5, 0], [3, 4], [30, 40], [1, 0]])
    >>> model.labels_.tolist(), model.cluster_centers_.round(6).tolist()
    ([0, 1, 1, 0], [[1.0, 0.0], [0.6, 0.8]])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: AnyMetric = "euclidean",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X` (n, d). A weight of 2 counts as two copies of its row."""
        found = clustering.cluster(
            checked_input(self, X, fitting=True, engine=self._engine(X)),
            self.n_clusters,
            self.metric,
            random=self._generator(),
            sample_weight=sample_weight,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
        )
        self.cluster_centers_, self.metric_, self.n_iter_ = found.centres, found.metric, found.iterations
        self.labels_, self.distances_, self.inertia_ = found.labels.astype(np.int32), found.distances, found.inertia
        self.cluster_sizes_, self.mean_distances_ = found.sizes, found.mean_distances
        self._n_features_out = len(found.centres)
        if found.is_short_of_rows:
            message = "X has fewer distinct rows of any weight than n_clusters, so some clusters are empty"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Array:
        """The nearest centre to each row of `X` (m, d)."""
        return self._assign(X).labels.astype(np.int32)

    def transform(self, X: Any) -> Array:
        """The distance from each row of `X` (m, d) to each centre, as (m, n_clusters)."""
        given = prepared(self.metric_, checked_input(self, X, fitting=False, engine=CPU))[0]
        measure = partial(distances, Y=self.cluster_centers_, metric=base_metric(self.metric_))
        if isinstance(given.rows, Shards) and len(given.rows):
            require_finite(given)
            return np.concatenate([own for _, own in given.rows.each(measure)])
        return measure(given.shaped_like_it(given.rows))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`, so that larger is better."""
        return -self._assign(X, sample_weight).inertia

    def _assign(self, X: Any, sample_weight: Any = None) -> clustering.Assignment:
        given = checked_input(self, X, fitting=False, engine=self._engine(X))
        return clustering.assign(given, self.cluster_centers_, self.metric_, sample_weight)

    def _engine(self, X: Any) -> Engine:
        clustering.formula_for_means(self.metric)  # no device could serve a metric that this refuses
        return engine_for(self.device, base_metric(self.metric), X)

    def _generator(self) -> np.random.Generator:
        if isinstance(self.random_state, int | np.integer | np.random.Generator):
            return np.random.default_rng(self.random_state)
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1, size=4))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")
