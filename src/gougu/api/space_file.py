"""A metric, or a fitted `Space`, as facts and arrays for a file."""

from typing import Any

import numpy as np

from gougu.api.space import AnyMetric, Space, base_metric
from gougu.kernels.rows import Array
from gougu.space import groups
from gougu.space.metrics import METRICS, Metric, minkowski
from gougu.space.steps import Steps
from gougu.storage.container import Stored, require

_LINES = "low", "high", "shift", "divisor"


def plain_names(names: tuple[Any, ...]) -> list[Any]:
    """A frame's column names, if JSON can hold them."""
    parts = (part for name in names for part in (name if isinstance(name, tuple) else [name]))
    return list(names) if set(map(type, parts)) <= {str, int, float} else []


def names_from(listed: list[Any]) -> tuple[Any, ...]:
    return tuple(tuple(name) if isinstance(name, list) else name for name in listed)


def stored_form(metric: AnyMetric) -> tuple[dict[str, Any], dict[str, Array]]:
    chosen = base_metric(metric)
    name = next((name for name, known in METRICS.items() if known == chosen), None)
    facts: dict[str, Any] = {"name": name or "minkowski", "p": None if name else chosen.formula.p, "space": None}
    if not isinstance(metric, Space):
        return facts, {}
    steps = metric._steps
    space: dict[str, Any] = {"clip": metric.clip, "center": metric.center, "scale": metric.scale, "groups": None}
    facts["space"] = space
    if not steps:
        return facts, {}
    if metric.groups:
        members = groups.members(metric.groups, len(steps.shift), metric._names)
        space["groups"] = [(own.tolist(), weight) for own, (_, weight) in zip(members, metric.groups, strict=True)]
    facts |= {"columns": plain_names(metric._names), "is_wide": metric._data_type == np.float64}
    return facts, {line: getattr(steps, line) for line in _LINES}


def restore(facts: dict[str, Any], stored: Stored) -> Metric | Space:
    metric = minkowski(facts["p"]) if facts["p"] else METRICS[facts["name"]]
    if not facts["space"]:
        return metric
    space = Space(metric, **facts["space"])
    if "shift" in stored:
        dims = len(stored.array("shift", np.float64, None))
        lines = {line: stored.array(line, np.float64, dims) for line in _LINES}
        space._steps = Steps(centres_rows=space.center == "rows", **lines)
        space._names = names_from(facts["columns"])
        space._data_type = np.dtype(np.float64 if facts["is_wide"] else np.float32)
    require(not space.needs_fitting, "its preprocessing is missing")
    return space
