"""Norms, distances and similarities."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from gougu.api.inputs import (
    as_input,
    as_partner,
    naming_bad_rows,
    overflow_error,
    require_finite,
    require_representable,
)
from gougu.kernels.layout import Output
from gougu.kernels.rows import working_type
from gougu.search.matrix import matrix
from gougu.search.scorer import Array, paired, vector_scorer
from gougu.search.unit import unit_rows
from gougu.space.metrics import Metric, as_metric

# Similarities from half precision overshoot their range by about this much.
_OVERSHOOT = 0.01


def normalize(X: ArrayLike) -> Array:
    """A copy of `X`, (n, d) or (d,), with every row at unit length. Zero rows stay zero.

    The copy is float32 if that holds every value of `X`'s type, and float64 if not.

    >>> normalize([[3, 4], [0, 0]]).tolist()
    [[0.6, 0.8], [0.0, 0.0]]
    """
    given = as_input("X", X)
    with naming_bad_rows(given):
        unit = unit_rows(given.rows)
    return unit[0] if given.is_single else unit


def distances(X: ArrayLike, Y: ArrayLike | None = None, *, metric: str | Metric = "euclidean") -> Any:
    """The distance from each row of `X` (n, d) to each of `Y` (m, d), as (n, m). Smaller is nearer.

    Without `Y`, `X` is compared with itself. A 1-D argument drops its axis, so two vectors give a float.
    The matrix is float32, and within 1e-5, when no input is wider. Otherwise it is exact, in float64.

    >>> distances([[0, 0], [3, 0]], [[3, 4]]).tolist()
    [[5.0], [4.0]]
    >>> distances([5, 3], [4, 4], metric="manhattan")
    2.0
    """
    distance = _between_vectors(X, Y, metric)
    return _matrix(X, Y, as_metric(metric), "distances") if distance is None else distance


def similarities(X: ArrayLike, Y: ArrayLike | None = None, *, metric: str | Metric = "cosine") -> Any:
    """As `distances`, but larger is nearer: the cosine, the dot product, or else 1 / (1 + distance).

    >>> similarities([[3, 4], [0, 0]], [1, 0]).tolist()
    [0.6, 0.0]
    """
    distance, chosen = _between_vectors(X, Y, metric), as_metric(metric)
    return _matrix(X, Y, chosen, "similarities") if distance is None else chosen.formula.similarity(distance)


_vector_scorers: dict[tuple[Any, ...], Callable[[Array, Array], float]] = {}


def _between_vectors(u: Any, v: Any, metric: str | Metric) -> float | None:
    """The short way, for two plain float vectors. The general one's checks alone take longer than this."""
    if type(u) is not ndarray or type(v) is not ndarray:
        return None
    form = metric, u.dtype, u.strides, v.dtype, v.strides
    try:
        score = _vector_scorers[form]
    except (KeyError, TypeError):
        if u.dtype not in (np.float32, np.float64) or v.dtype != u.dtype or not u.strides == v.strides == (u.itemsize,):
            return None
        score = _vector_scorers[form] = vector_scorer(as_metric(metric).formula, u.dtype)
    distance = score(u, v)
    return distance if -math.inf < distance < math.inf else None


def _matrix(X: ArrayLike, Y: ArrayLike | None, metric: Metric, output: Output) -> Any:
    left = as_input("X", X)
    right = left if Y is None or Y is X else as_partner("Y", Y, left)
    dtype = np.dtype(np.float64) if left.is_single and right.is_single else working_type(left.rows, right.rows)
    if not (len(left.rows) and len(right.rows)):
        require_finite(left, right)
        entries: Array | None = np.empty((len(left.rows), len(right.rows)), dtype)
    else:
        others = None if right is left else right.rows
        with naming_bad_rows(left, right):
            entries = matrix(left.rows, others, metric.formula, output, dtype)
            if entries is None and dtype == np.float32:
                entries = matrix(left.rows, others, metric.formula, output, np.dtype(np.float64))
    if entries is None:
        raise overflow_error()
    result = entries[0 if left.is_single else slice(None), 0 if right.is_single else slice(None)]
    return result if result.ndim else float(result)


def paired_distances(X: ArrayLike, Y: ArrayLike, *, metric: str | Metric | Sequence[str | Metric]) -> Any:
    """The exact distance from row i of `X` to row i of `Y`, both (n, d), as (n,).

    A list of metrics gives a column for each. A 1-D argument is paired with every row of the other.

    >>> paired_distances([[0, 0], [1, 1]], [[3, 4], [1, 1]], metric=["euclidean", "manhattan"]).tolist()
    [[5.0, 7.0], [0.0, 0.0]]
    """
    several = isinstance(metric, Sequence) and not isinstance(metric, str)
    metrics = [as_metric(each) for each in (metric if several else [metric])]  # type: ignore[arg-type, union-attr]
    if not metrics:
        raise ValueError("metric is an empty list; name at least one")
    left = as_input("X", X)
    right = as_partner("Y", Y, left)
    if not (left.is_single or right.is_single or len(left.rows) == len(right.rows)):
        raise ValueError(
            f"X has {len(left.rows)} rows and Y has {len(right.rows)}, so they do not pair up; "
            "use distances to compare every row with every row"
        )
    with naming_bad_rows(left, right):
        sides = np.broadcast_arrays(left.rows, right.rows)
        columns = [require_representable(paired(sides[0], sides[1], each.formula)) for each in metrics]
    result = np.column_stack(columns) if several else columns[0]
    if left.is_single and right.is_single:
        return result[0] if several else float(result[0])
    return result


def cosine_to_euclidean(s: ArrayLike) -> Any:
    """The Euclidean distance between unit vectors whose cosine similarity is `s`: sqrt(2 - 2s).

    >>> cosine_to_euclidean(0.5)
    1.0
    """
    return _unwrap(np.sqrt(2 - 2 * _in_range("s", s, -1, 1, "a cosine similarity")))


def euclidean_to_cosine(d: ArrayLike) -> Any:
    """The cosine similarity of unit vectors that are `d` apart: 1 - d^2 / 2.

    >>> euclidean_to_cosine(2)
    -1.0
    """
    return _unwrap(1 - _in_range("d", d, 0, 2, "a Euclidean distance between unit vectors") ** 2 / 2)


def _in_range(name: str, values: ArrayLike, low: float, high: float, meaning: str) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    array = array.astype(working_type(array), copy=False)
    outside = ~((array >= low - _OVERSHOOT) & (array <= high + _OVERSHOOT))
    if outside.any():
        place = f"{name}{np.argwhere(outside)[0].tolist()}" if array.ndim else name
        raise ValueError(
            f"{place} is {array[outside][0]}, but {meaning} lies between {low} and {high}; "
            "normalize the vectors first, and take the root of a squared distance"
        )
    return np.clip(array, low, high)


def _unwrap(result: Array) -> Any:
    return result if result.ndim else float(result)
