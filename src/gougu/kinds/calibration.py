"""Finds the effort at which a kind reaches a recall, by searching sample queries beside the exact scan.

Without the caller's own samples, rows stand in for queries, each hidden from its own search. Recall is counted by
distance, so a tie is no miss.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.kinds.kind import Kind, Request, trial_slots
from gougu.search.nearest import nearest
from gougu.search.scorer import EVERY_ROW

USUAL_K = 10
_MEASURED_KS = 1, USUAL_K, 100
_NEIGHBOURS_MEASURED = 30_000  # a larger k needs fewer queries for the same certainty
_PREVIEW = 128  # queries that are enough to see that an effort is far too low
_FEW_QUERIES = 200  # with fewer, the effort is doubled to be safe
_TOLERANCE = 0.01  # recall must be under the target by this much only by a chance of three deviations


@dataclass(frozen=True)
class Calibration:
    ks: tuple[int, ...] = (1,)
    efforts: tuple[float, ...] = (math.inf,)  # infinity where only the exact scan will do
    recalls: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "effort", cache(self.effort))

    def effort(self, k: int) -> float:
        """Effort grows ever more steeply with k, but never faster than k, so each of these errs on the safe side."""
        if k >= self.ks[-1]:
            return self.efforts[-1] * k / self.ks[-1]
        upper = next(at for at, measured in enumerate(self.ks) if measured > k)
        share = math.log(k / self.ks[upper - 1]) / math.log(self.ks[upper] / self.ks[upper - 1])
        return self.efforts[upper - 1] ** (1 - share) * self.efforts[upper] ** share

    @property
    def recall(self) -> float:
        return self.recalls[min(_MEASURED_KS.index(USUAL_K), len(self.ks) - 1)]


def _recalls(kind: Kind, rows: Array, request: Request, limits: Array, count: int) -> Array:
    found = kind.search(rows, request._replace(queries=request.queries[:count], hidden=request.hidden[:count]))
    return (found.distances <= limits[:count, None]).mean(axis=1)


def _deviation(recalls: Array) -> float:
    return float(recalls.std()) / math.sqrt(len(recalls))


def _least(suffices: Callable[[int], bool], low: int, is_affordable: Callable[[int], bool]) -> float:
    """Doubles from `low`, and then bisects to within a twentieth."""
    fails, effort = low - 1, low
    while not suffices(effort):
        fails, effort = effort, 2 * effort
        if not is_affordable(effort):
            return math.inf
    while effort - fails > max(1, effort / 20):
        middle = (fails + effort) // 2
        fails, effort = (fails, middle) if suffices(middle) else (middle, effort)
    return effort


def _measure(
    kind: Kind, rows: Array, request: Request, limits: Array, target: float, most_cost: float
) -> tuple[float, float]:
    """The effort for one k, and the recall there."""
    count, measured = min(len(limits), _NEIGHBOURS_MEASURED // request.k), {math.inf: 1.0}

    def suffices(effort: int) -> bool:
        run = partial(_recalls, kind, rows, request._replace(effort=effort), limits)
        if count > 2 * _PREVIEW and (preview := run(_PREVIEW)).mean() + 3 * _deviation(preview) < target:
            return False
        recalls = run(count)
        measured[effort], deviation = float(recalls.mean()), _deviation(recalls)
        return measured[effort] - max(deviation, 3 * deviation - _TOLERANCE) >= target

    lowest = math.ceil(kind.least_effort(request.k))
    effort = _least(suffices, lowest, lambda effort: kind.cost(rows, count, request.k, effort) <= most_cost)
    return effort * (2 if len(limits) < _FEW_QUERIES else 1), measured[effort]


def calibrate(
    kind: Kind, rows: Array, alive: Array, formula: Formula, samples: Array | None, target: float, most_cost: float
) -> Calibration:
    """An effort that costs more than `most_cost` for a query is not tried."""
    live = np.flatnonzero(alive)
    hidden: Ids = live[trial_slots(len(live))] if samples is None else EVERY_ROW
    queries = rows[hidden] if samples is None else samples
    ks = [k for k in _MEASURED_KS if k < len(live)]
    if not ks:
        return Calibration()
    slots, truth = nearest(rows, queries, ks[-1] + 1, formula, None, live if len(live) < len(rows) else EVERY_ROW)
    measures = []
    for k in ks:
        limits = (
            np.where((slots[:, :k] == hidden[:, None]).any(axis=1), truth[:, k], truth[:, k - 1])
            if len(hidden)
            else truth[:, k - 1]
        )
        measures.append(
            _measure(
                kind,
                rows,
                Request(queries, k, 0, alive, hidden),
                limits,
                target,
                most_cost * max(k / USUAL_K, 1) ** 0.5,
            )
        )
    efforts, recalls = zip(*measures, strict=True)
    return Calibration(tuple(ks), efforts, recalls)
