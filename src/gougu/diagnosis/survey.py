"""What is learned by reading every row once, and from a sample of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gougu.backends.shards import Shards
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.search import copies
from gougu.search.bound import spread_out
from gougu.search.scorer import norms

SAME_LENGTH = 0.02  # lengths that differ by a smaller share are alike
_SAMPLED_ROWS, _SAMPLED_VALUES = 2000, 1 << 21
_FEWEST_EMBEDDING_DIMS = 32


def _measured(rows: AnyRows) -> tuple[Array, Array]:
    return norms(rows, strict=False), copies.fingerprints(rows, strict=False)


def finite_or_zero(rows: AnyRows) -> AnyRows:
    """A step that lets the scan pass over rows which are set aside."""
    is_bad = ~np.isfinite(norms(rows, strict=False))
    if isinstance(rows, Sparse):
        return rows.with_values(np.where(is_bad[rows.row_of_each_value()], 0, rows.rows.values))
    return np.where(is_bad[:, None], rows.dtype.type(0), rows) if is_bad.any() else rows


def common_length(lengths: Array, tolerance: float) -> float | None:
    """1, or else the median, if far more rows have just that length than lie near it."""
    for length in 1.0, float(np.median(lengths)):
        gaps = np.abs(lengths / length - 1)
        at, beside, near = (np.count_nonzero(gaps <= reach) for reach in (tolerance, 10 * tolerance, 0.1))
        if at >= 5 + (beside - at) / 3 or (at == near > 0 and (length == 1 or at == len(lengths))):
            return length
    return None


@dataclass(frozen=True, eq=False)
class Survey:
    rows: Shards
    lengths: Array  # NaN for a row that is not finite
    fingerprints: Array

    @staticmethod
    def of(rows: Shards) -> "Survey":
        lengths, fingerprints = (
            np.concatenate(each) for each in zip(*(own for _, own in rows.each(_measured)), strict=True)
        )
        return Survey(rows if np.isfinite(lengths).all() else rows.then(finite_or_zero), lengths, fingerprints)

    @cached_property
    def is_finite(self) -> Array:
        return np.isfinite(self.lengths)

    @cached_property
    def sound(self) -> Ids:
        """The rows that are finite and not zero."""
        return np.flatnonzero(self.is_finite & (self.lengths > 0))

    def some_sound_rows(self, count: int) -> Ids:
        return self.sound[np.unique(spread_out(count, len(self.sound)))]

    @cached_property
    def sample(self) -> AnyRows:
        return self.rows[self.some_sound_rows(min(_SAMPLED_ROWS, max(_SAMPLED_VALUES // self.rows.dims, 100)))]

    @cached_property
    def _values(self) -> Array:
        return self.sample.rows.values if isinstance(self.sample, Sparse) else self.sample

    @cached_property
    def is_discrete(self) -> bool:
        """As counts, pixels and flags are."""
        return bool(self._values.dtype.kind != "f" or (self._values == self._values.round()).all())

    @cached_property
    @np.errstate(over="ignore")
    def half_type(self) -> str | None:
        """The 16-bit type that the values have been through, whatever they are held in now."""
        values = self._values.ravel()[:100_000]
        if values.dtype == np.float16:
            return "float16"
        if self.is_discrete or len(np.unique(values)) < 300 or (values != values.astype(np.float32)).any():
            return None
        if not (values.astype(np.float32).view(np.uint32) & 0xFFFF).any():
            return "bfloat16"
        return "float16" if (values == values.astype(np.float16)).all() else None

    @cached_property
    @np.errstate(all="ignore")
    def looks_embedded(self) -> bool:
        """Embeddings have many signed, continuous columns of like size. Pixels, counts and components do not."""
        if isinstance(self.sample, Sparse) or self.rows.dims < _FEWEST_EMBEDDING_DIMS:
            return False
        columns = np.sort(self.sample[:500].astype(np.float64), axis=0)
        run = max(len(columns) // 8, 2)
        has_ties = np.mean((columns[run:] == columns[:-run]).any(axis=0)) > 0.5
        small, large = np.quantile(columns.std(axis=0), [0.1, 0.9])
        return bool(np.mean(columns < 0) > 0.2 and not has_ties and large <= 3 * small)

    @cached_property
    def typical_length(self) -> float:
        return float(np.median(self.lengths[self.sound]))

    @cached_property
    def common_length(self) -> float | None:
        tolerance = {None: 1e-3, "float16": 2e-3, "bfloat16": 6e-3}[self.half_type]
        return common_length(self.lengths[self.sound], tolerance)

    @cached_property
    def unlike_rows(self) -> Ids:
        """Those that lack the common length, or else the typical one."""
        gaps = np.abs(self.lengths[self.sound] / (self.common_length or self.typical_length) - 1)
        return self.sound[gaps > SAME_LENGTH]

    @property
    def is_even(self) -> bool:
        return bool(self.common_length and not len(self.unlike_rows))

    @property
    def is_mixed(self) -> bool:
        return bool(self.common_length and len(self.unlike_rows) and not self.is_discrete)

    def describe_lengths(self) -> str:
        if self.is_even:
            return f"all {self.typical_length:.3g}"
        lengths = self.lengths[self.sound]
        return f"from {lengths.min():.3g} to {lengths.max():.3g}, typically {self.typical_length:.3g}"
