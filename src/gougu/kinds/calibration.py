"""Finds the effort at which a kind reaches a recall, by searching trial queries beside the exact scan."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array
from gougu.kinds.kind import NONE_HIDDEN, Kind, trial_slots
from gougu.kinds.trials import Trials
from gougu.search.bound import spread_out

USUAL_K = 10
_MEASURED_KS = 1, USUAL_K, 100, 1000
_NEIGHBOURS_MEASURED = 40_000  # a larger k needs fewer queries for the same certainty
_PREVIEW = 128  # queries that are enough to see that an effort is far too low
_GLANCE = 48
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
        """Effort grows ever more steeply with k, until it grows as k does. So these estimates err on the safe side."""
        if k >= self.ks[-1]:
            return self.efforts[-1] * k / self.ks[-1]
        upper = next(at for at, measured in enumerate(self.ks) if measured > k)
        share = math.log(k / self.ks[upper - 1]) / math.log(self.ks[upper] / self.ks[upper - 1])
        return self.efforts[upper - 1] ** (1 - share) * self.efforts[upper] ** share

    @property
    def recall(self) -> float:
        return self.recalls[min(_MEASURED_KS.index(USUAL_K), len(self.ks) - 1)]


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


def _measure(kind: Kind, trials: Trials, k: int, target: float, most_cost: float) -> tuple[float, float]:
    """The effort for one k, and the recall there."""
    have_twins = (trials.hidden >= 0).sum() > 2.5 * len(trials.queries)  # which a kind has been trained on
    caution, measured = 2 if len(trials.queries) < _FEW_QUERIES or have_twins else 1, {math.inf: 1.0}
    trials = trials.deepened(k, _NEIGHBOURS_MEASURED // k)
    count, preview = len(trials.queries), trials.deepened(k, _PREVIEW)

    def suffices(effort: int) -> bool:
        if (
            count > 2 * _PREVIEW
            and (glimpse := preview.recalls(kind, k, effort)).mean() + 3 * _deviation(glimpse) < target
        ):
            return False
        recalls = trials.recalls(kind, k, effort)
        measured[effort], deviation = float(recalls.mean()), _deviation(recalls)
        return measured[effort] - max(deviation, 3 * deviation - _TOLERANCE) >= target

    most_cost *= math.sqrt(max(k / USUAL_K, 1))
    effort = _least(
        suffices, math.ceil(kind.least_effort(k)), lambda effort: kind.cost(trials.rows, 1000, k, effort) <= most_cost
    )
    return effort * caution, measured[effort]


def calibrate(
    kind: Kind, rows: Array, alive: Array, formula: Formula, samples: Array | None, target: float, most_cost: float
) -> Calibration:
    """An effort that costs more than `most_cost` for a query is not tried. A few samples can only raise the effort."""
    live = np.flatnonzero(alive)
    if not (ks := [k for k in _MEASURED_KS if k < len(live)]):
        return Calibration()
    sets = [] if samples is None else [Trials.of(rows, alive, formula, samples, NONE_HIDDEN)]
    if samples is None or len(samples) < _FEW_QUERIES:
        sets.append(Trials.held_out(rows, alive, formula, live[trial_slots(len(live))]))
    measures = [[_measure(kind, trials, k, target, most_cost) for trials in sets] for k in ks]
    efforts = tuple(max(effort for effort, _ in own) for own in measures)
    recalls = tuple(own[-1][1] for own in measures)
    return Calibration(tuple(ks), efforts, recalls)


def newest_fall_short(
    kind: Kind, rows: Array, alive: Array, formula: Formula, calibration: Calibration, count: int
) -> bool:
    """A quick look at whether the last `count` rows are much harder to search among than those that were measured."""
    newest = len(rows) - count + np.flatnonzero(alive[-count:])
    if (effort := calibration.effort(USUAL_K)) == math.inf or not len(newest) or len(calibration.ks) < 3:
        return False
    recalls = Trials.held_out(rows, alive, formula, newest[spread_out(_GLANCE, len(newest))]).recalls(
        kind, USUAL_K, effort
    )
    return bool(recalls.mean() + 2 * _deviation(recalls) < calibration.recall - 0.05)
