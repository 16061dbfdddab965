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

import copy
import math
from typing import NamedTuple

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.jit import with_methods
from gougu.kernels.layout import FLOAT_RUN, Frame, Slack, Tile
from gougu.kernels.powers import POWER_ERROR
from gougu.kernels.rows import OCTET, Array, Ids, NotFiniteError, padded, working_type
from gougu.search.scorer import EVERY_ROW

_SAMPLE_ROWS = 64
_U = 2.0**-24  # float32's rounding
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@with_methods
class KeyMap(NamedTuple):
    query_scale: float = 1.0
    data_scale: float = 1.0
    shift: float = 0.0
    power: float = 1.0  # any other power is halved as well

    def ceiling(self, distance: float) -> float:
        """The key of this distance, raised so far that it is no lower once it is rounded to float32."""
        key = distance * self.query_scale * self.data_scale + self.shift
        if self.power != 1:
            key = (key * key if self.power == 2 else np.power(key, self.power)) / 2
        return key + abs(key) * 2.0**-22 + 2.0**-120

    def key_above(self, distance: float) -> np.float32:
        key = self.ceiling(distance)
        return np.float32(key if key > -(2.0**127) or distance != distance else -(2.0**127))


@np.errstate(over="ignore")
def cutoff_at(keys: KeyMap, distance: float) -> np.float32:
    """`key_above`, from Python."""
    return keys.key_above(distance)


def spread_out(count: int, among: int) -> Ids:
    """`count` positions in `range(among)`, evenly spread but in step with no period of the data."""
    if count >= among:
        return np.arange(among)
    return (np.arange(count) * _GOLDEN_RATIO % 1 * among).astype(np.int64)


