"""Where rows are moved before they are packed, and how much slack makes a tile's bound a proof.

Tiles work on a *key*: a stand-in that rises with the exact routine's distance. With x' = scale * x - centre,

    Euclidean   key = |q' - x'|^2 / 2                   = offset(q) + offset(x) - q'.x',  offset = |x'|^2 / 2
    cosine      the same for unit rows; a zero row adds 1/2 to its offset
    dot         key = scales * distance + both centres' product,  offset = -(other side's centre).x'
    the rest    key = |q' - x'|_p

If a row's codes miss it by a vector of norm E, and M is its norm plus E, then by Cauchy-Schwarz the codes'
product is within Mq Ex + Eq Mx of q'.x'. Every other error is charged to the two rows separately, as their
slack S. So the key lies within Mq Ex + Eq Mx + Sq + Sx of the tile's estimate. docs/how-it-works.md lists
each error that S covers. The centre and scale come from a sample: a poor choice costs time, never truth.
"""

import math
from typing import NamedTuple

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.jit import with_methods
from gougu.kernels.layout import FLOAT_RUN, Frame, Slack, Tile
from gougu.kernels.powers import POWER_ERROR
from gougu.kernels.rows import OCTET, working_type
from gougu.search.scorer import EVERY_ROW, Array, Ids, NotFiniteError

_SAMPLE_ROWS = 64
_U = 2.0**-24  # float32's rounding
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@with_methods
class KeyMap(NamedTuple):
    query_scale: float = 1.0
    data_scale: float = 1.0
    shift: float = 0.0
    squared: bool = False

    def key_above(self, distance: float) -> np.float32:
        """A float32 that is no less than the key of this distance."""
        key = distance * self.query_scale * self.data_scale + self.shift
        if self.squared:
            key *= abs(key) / 2
        key = max(key, -(2.0**127))
        return np.float32(key + abs(key) * 2.0**-22 + 2.0**-120)


def spread_out(count: int, among: int) -> Ids:
    """`count` positions in `range(among)`, evenly spread but in step with no period of the data."""
    if count >= among:
        return np.arange(among)
    return (np.arange(count) * _GOLDEN_RATIO % 1 * among).astype(np.int64)


