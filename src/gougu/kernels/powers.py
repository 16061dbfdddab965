"""Powers of float32 vectors. The C library's `pow` takes one number at a time, and is ten times slower."""

import math

import numpy as np

from gougu.kernels.vector import Value, larger, multiply_add, smaller, where

# The relative error that `power(x, p)` and the p-th root of a sum of them add to a distance. The two series
# are cut where the rest is under 2^-26. Rounding a logarithm of up to 128, twice, costs under 2^-16 each way.
POWER_ERROR = 2.0**-14

_LOG_SERIES = [2 / (math.log(2) * (2 * n + 1)) for n in range(5)]
_EXP_SERIES = [math.log(2) ** n / math.factorial(n) for n in range(8)]
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
ROUNDER = 1.5 * 2**23  # adding this rounds a small float32 to an integer, and leaves it in the low bits


def _polynomial(coefficients: list[float], x: Value) -> Value:
    total = multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = multiply_add(total, x, coefficient)
    return total


def _log2(x: Value) -> Value:
    """Splits x into 2^e m with m near 1, where log m = 2 atanh((m - 1) / (m + 1))."""
    bits = x.view(np.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    mantissa = (bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    return multiply_add(ratio, _polynomial(_LOG_SERIES, ratio * ratio), exponent.astype(np.float32))


def _exp2(x: Value) -> Value:
    """Infinite from 127.5 up, and zero from -126.5 down."""
    x = larger(smaller(x, 128), -127)
    rounded = x + ROUNDER
    whole_power = ((rounded.view(np.int32) + 127) << 23).view(np.float32)
    return _polynomial(_EXP_SERIES, x - (rounded - ROUNDER)) * whole_power


def power(x: Value, p: float) -> Value:
    """x ** p for finite x >= 0. What is too small for a normal float32, going in or coming out, counts as zero."""
    return where(x < 2.0**-126, 0, _exp2(_log2(x) * p))
