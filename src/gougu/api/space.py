"""`Space`: a metric together with its preprocessing."""

import copy
import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, TypeAlias, TypeVar

import numpy as np

from gougu.api.inputs import Input, aligned, naming_bad_rows, preprocessing_error, require_finite
from gougu.api.sharded import as_streamable
from gougu.backends import statistics as sharded_statistics
from gougu.backends.shards import Shards
from gougu.kernels.rows import NotFiniteError, working_type
from gougu.kernels.sparse import Sparse
from gougu.space import groups as grouping
from gougu.space import statistics
from gougu.space.metrics import Metric, as_metric
from gougu.space.steps import Steps


class Space:
    """A metric with preprocessing that is fitted once, on the data, and applied alike to data and queries.

    It is accepted wherever `metric=` is. The steps run in this order:

    1. `clip=(low, high)`: limit each column to these quantiles of the data.
    2. `center`: subtract each row's own mean ("rows") or each column's ("columns").
    3. `scale`: bring each column to mean 0 and deviation 1 ("zscore"), or to the range 0 to 1 ("minmax").
    4. `groups=[(columns, weight), ...]`: rescale each group of columns to its weight's share of the distance.

    >>> Space("euclidean", scale="minmax").fit([[0, 100], [2, 300]]).transform([1, 150]).tolist()
    [0.5, 0.25]
    """

    def __init__(
        self,
        metric: str | Metric,
        *,
        clip: tuple[float, float] | None = None,
        center: Literal["rows", "columns"] | None = None,
        scale: Literal["zscore", "minmax"] | None = None,
        groups: Sequence[grouping.Group] | None = None,
    ) -> None:
        if clip is not None and not _are_quantiles(clip):
            raise ValueError(f"clip must be a low and a high quantile from 0 to 1, such as (0.01, 0.99), not {clip!r}")
        if center not in (None, "rows", "columns"):
            raise ValueError(f"center must be 'rows' or 'columns', not {center!r}")
        if scale not in (None, "zscore", "minmax"):
            raise ValueError(f"scale must be 'zscore' or 'minmax', not {scale!r}")
        self.metric = as_metric(metric)
        self.clip = None if clip is None else (float(clip[0]), float(clip[1]))
        self.center, self.scale = center, scale
        self.groups = None if groups is None else grouping.checked(groups)
        self._steps: Steps | None = None
        self._names: tuple[Any, ...] = ()
        self._data_type: np.dtype[np.floating] | None = None

    def __repr__(self) -> str:
        options = {"clip": self.clip, "center": self.center, "scale": self.scale, "groups": self.groups}
        given = (f", {name}={value!r}" for name, value in options.items() if value)
        return f"Space({self.metric.name!r}{''.join(given)})"

    @property
    def needs_fitting(self) -> bool:
        """Whether some step has yet to learn from the data. Centring rows never has to."""
        return self._steps is None and bool(self.clip or self.center == "columns" or self.scale or self.groups)

    def fit(self, X: Any) -> Self:
        """Learn each column's quantiles, mean and spread from `X` (n, d). Returns this same space."""
        return self._fit(as_streamable("X", X, may_be_single=True))

    def transform(self, X: Any) -> Any:
        """A preprocessed copy of `X`, (n, d) or (d,). It is float32 if that holds `X` and the data.

        Rows that are streamed come back as `Shards`, which are preprocessed as they are read.
        """
        if self.needs_fitting:
            raise ValueError("this Space is not fitted; call fit on the data first, or pass it as metric=")
        given = as_streamable("X", X, may_be_single=True)
        return given.shaped_like_it(self._transform(given).rows)

    def fit_transform(self, X: Any) -> Any:
        return self.fit(X).transform(X)

    @np.errstate(over="ignore")
    def _fit(self, data: Input[Any]) -> Self:
        rows, dims = data.rows, data.rows.shape[1]
        if not len(rows):
            raise ValueError(f"{data.name} has no rows, so a Space cannot be fitted on it")
        summaries: Any = sharded_statistics if isinstance(rows, Shards) else statistics
        members = grouping.members(self.groups, dims, data.names) if self.groups else []
        steps = Steps.neutral(dims, self.center == "rows")
        with naming_bad_rows(data):
            if self.clip:
                low, high = summaries.quantiles(rows, self.clip)
                steps = replace(steps, low=low, high=high)
            self._require_sparse_stays_sparse(data, steps)
            if self.center == "columns" or self.scale or self.groups:
                moments = summaries.moments(rows, steps)
                steps = self._with_scaling(steps, moments)
                self._require_sparse_stays_sparse(data, steps)
            else:
                require_finite(data)
            if self.groups:
                weights = np.array([weight for _, weight in self.groups])
                shares = grouping.divisors(rows, steps, moments, members, weights, self.metric.formula)
                steps = replace(steps, divisor=steps.divisor * shares)
        self._steps, self._names, self._data_type = steps, data.names, working_type(rows)
        return self

    def _with_scaling(self, steps: Steps, moments: statistics.Moments) -> Steps:
        if not self.scale:
            return replace(steps, shift=moments.mean) if self.center == "columns" else steps
        span = moments.most - moments.least
        if not np.isfinite(span).all():
            raise ValueError("a column's range is too large for float64; divide the vectors by a common factor")
        shift, spread = (moments.mean, moments.deviation) if self.scale == "zscore" else (moments.least, span)
        # Subtracting the rows' means leaves rounding in a column that is constant, which must not be blown up.
        noise = 1e-12 * np.maximum(moments.most, -moments.least).max() if steps.centres_rows else 0
        return replace(steps, shift=shift, divisor=np.where((span > noise) & (spread > 0), spread, 1))

    def _require_sparse_stays_sparse(self, given: Input, steps: Steps) -> None:
        if not isinstance(given.rows, Sparse):
            return
        if self.center or self.scale == "zscore":
            step = f"center={self.center!r}" if self.center else "scale='zscore'"
        elif self.clip and ((steps.low > 0) | (steps.high < 0)).any():
            step = f"clip={self.clip}, which moves some column's zeros,"
        elif self.scale and steps.shift.any():
            step = "scale='minmax', as some column's least value is not 0,"
        else:
            return
        raise ValueError(f"{step} would make the sparse rows of {given.name} dense; leave that step out")

    def _transform(self, given: Input) -> Input:
        steps = self._steps or Steps.neutral(given.rows.shape[1], self.center == "rows")
        given = aligned(given, "the Space's data", len(steps.shift), self._names)
        self._require_sparse_stays_sparse(given, steps)
        apply = partial(steps.apply_like_data, data_type=(data_type := self._data_type or working_type(given.rows)))
        try:
            return replace(
                given, rows=given.rows.then(apply, data_type) if isinstance(given.rows, Shards) else apply(given.rows)
            )
        except NotFiniteError:
            require_finite(given)
        raise preprocessing_error(given)


