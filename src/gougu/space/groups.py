"""Weighs groups of columns, so that each has its share of the distance whatever its width or units."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.space.statistics import Moments
from gougu.space.steps import Steps

Group = tuple[Any, float]  # columns, and their weight

_SAMPLED_VALUES = 1 << 22


def checked(groups: Sequence[Group]) -> tuple[Group, ...]:
    try:
        pairs = tuple((columns, float(weight)) for columns, weight in groups)
    except (TypeError, ValueError):
        raise ValueError("groups must be a list of (columns, weight), such as [(range(384), 3), ([384], 1)]") from None
    weights = [weight for _, weight in pairs]
    if not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
        raise ValueError(f"the groups' weights are {weights}; none may be negative, and one must be above 0")
    return pairs


def _positions(columns: Any, dims: int, names: Sequence[Any]) -> Ids:
    try:
        if isinstance(columns, slice):
            return np.arange(dims)[columns]
        listed: list[Any] = [columns] if isinstance(columns, str | numbers.Integral) else list(columns)
        if unknown := [name for name in listed if isinstance(name, str) and name not in names]:
            raise ValueError(
                f"groups names the column {unknown[0]!r}, which the data lacks; give its names or positions"
            )
        return np.arange(dims)[[names.index(each) if isinstance(each, str) else each for each in listed]]
    except (IndexError, TypeError):
        raise ValueError(f"groups lists the columns {columns!r}, but the data has columns 0 to {dims - 1}") from None


def members(groups: Sequence[Group], dims: int, names: Sequence[Any]) -> list[Ids]:
    """Each group's columns, by position."""
    found = [_positions(columns, dims, names) for columns, _ in groups]
    if not all(map(len, found)):
        raise ValueError("one of the groups has no columns")
    uses = np.bincount(np.concatenate(found), minlength=dims)
    if (uses != 1).any():
        column = int(np.argmax(uses != 1))
        raise ValueError(
            f"column {names[column] if names else column!r} is in {uses[column]} groups; "
            "put every column in exactly one, with weight 0 to ignore it"
        )
    return found


def _norm(values: Array, p: float) -> float:
    peak = np.abs(values).max(initial=0)
    return float(peak * (np.abs(values / peak) ** p).sum() ** (1 / p)) if peak else 0.0


def _sampled_sizes(rows: AnyRows, steps: Steps, groups: list[Ids], p: float) -> list[float]:
    """Each group's typical distance between random rows: the p-th root of its mean p-th power, or else its mean."""
    pairs = int(np.clip(_SAMPLED_VALUES * len(rows) // max(rows.size, 1), 1000, 200_000))
    picks = np.random.default_rng(0).integers(len(rows), size=(2, pairs))
    sides: list[Any]
    if isinstance(rows, Sparse):
        moved = steps.apply(rows)
        assert isinstance(moved, Sparse)
        sides = [moved.to_scipy()[pick].astype(np.float64) for pick in picks]
    else:
        sides = [steps.apply(rows[pick].astype(np.float64)) for pick in picks]
    gaps = abs(sides[0] - sides[1])
    if p == math.inf:
        return [float(gaps[:, group].max(axis=1).mean()) for group in groups]
    values = [gaps[:, group].data if isinstance(rows, Sparse) else gaps[:, group] for group in groups]
    return [_norm(each, p) / pairs ** (1 / p) for each in values]


def divisors(
    rows: AnyRows, steps: Steps, moments: Moments, groups: list[Ids], weights: Array, formula: Formula
) -> Array:
    """What each column is divided by, after `steps`. `moments` are from before their shift and divisor."""
    deviation, mean = moments.deviation / steps.divisor, (moments.mean - steps.shift) / steps.divisor
    if formula.family != "minkowski":
        sizes, p = [_norm(np.hypot(deviation, mean)[group], 2) for group in groups], 2.0
    elif formula.p == 2:
        sizes, p = [math.sqrt(2) * _norm(deviation[group], 2) for group in groups], 2.0
    else:
        sizes, p = _sampled_sizes(rows, steps, groups, formula.p), 1.0 if formula.p == math.inf else formula.p
    result = np.empty(rows.shape[1])
    for group, size, share in zip(groups, sizes, weights / weights.sum(), strict=True):
        result[group] = (size or 1) / share ** (1 / p) if share else math.inf
    return result
