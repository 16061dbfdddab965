"""Each metric as a sum over columns. The exact routine and every tile are generated from these."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from gougu.kernels.powers import power
from gougu.kernels.vector import Value, constant, larger, multiply_add, overloaded, smaller, sqrt

Distances = TypeVar("Distances", Value, NDArray[Any], float)

_SLICE = 1 << 15

# A float64 sum in this range has lost nothing that matters to underflow, and two of them can be multiplied.
SMALLEST_SAFE, LARGEST_SAFE = 2.0**-500, 2.0**500


@dataclass(frozen=True)
class Formula:
    family: Literal["cosine", "dot", "minkowski"]
    p: float = 0.0  # Minkowski's exponent: 1 is Manhattan, 2 Euclidean and infinity Chebyshev

    @property
    def is_product(self) -> bool:
        """Whether the distance follows from an inner product, as the 8-bit screen needs."""
        return self.family != "minkowski" or self.p == 2

    @property
    def has_plain_power(self) -> bool:
        """Whether a few multiplications raise to the power p."""
        return self.p in (1, 2, 3, 4, 5, 6, 7, 8, math.inf)

    def similarity(self, distance: Distances) -> Distances:
        if self.family == "minkowski":
            return 1 / (1 + distance)
        return (1 if self.family == "cosine" else 0) - distance

    def write_similarities(self, distances: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
        """A slice at a time, so that no temporary is as large as the result. Both arrays are C-ordered."""
        for start in range(0, distances.size, _SLICE):
            part = slice(start, start + _SLICE)
            out.reshape(-1)[part] = self.similarity(distances.reshape(-1)[part])
        return out

    def add_column(self, total: Value, a: Value, b: Value) -> Value:
        return self.add_gap(total, a - b) if self.family == "minkowski" else multiply_add(a, b, total)

    def add_gap(self, total: Value, gap: Value) -> Value:
        if self.p == 1 and total.dtype == np.float32:
            # Adding through the multiplier leaves AMD's adders to the subtractions. LLVM cannot see past a fence.
            return multiply_add(abs(gap), overloaded("arithmetic.fence", constant(1.0, np.float32)), total)
        if self.p in (1, math.inf):
            return self.merge(total, abs(gap))
        if self.has_plain_power:
            last = abs(gap) if self.p % 2 else gap
            return multiply_add(math.prod([gap] * (int(self.p) - 2), start=gap), last, total)
        return total + _power(abs(gap), self.p)

    def merge(self, total: Value, part: Value) -> Value:
        """Join the sums over two sets of columns."""
        if self.p != math.inf:
            return total + part
        # The exact routine has to notice NaN. The float32 tile leaves that to packing, and is faster for it.
        return overloaded("maximum", total, part) if total.dtype == np.float64 else larger(total, part)

    def root(self, total: Value) -> Value:
        if self.p in (1, math.inf):
            return total
        return sqrt(total) if self.p == 2 else _power(total, 1 / self.p)

    def distance(self, total: Value, *squares: Value) -> Value:
        """From the sum over all columns and, under cosine, the two rows' sums of squares."""
        if self.family == "cosine":
            # sqrt(s * s) is exactly s, which puts a row at exactly 0 from its copy.
            return clip_cosine_distance(1 - total / sqrt(squares[0] * squares[1]))
        return 0 - total if self.family == "dot" else self.root(total)

    def is_safe(self, total: Value, *squares: Value) -> Value:
        """Whether `distance` can be trusted with these float64 sums, or the rows need rescaling."""
        if self.family == "cosine":
            return in_safe_range(squares[0]) & in_safe_range(squares[1])
        if self.family == "dot" or self.p in (1, math.inf):
            return abs(total) < math.inf
        return in_safe_range(total)


def in_safe_range(total: Value) -> Value:
    return (total > SMALLEST_SAFE) & (total < LARGEST_SAFE)


def clip_cosine_distance(distance: Value) -> Value:
    return smaller(2, larger(0, distance))


def _power(x: Value, p: float) -> Value:
    return overloaded("pow", x, p) if x.dtype == np.float64 else power(x, p)