def _are_quantiles(clip: Any) -> bool:
    return (
        np.shape(clip) == (2,) and all(isinstance(each, numbers.Real) for each in clip) and 0 <= clip[0] < clip[1] <= 1
    )


AnyMetric: TypeAlias = str | Metric | Space
SomeMetric = TypeVar("SomeMetric", bound=AnyMetric)


def base_metric(metric: AnyMetric) -> Metric:
    return metric.metric if isinstance(metric, Space) else as_metric(metric)


def fitted(metric: SomeMetric, data: Input) -> SomeMetric:
    """A metric that later calls to `fit`, on the caller's `Space`, leave as it is."""
    if not isinstance(metric, Space):
        return metric
    return copy.copy(metric) if metric._steps else copy.copy(metric)._fit(data)


def prepared(metric: AnyMetric, data: Input, other: Input | None = None) -> tuple[Input, Input | None]:
    """Both sides as the metric measures them: preprocessed, and both sparse or both dense."""
    # With no data there is nothing to fit on, and no distance to measure.
    if isinstance(metric, Space) and (len(data.rows) or metric._steps):
        space = fitted(metric, data)
        data, other = space._transform(data), other and space._transform(other)
    if other and (isinstance(data.rows, Sparse) or isinstance(other.rows, Sparse)):
        return data.in_the_form_of_the_larger(other), other.in_the_form_of_the_larger(data)
    return data, other
