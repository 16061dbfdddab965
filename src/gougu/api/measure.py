"""Norms, distances and similarities."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from gougu.api.inputs import (
    Input,
    as_input,
    as_partner,
    naming_bad_rows,
    overflow_error,
    require_finite,
    require_representable,
)
from gougu.api.space import AnyMetric, Space, base_metric, prepared
from gougu.kernels.layout import Output
from gougu.kernels.rows import Array, working_type
from gougu.search.matrix import matrix
from gougu.search.scorer import EVERY_ROW, paired, vector_scorer
from gougu.search.unit import any_unit_rows

# Similarities from half precision overshoot their range by about this much.
_OVERSHOOT = 0.01


def normalize(X: Any) -> Any:
    """A copy of `X`, (n, d) or (d,), with every row at unit length. Zero rows stay zero, and sparse ones sparse.

    The copy is float32 if that holds every value of `X`'s type, and float64 if not.

    >>> normalize([[3, 4], [0, 0]]).tolist()
    [[0.6, 0.8], [0.0, 0.0]]
    """
    given = as_input("X", X)
    with naming_bad_rows(given):
        unit = any_unit_rows(given.rows)
    return given.shaped_like_it(unit)


def distances(X: Any, Y: Any = None, *, metric: AnyMetric = "euclidean") -> Any:
    """The distance from each row of `X` (n, d) to each of `Y` (m, d), as (n, m). Smaller is nearer.

    Without `Y`, `X` is compared with itself. A 1-D argument drops its axis, so two vectors give a float.
    The matrix is float32, and within 1e-5, when no input is wider. Otherwise it is exact, in float64.

    >>> distances([[0, 0], [3, 0]], [[3, 4]]).tolist()
    [[5.0], [4.0]]
    >>> distances([5, 3], [4, 4], metric="manhattan")
    2.0
    """
    distance = _between_vectors(X, Y, metric)
    return _matrix(X, Y, metric, "distances") if distance is None else distance


def similarities(X: Any, Y: Any = None, *, metric: AnyMetric = "cosine") -> Any:
    """As `distances`, but larger is nearer: the cosine, the dot product, or else 1 / (1 + distance).

    >>> similarities([[3, 4], [0, 0]], [1, 0]).tolist()
    [0.6, 0.0]
    """
    distance = _between_vectors(X, Y, metric)
    return (
        _matrix(X, Y, metric, "similarities") if distance is None else base_metric(metric).formula.similarity(distance)
    )


_vector_scorers: dict[tuple[Any, ...], Callable[[Array, Array], float]] = {}


def _between_vectors(u: Any, v: Any, metric: AnyMetric) -> float | None:
    """The short way, for two plain float vectors. The general one's checks alone take longer than this."""
    if type(u) is not ndarray or type(v) is not ndarray:
        return None
    form = metric, u.dtype, u.strides, v.dtype, v.strides
    try:
        score = _vector_scorers[form]
    except (KeyError, TypeError):
        if isinstance(metric, Space):
            return None
        if u.dtype not in (np.float32, np.float64) or v.dtype != u.dtype or not u.strides == v.strides == (u.itemsize,):
            return None
        score = _vector_scorers[form] = vector_scorer(base_metric(metric).formula, u.dtype)
    distance = score(u, v)
    return distance if -math.inf < distance < math.inf else None


def _matrix(X: Any, Y: Any, metric: AnyMetric, output: Output) -> Any:
    left = as_input("X", X)
    left, other = prepared(metric, left, None if Y is None or Y is X else as_partner("Y", Y, left))
    right, formula = other or left, base_metric(metric).formula
    dtype = np.dtype(np.float64) if left.is_single and right.is_single else working_type(left.rows, right.rows)
    if not (len(left.rows) and len(right.rows)):
        require_finite(left, right)
        entries: Array | None = np.empty((len(left.rows), len(right.rows)), dtype)
    else:
        others = None if right is left else right.rows
        with naming_bad_rows(left, right):
            entries = matrix(left.rows, others, formula, output, dtype)
            if entries is None and dtype == np.float32:
                entries = matrix(left.rows, others, formula, output, np.dtype(np.float64))
    if entries is None:
        raise overflow_error()
    result = entries[0 if left.is_single else slice(None), 0 if right.is_single else slice(None)]
    return result if result.ndim else float(result)


def paired_distances(X: Any, Y: Any, *, metric: AnyMetric | Sequence[AnyMetric]) -> Any:
    """The exact distance from row i of `X` to row i of `Y`, both (n, d), as (n,).

    A list of metrics gives a column for each. A 1-D argument is paired with every row of the other.

    >>> paired_distances([[0, 0], [1, 1]], [[3, 4], [1, 1]], metric=["euclidean", "manhattan"]).tolist()
    [[5.0, 7.0], [0.0, 0.0]]
    """
    several = isinstance(metric, Sequence) and not isinstance(metric, str)
    metrics: Any = metric if several else [metric]
    if not metrics:
        raise ValueError("metric is an empty list; name at least one")
    left = as_input("X", X)
    right = as_partner("Y", Y, left)
    if not (left.is_single or right.is_single or len(left.rows) == len(right.rows)):
        raise ValueError(
            f"X has {len(left.rows)} rows and Y has {len(right.rows)}, so they do not pair up; "
            "use distances to compare every row with every row"
        )
    columns = [_paired(left, right, each) for each in metrics]
    result = np.column_stack(columns) if several else columns[0]
    if left.is_single and right.is_single:
        return result[0] if several else float(result[0])
    return result


def _paired(X: Input, Y: Input, metric: AnyMetric) -> Array:
    left, right = prepared(metric, X, Y)
    assert right
    count = len(right.rows if left.is_single else left.rows)
    if not count:
        require_finite(left, right)
    ids = [np.zeros(count, np.int64) if side.is_single else EVERY_ROW for side in (left, right)]
    with naming_bad_rows(left, right):
        return require_representable(
            paired(left.rows, right.rows, base_metric(metric).formula, (ids[0], ids[1]), count)
        )


def cosine_to_euclidean(s: ArrayLike) -> Any:
    """The Euclidean distance between unit vectors whose cosine similarity is `s`: sqrt(2 - 2s).

    >>> cosine_to_euclidean(0.5)
    1.0
    """
    squares = _in_range("s", s, -1, 1, "a cosine similarity")
    squares *= -2
    squares += 2
    return _unwrap(np.sqrt(squares, out=squares))


def euclidean_to_cosine(d: ArrayLike) -> Any:
    """The cosine similarity of unit vectors that are `d` apart: 1 - d^2 / 2.

    >>> euclidean_to_cosine(2)
    -1.0
    """
    cosines = _in_range("d", d, 0, 2, "a Euclidean distance between unit vectors")
    cosines *= cosines
    cosines /= -2
    cosines += 1
    return _unwrap(cosines)


def _in_range(name: str, values: ArrayLike, low: float, high: float, meaning: str) -> Array:
    """A clipped copy."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    array = array.astype(working_type(array), copy=False)
    if not low - _OVERSHOOT <= array.min(initial=low) <= array.max(initial=low) <= high + _OVERSHOOT:
        outside = ~((array >= low - _OVERSHOOT) & (array <= high + _OVERSHOOT))
        place = f"{name}{np.argwhere(outside)[0].tolist()}" if array.ndim else name
        raise ValueError(
            f"{place} is {array[outside][0]}, but {meaning} lies between {low} and {high}; "
            "normalize the vectors first, and take the root of a squared distance"
        )
    return np.asarray(np.clip(array, low, high))


def _unwrap(result: Array) -> Any:
    return result if result.ndim else float(result)
