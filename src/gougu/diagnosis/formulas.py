"""Which formula a search's scores follow. Stores change theirs between versions, so it is measured, not looked up."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gougu.kernels.rows import Array

Function = Callable[[Array], Array]


class Truths(NamedTuple):
    """For each pair that was returned."""

    cosine: Array
    dot: Array
    euclidean: Array
    own: Array  # the distance under the search's metric
    query_length: Array


class Candidate(NamedTuple):
    name: str
    metric: str  # that it is made from
    values: Array
    is_sound: bool


_SOUND: dict[str, Function] = {"{}": lambda d: d, "-({})": np.negative, "1 / (1 + {})": lambda d: 1 / (1 + d)}
_UNSOUND: dict[str, Function] = {
    "1 - ({}) / sqrt 2": lambda d: 1 - d / math.sqrt(2),
    "1 - ({}) / 2": lambda d: 1 - d / 2,
    "1 - ({})": lambda d: 1 - d,
    "exp(-({}))": lambda d: np.exp(-d),
    "1 - exp(-({}))": lambda d: -np.expm1(-d),
    "{}, capped at 1": lambda d: np.minimum(d, 1),
}
ONE_MINUS_DOT = "1 - dot product"


@np.errstate(all="ignore")
def candidates(truths: Truths, metric: str) -> list[Candidate]:
    """Sound ones first. They are the values that stores document; the rest are seen in applications."""
    cosine, dot, euclidean, own, query_length = truths
    distances = [
        ("Euclidean distance", "euclidean", euclidean),
        ("squared Euclidean distance", "euclidean", euclidean**2),
        ("cosine distance", "cosine", 1 - cosine),
        *([(f"{metric} distance", metric, own)] if metric not in ("cosine", "dot", "euclidean") else []),
    ]
    sound = [
        ("cosine similarity", "cosine", cosine),
        ("dot product", "dot", dot),
        ("-(dot product)", "dot", -dot),
        *((form.format(name), base, convert(d)) for form, convert in _SOUND.items() for name, base, d in distances),
        ("-(cosine similarity)", "cosine", -cosine),
        ("(1 + cosine similarity) / 2", "cosine", (1 + cosine) / 2),
        ("(1 + dot product) / 2", "dot", (1 + dot) / 2),
        ("squared Euclidean distance of unit vectors", "cosine", 2 - 2 * cosine),
        ("Euclidean distance of unit vectors", "cosine", np.sqrt(np.abs(2 - 2 * cosine))),
    ]
    unsound = [
        (ONE_MINUS_DOT, "dot", 1 - dot),
        ("the cosine times the length of a query that was not normalised", "cosine", cosine * query_length),
        ("sigmoid(dot product / 100)", "dot", 1 / (1 + np.exp(-dot / 100))),
        *((form.format(name), base, convert(d)) for form, convert in _UNSOUND.items() for name, base, d in distances),
    ]
    return [Candidate(*each, True) for each in sound] + [Candidate(*each, False) for each in unsound]


def _noise(scores: Array) -> float:
    """float32's rounding, and half a unit of the last decimal if a log has cut them short."""
    fits = (digits for digits in range(2, 6) if np.allclose(scores, scores.round(digits), rtol=1e-7, atol=0))
    return float(0.5 * 10.0 ** -next(fits, 12) + 2e-6 * np.abs(scores).mean())


def misses(scores: Array, among: list[Candidate]) -> Array:
    """Each candidate's mean error. The worst twentieth is left out, since roots magnify rounding near 0."""
    errors = np.sort(np.abs(np.nan_to_num([each.values - scores for each in among], nan=np.inf)), axis=1)
    return errors[:, : math.ceil(0.95 * len(scores))].mean(axis=1)


def best_fits(scores: Array, among: list[Candidate]) -> list[int]:
    """The candidates that fit about as well as the best, if that fits at all."""
    errors, noise = misses(scores, among), _noise(scores)
    if errors.min() > noise + 0.1 * scores.std():
        return []
    return np.flatnonzero(errors <= 1.5 * errors.min() + noise).tolist()


def fit_only_when_sorted(scores: Array, among: list[Candidate], asking: Array) -> bool:
    """Whether each query has the right scores, but beside the wrong rows. Approximate ones fit in no order."""

    def by_query(values: Array) -> Array:
        return values[np.lexsort((values, asking))]

    if_sorted = misses(by_query(scores), [each._replace(values=by_query(each.values)) for each in among])
    return bool(misses(scores, among).min() > 10 * if_sorted.min() + _noise(scores))