def _typical(sizes: Array) -> float:
    """The median of the sizes that are not zero."""
    nonzero = np.sort(sizes[sizes > 0])
    return float(nonzero[len(nonzero) // 2]) if len(nonzero) else 1.0


class _Placement(NamedTuple):
    scale: float
    centre: Array  # float64, but exact in the working type
    heavy: Ids


@np.errstate(all="ignore")
def _place(rows: Array, working: np.dtype[np.floating], unit: bool, centred: bool) -> _Placement:
    """A power of two that brings most rows near 1, and a centre that no outlier moves."""
    sample = rows[spread_out(_SAMPLE_ROWS, len(rows))].astype(np.float64)
    peaks = np.abs(sample).max(axis=1)
    if not np.isfinite(peaks).all():
        raise NotFiniteError
    most = 120 if working == np.float32 else 900
    exponent = min(max(-math.frexp(_typical(peaks))[1], -most), most)
    if not centred:
        return _Placement(2.0**exponent, np.zeros(rows.shape[1]), EVERY_ROW)

    if unit:
        sample /= np.where(peaks > 0, peaks, 1)[:, None]
        sample /= np.maximum(np.sqrt(np.einsum("ij,ij->i", sample, sample)), 1)[:, None]
    else:
        np.clip(sample * 2.0**exponent, -(2.0**20), 2.0**20, out=sample)
    gaps = np.abs(sample - np.sort(sample, axis=0)[len(sample) // 2]).max(axis=1)
    spread = _typical(gaps)
    sample = sample[gaps <= 8 * spread]
    centre = sample.mean(axis=0)
    # Rows that lie far from the origin are scaled by their spread, not their size.
    zoom = 0 if unit else min(max(-math.frexp(spread)[1], 0), 40, most - exponent)
    rounded = (centre * 2.0**zoom).astype(working).astype(np.float64)
    return _Placement(2.0 ** (exponent + zoom), rounded, _heavy_columns(sample - centre))


def _heavy_columns(centred: Array) -> Ids:
    """The few columns that vary so much more than the rest that they would take up all eight bits."""
    variances = np.einsum("ij,ij->j", centred, centred)
    order = np.argsort(-variances)
    leading, rest = np.split(order, [len(order) // 32])
    return leading[variances[leading] > 16 * variances[rest].mean()]


def _padded(values: Array, dtype: np.dtype[np.floating] | type) -> Array:
    padded: Array = np.zeros(-(-len(values) // OCTET) * OCTET, dtype)
    padded[: len(values)] = values
    return padded


def _norm(vector: Array) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector))


class Geometry:
    """Both sides' frames, and the map from distances to keys. It is the same for every precision."""

    def __init__(self, queries: Array, data: Array, tile: Tile) -> None:
        formula, for_bounds = tile.formula, tile.output == "bounds"
        self._types = working_type(queries), working_type(data)
        self._dims = data.shape[1]
        # A matrix is centred only where it would otherwise cancel, so that zeros and whole numbers stay exact.
        centred = for_bounds or formula.p == 2
        if tile.precision == "float64" or tile.in_place:
            rows = asked = _Placement(1.0, np.zeros(self._dims), EVERY_ROW)
        elif formula.family == "dot" and queries is not data:
            asked = _place(queries, self._types[0], False, centred)
            rows = _place(data, self._types[1], False, centred)
        else:
            narrower = min(self._types, key=lambda dtype: dtype.itemsize)
            rows = asked = _place(data, narrower, formula.family == "cosine", centred)
        self._sides = asked, rows
        self.heavy = rows.heavy
        self.units = 1 / asked.scale, 1 / rows.scale
        if formula.family == "dot":
            self.keys = KeyMap(asked.scale, rows.scale, float(np.einsum("i,i", asked.centre, rows.centre)))
        else:
            self.keys = KeyMap(1.0, 1.0 if formula.family == "cosine" else rows.scale, 0.0, formula.p == 2)

    def frame(self, tile: Tile, *, for_queries: bool) -> Frame:
        own, other = self._sides if for_queries else self._sides[::-1]
        floats = len(self.heavy) if tile.precision == "int8" else self._dims
        slack = self._slack(tile.formula, floats, own, other) if tile.output == "bounds" else Slack()
        centre = _padded(own.centre, self._types[0 if for_queries else 1]).view(np.uint8)
        return Frame(own.scale, centre, _padded(other.centre, np.float32), self.heavy, slack)

    def _slack(self, formula: Formula, floats: int, own: _Placement, other: _Placement) -> Slack:
        dims = self._dims
        exact = (dims + 8) * 2.0**-52  # the exact routine's own rounding
        # A sum in runs, then fewer than 64 roundings that do not depend on the dimension.
        rounding = (min(floats, FLOAT_RUN) + floats / FLOAT_RUN + 64) * _U + exact
        underflow = dims * 2.0**-120
        if formula.family == "cosine":
            u = max(float(np.finfo(dtype).epsneg) for dtype in self._types)
            length = (FLOAT_RUN + dims / (FLOAT_RUN * OCTET)) * u  # how far from 1 a unit row's length may be
            quadratic, linear, constant = rounding + 4 * length, 4 * u, 2 * length**2 + exact
        elif formula.family == "dot":
            exact_underflow = dims * 2.0**-1022 * own.scale * other.scale
            quadratic, linear = rounding, rounding * _norm(other.centre)
            constant = 2 * exact * _norm(own.centre) * _norm(other.centre) + exact_underflow
        elif formula.p == 2:
            quadratic, linear, constant = rounding, 0.0, 0.0
        else:
            plain = formula.p in (1, math.inf)
            p_norm_per_norm = dims ** max(0, 1 / formula.p - 1 / 2)
            quadratic, linear = 0.0, (rounding + (0 if plain else POWER_ERROR)) * p_norm_per_norm
            constant = 0.0 if plain else underflow ** (1 / formula.p)
        # A norm whose squares underflow is too small by sqrt(underflow) at most.
        return Slack(quadratic, linear, constant + underflow + linear * math.sqrt(underflow))
