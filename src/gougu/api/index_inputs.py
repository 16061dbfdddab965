"""What an `Index` is given, in the form that its collection takes."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from gougu.api.inputs import (
    Input,
    aligned,
    as_collection,
    require_finite,
)
from gougu.api.space import AnyMetric, Space, prepared
from gougu.kernels.rows import AnyRows, Array, in_form_of, working_type
from gougu.kernels.sparse import Sparse
from gougu.kinds.choice import KINDS
from gougu.kinds.collection import Wishes
from gougu.kinds.kind import trial_slots
from gougu.space.metrics import Metric

_DEFAULT_RECALL = 0.95


def as_wishes(kind: str, recall: float | None, seed: int, metric: Metric) -> Wishes:
    if kind not in ("auto", *KINDS):
        raise ValueError(f"unknown kind {kind!r}; use 'auto' or one of {', '.join(map(repr, KINDS))}")
    if kind != "auto" and not KINDS[kind].serves(metric.formula):
        able = ", ".join(repr(name) for name, each in KINDS.items() if each.serves(metric.formula))
        raise ValueError(f"kind {kind!r} cannot serve {metric}; the kinds that can are {able}")
    if recall is not None and (not isinstance(recall, numbers.Real) or isinstance(recall, bool) or not 0 < recall <= 1):
        raise ValueError(f"recall must be above 0 and at most 1, such as 0.95, not {recall!r}")
    is_approximate = kind != "auto" and not KINDS[kind].is_exact
    if is_approximate and recall == 1:
        raise ValueError(f"kind {kind!r} is approximate, so its recall must be under 1; for exact results use 'flat'")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
    return Wishes(kind, float(recall or (_DEFAULT_RECALL if is_approximate else 1)), int(seed))


def preprocesses(metric: AnyMetric) -> bool:
    return isinstance(metric, Space) and bool(metric.clip or metric.center or metric.scale or metric.groups)


def as_queries(given: Input, metric: AnyMetric, rows: AnyRows) -> AnyRows:
    """Preprocessed, in the rows' form, and of their type or wider."""
    queries = given.rows
    if type(queries) is type(rows) is np.ndarray and queries.dtype == rows.dtype and not isinstance(metric, Space):
        return np.ascontiguousarray(queries)
    if isinstance(rows, Sparse):
        require_finite(given)
    given = replace(given, rows=in_form_of(rows, queries))
    queries = prepared(metric, given)[0].rows if preprocesses(metric) else given.rows
    dtype = working_type(rows, queries)
    if isinstance(queries, Sparse):
        return queries.with_values(queries.rows.values.astype(dtype, copy=False))
    return np.ascontiguousarray(queries, dtype)


def as_samples(queries: Any, metric: AnyMetric, rows: AnyRows, names: tuple[Any, ...]) -> Array | None:
    given = aligned(as_collection("queries", queries), "the index", rows.shape[1], names)
    require_finite(given)
    if not len(given.rows):
        raise ValueError("queries has no rows; give some hundreds, or none to measure on the index's own rows")
    samples = as_queries(replace(given, rows=given.rows[trial_slots(len(given.rows))]), metric, rows)
    return None if isinstance(samples, Sparse) else samples
