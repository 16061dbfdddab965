"""k-means from the caller's arguments. `KMeans` adds scikit-learn's protocol, whose import takes a second."""

import math
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gougu.api.inputs import (
    Input,
    as_list,
    as_partner,
    naming_bad_rows,
    overflow_error,
    require_count,
    require_finite,
    require_representable,
)
from gougu.api.space import AnyMetric, base_metric, fitted, prepared
from gougu.backends.points import ShardedPoints
from gougu.backends.shards import Shards
from gougu.cluster import lloyd, seeding
from gougu.cluster.dense import DensePoints
from gougu.cluster.points import Points
from gougu.cluster.sparse import SparsePoints
from gougu.kernels import memory
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array, Ids, dense, in_form_of
from gougu.kernels.sparse import Sparse
from gougu.search.scan import Progress
from gougu.search.unit import unit_rows

_SEEDINGS = {"k-means++": seeding.plus_plus, "random": seeding.at_random}


@dataclass(frozen=True)
class Assignment:
    labels: Ids
    distances: Array  # from each row to its centre
    inertia: float


@dataclass(frozen=True)
class Clusters(Assignment):
    metric: AnyMetric  # fitted
    centres: Array
    sizes: Array  # each cluster's weight
    mean_distances: Array
    iterations: int
    is_short_of_rows: bool  # there are fewer distinct rows than clusters


def formula_for_means(metric: AnyMetric) -> Formula:
    chosen = base_metric(metric)
    if chosen.formula.family == "dot" or not chosen.formula.is_product:
        raise ValueError(
            f"k-means cannot use {chosen}, under which a mean is not the best centre; use 'euclidean' or 'cosine'"
        )
    return chosen.formula


def _weights(sample_weight: Any, count: int) -> Array:
    if sample_weight is None:
        return np.broadcast_to(1.0, count)
    weights = as_list("sample_weight", np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight)
    if len(weights) != count:
        raise ValueError(f"sample_weight must hold one number for each of the {count:,} rows")
    weights = weights.astype(np.float64)
    for row in np.flatnonzero(~((weights >= 0) & (weights < math.inf)))[:1]:
        raise ValueError(f"sample_weight is {weights[row]} for row {row}; weights must be finite, and 0 or more")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; give some row a weight")
    return weights


def _points(rows: AnyRows | Shards, weights: Array, formula: Formula, clusters: int, *, repeated: bool) -> Points[Any]:
    if isinstance(rows, Sparse):
        return SparsePoints(rows, weights, formula)
    if isinstance(rows, Shards):
        return ShardedPoints(rows, weights, formula, repeated=repeated)
    return DensePoints(rows, weights, formula, clusters, repeated=repeated)


def _as_centres(rows: AnyRows, centres: Array) -> AnyRows:
    return in_form_of(rows, np.ascontiguousarray(centres, np.float64))


def _given_starts(init: Any, data: Input, metric: AnyMetric, count: int) -> Array:
    starts = as_partner("init", init, data)
    if len(starts.rows) != count:
        raise ValueError(f"init has {len(starts.rows):,} rows, but n_clusters is {count:,}; give a start for each")
    require_finite(starts)
    centres = dense(prepared(metric, starts)[0].rows).astype(np.float64)
    return unit_rows(centres) if base_metric(metric).formula.family == "cosine" else centres


@contextmanager
def _naming_faults(data: Input) -> Iterator[None]:
    try:
        with naming_bad_rows(data):
            yield
    except OverflowError:
        require_finite(data)
        raise overflow_error() from None


@np.errstate(over="ignore", invalid="ignore")
def _inertia(points: Points[Any], distances: Array, weights: Array) -> float:
    return float((points.losses(require_representable(distances)) * weights).sum(where=weights > 0))


def cluster(
    data: Input,
    n_clusters: int,
    metric: AnyMetric,
    *,
    random: np.random.Generator,
    sample_weight: Any = None,
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    progress: Progress | None = None,
) -> Clusters:
    formula, count, (rows, dims) = formula_for_means(metric), require_count("n_clusters", n_clusters), data.rows.shape
    is_named, max_iter = isinstance(init, str), require_count("max_iter", max_iter)
    if is_named and init not in _SEEDINGS:
        raise ValueError(f"init must be 'k-means++', 'random' or an array of starts, not {init!r}")
    runs = (10 if is_named and init == "random" else 1) if n_init == "auto" else require_count("n_init", n_init)
    if not isinstance(tol, numbers.Real) or not 0 <= tol < math.inf:
        raise ValueError(f"tol must be a number, 0 or more, not {tol!r}")
    if rows < count:
        raise ValueError(f"{data.name} has too few rows (n_samples={rows}) for n_clusters={count}; ask for fewer")
    if 8 * count * dims > max(1 << 26, memory.available() if count * dims > 1 << 23 else 0):
        raise MemoryError(f"{count:,} centres of {dims:,} values do not fit in memory; drop the unused columns")
    weights, metric = _weights(sample_weight, rows), fitted(metric, data)
    starts = None if is_named else _given_starts(init, data, metric, count)
    data, runs = prepared(metric, data)[0], runs if is_named else 1

    # Scaling by a power of two rounds nothing, and keeps weighted sums in range.
    shares = weights if sample_weight is None else np.ldexp(weights, -math.frexp(weights.max())[1])
    best, least = None, math.inf
    with _naming_faults(data):
        points = _points(data.rows, shares, formula, count, repeated=True)
        settled = math.sqrt(tol) * lloyd.spread(points) if tol else 0.0
        for run in range(runs):
            centres = (
                points.centres_at(_SEEDINGS[init](points, count, random))
                if starts is None
                else _as_centres(data.rows, starts)
            )
            report = (lambda share, run=run: progress((run + share) / runs)) if progress else lambda share: None
            found = lloyd.lloyd(points, centres, max_iter, settled, report)
            misfit = lloyd.misfit(points, found.distances) if runs > 1 else 0
            if best is None or misfit < least * (1 - 1e-12):  # not just the same clusters in another order
                best, least = found, misfit
    assert best
    totals, inertia = np.bincount(best.labels, shares, count), _inertia(points, best.distances, weights)
    return Clusters(
        best.labels,
        best.distances,
        inertia,
        metric,
        dense(best.centres),
        np.bincount(best.labels, weights, count),
        np.bincount(best.labels, shares * best.distances, count) / np.where(totals > 0, totals, 1),
        best.iterations,
        is_short_of_rows=not points.totals(best.labels, count).all(),
    )


def assign(data: Input, centres: Array, metric: AnyMetric, sample_weight: Any = None) -> Assignment:
    """`metric` is fitted, and the centres are preprocessed already."""
    weights, data = _weights(sample_weight, len(data.rows)), prepared(metric, data)[0]
    if not len(data.rows):
        return Assignment(np.empty(0, np.int64), np.empty(0), 0.0)
    with _naming_faults(data):
        points = _points(data.rows, weights, formula_for_means(metric), len(centres), repeated=False)
        labels, distances = points.assign(_as_centres(data.rows, centres)), points.distances()
    return Assignment(labels, distances, _inertia(points, distances, weights))
