"""The table of metrics, and the rules for thresholds under each."""

import math
import numbers
import struct
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gougu.kernels.formulas import Formula


@dataclass(frozen=True, repr=False)
class Metric:
    """A way to measure. Name one with a string, or make one with `minkowski`."""

    name: str = field(compare=False)
    formula: Formula

    def __repr__(self) -> str:
        return self.name

    def similarities(self, distances: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.formula.write_similarities(distances, np.empty(distances.shape))

    def max_distance(self, max_distance: float | None, min_similarity: float | None) -> float:
        """The one threshold that the caller gave, as the largest distance that meets it."""
        if max_distance is not None and min_similarity is None:
            limit = _number("max_distance", max_distance)
            if limit < 0 and self.formula.family != "dot":
                raise ValueError(f"max_distance is {limit}, but no {self} distance is negative")
            return limit
        if min_similarity is not None and max_distance is None:
            floor = _number("min_similarity", min_similarity)
            if floor > 1 and self.formula.family != "dot":
                raise ValueError(f"min_similarity is {floor}, but no {self} similarity is above 1")
            return self._farthest_as_similar_as(floor)
        raise ValueError("give one threshold: either max_distance or min_similarity")

    def _farthest_as_similar_as(self, floor: float) -> float:
        """Inverting the formula would round, and could leave out the very pair that reported `floor`."""
        if self.formula.family == "dot":
            return -floor
        # Floats from 0 up are in the same order as their bits.
        meets, fails = 0, struct.unpack("q", struct.pack("d", math.inf))[0] + 1
        while fails - meets > 1:
            middle = (meets + fails) // 2
            if self.formula.similarity(_float_with_bits(middle)) >= floor:
                meets = middle
            else:
                fails = middle
        return _float_with_bits(meets)


def _float_with_bits(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


def _number(name: str, value: float) -> float:
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number):
        raise ValueError(f"{name} must be one number, not {value!r}")
    return number


METRICS = {
    name: Metric(name, formula)
    for name, formula in {
        "cosine": Formula("cosine"),
        "dot": Formula("dot"),
        "euclidean": Formula("minkowski", 2.0),
        "manhattan": Formula("minkowski", 1.0),
        "chebyshev": Formula("minkowski", math.inf),
    }.items()
}

# These are hints, not aliases, since other libraries disagree on what their names mean.
_HINTS = {
    "'euclidean', which is never squared": ("l2", "sqeuclidean", "euclid"),
    "'manhattan'": ("l1", "cityblock", "taxicab"),
    "'dot'": ("ip", "inner_product", "dot_product", "inner"),
    "'cosine'": ("cos", "angular"),
    "'chebyshev'": ("linf", "infinity"),
    "gougu.minkowski(p)": ("minkowski", "lp"),
}


def minkowski(p: float) -> Metric:
    """The metric (sum |x - y|^p)^(1/p), for p from 1 to infinity.

    >>> import gougu as gg
    >>> gg.distances([0, 0], [30, 40], metric=gg.minkowski(500))
    40.0
    """
    if not isinstance(p, numbers.Real) or not p >= 1:
        raise ValueError(f"Minkowski's p must be a number from 1 to infinity, not {p!r}")
    return Metric(f"minkowski({float(p):g})", Formula("minkowski", float(p)))


def as_metric(metric: str | Metric) -> Metric:
    if isinstance(metric, Metric):
        return metric
    name = metric.lower() if isinstance(metric, str) else ""
    if name in METRICS:
        return METRICS[name]
    everything = f"one of {', '.join(map(repr, METRICS))}, or gougu.minkowski(p)"
    remedy = next((hint for hint, names in _HINTS.items() if name in names), everything)
    raise ValueError(f"unknown metric {metric!r}; use {remedy}")