def _typical(sizes: Array) -> float:
    """The median of the sizes that are not zero."""
    nonzero = np.sort(sizes[sizes > 0])
    return float(nonzero[len(nonzero) // 2]) if len(nonzero) else 1.0


class Placement(NamedTuple):
    scale: float
    centre: Array  # float64, but exact in the working type
    heavy: Ids


def _sample(rows: Array, among: Ids = EVERY_ROW) -> Array:
    picked = spread_out(_SAMPLE_ROWS, len(among) or len(rows))
    sample = rows[among[picked] if len(among) else picked].astype(np.float64)
    if not np.isfinite(sample).all():
        raise NotFiniteError
    return sample


@np.errstate(all="ignore")
def _scale(sample: Array, working: np.dtype[np.floating], by_spread: bool) -> float:
    """A power of two that brings most rows near 1: as they are, or once they are centred."""
    exponent = -math.frexp(_typical(np.abs(sample).max(axis=1)))[1]
    if by_spread:
        gaps = np.abs(np.diff(np.ldexp(sample, exponent), axis=0)).max(axis=1)
        exponent += min(max(-math.frexp(_typical(gaps))[1], 0), 40)
    most = 120 if working == np.float32 else 900
    return 2.0 ** min(max(exponent, -most), most)


@np.errstate(all="ignore")
def _place(sample: Array, scale: float, working: np.dtype[np.floating], unit: bool) -> Placement:
    """Centre on the mean of the rows that lie near the median, so that no outlier moves the centre."""
    if unit:
        peaks = np.abs(sample).max(axis=1, keepdims=True)
        sample = sample / np.where(peaks > 0, peaks, 1)
        sample /= np.maximum(np.sqrt(np.einsum("ij,ij->i", sample, sample)), 1)[:, None]
    else:
        sample = np.clip(sample * scale, -(2.0**60), 2.0**60)
    gaps = np.abs(sample - np.sort(sample, axis=0)[len(sample) // 2]).max(axis=1)
    sample = sample[gaps <= 8 * _typical(gaps)]
    centre = sample.mean(axis=0)
    return Placement(scale, centre.astype(working).astype(np.float64), _heavy_columns(sample - centre))


def _heavy_columns(centred: Array) -> Ids:
    """The few columns that vary so much more than the rest that they would take up all eight bits."""
    variances = np.einsum("ij,ij->j", centred, centred)
    order = np.argsort(-variances)
    leading, rest = np.split(order, [len(order) // 32])
    return leading[variances[leading] > 16 * variances[rest].mean()]


def _dot(u: Array, v: Array) -> float:
    """Not through BLAS, whose threads would spin on the cores that the scan is about to need."""
    return float(np.einsum("i,i", u, v))


def _norm(vector: Array) -> float:
    return math.sqrt(_dot(vector, vector))


def place(rows: Array, tile: Tile, working: np.dtype[np.floating]) -> Placement:
    origin = np.zeros(rows.shape[1])
    if tile.precision == "float64" or tile.in_place:
        return Placement(1.0, origin, EVERY_ROW)
    sample, unit = _sample(rows), tile.formula.family == "cosine"
    # A matrix is centred only where it would otherwise cancel, so that zeros and whole numbers stay exact.
    centred = tile.output == "bounds" or tile.formula.p == 2
    scale = _scale(sample, working, by_spread=centred and not unit)
    return _place(sample, scale, working, unit) if centred else Placement(scale, origin, EVERY_ROW)


class Geometry:
    """Both sides' frames, and the map from distances to keys. It is the same for every precision.

    Rows that are packed before their queries are known come with a `placement`, which then serves both sides.
    """

    def __init__(self, queries: Array, data: Array, tile: Tile, placement: Placement | None = None) -> None:
        self._tile, self._dims = tile, data.shape[1]
        self._types = working_type(queries), working_type(data)
        # Under dot each side has a frame of its own. Otherwise they share one, which both types can hold.
        self._shared = tile.formula.family != "dot"
        self._data_type = min(self._types, key=lambda dtype: dtype.itemsize) if self._shared else self._types[1]
        self._rows = placement or place(data, tile, self._data_type)
        self._asked = self._rows if self._shared or placement else place(queries, tile, self._types[0])
        self.units = 1 / self._asked.scale, 1 / self._rows.scale
        if tile.formula.family == "dot":
            self.keys = KeyMap(self._asked.scale, self._rows.scale, _dot(self._asked.centre, self._rows.centre))
        else:
            scale = 1.0 if tile.formula.family == "cosine" else self._rows.scale
            self.keys = KeyMap(1.0, scale, 0.0, 2.0 if tile.formula.p == 2 else 1.0)

    def around(self, data: Array, region: Ids) -> "Geometry":
        """A geometry with the same keys, centred on these rows."""
        moved, unit = copy.copy(self), self._tile.formula.family == "cosine"
        moved._rows = _place(_sample(data, region), self._rows.scale, self._data_type, unit)
        moved._asked = moved._rows if self._shared else self._asked
        return moved

    @property
    def heavy(self) -> Ids:
        return self._rows.heavy

    def frame(self, tile: Tile, rows: Array, *, for_queries: bool) -> Frame:
        own, other = (self._asked, self._rows) if for_queries else (self._rows, self._asked)
        floats = len(self.heavy) if tile.precision == "int8" else self._dims
        bias = 0.0 if for_queries or self._shared else self.keys.shift - _dot(own.centre, other.centre)
        return Frame(
            own.scale,
            padded(own.centre, working_type(rows)).view(np.uint8),
            padded(other.centre, np.float32),
            bias,
            self.heavy,
            self._slack(tile.formula, floats, own, other, bias) if tile.output == "bounds" else Slack(),
        )

    def _slack(self, formula: Formula, floats: int, own: Placement, other: Placement, bias: float) -> Slack:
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
            centres = _norm(own.centre) * _norm(other.centre)
            constant = 2 * exact * centres + rounding * abs(bias) + exact_underflow
        elif formula.p == 2:
            quadratic, linear, constant = rounding, 0.0, 0.0
        else:
            plain = formula.p in (1, math.inf)
            p_norm_per_norm = dims ** max(0, 1 / formula.p - 1 / 2)
            quadratic, linear = 0.0, (rounding + (0 if plain else POWER_ERROR)) * p_norm_per_norm
            constant = 0.0 if plain else underflow ** (1 / formula.p)
        # A norm whose squares underflow is too small by sqrt(underflow) at most.
        return Slack(quadratic, linear, constant + underflow + linear * math.sqrt(underflow))
