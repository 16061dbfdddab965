"""The caller's users, items and ratings, and their own ids in the tables that come back."""

from collections.abc import Sized
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from gougu.api.ids import UnknownIdError, as_ids
from gougu.api.inputs import as_list
from gougu.kernels.rows import Array, Ids
from gougu.storage.ids import ABSENT, Directory

MOST_RATINGS = 2**32 - 1
LARGEST_RATING = 1e15


class Vocabulary:
    """Ids in rising order. An id's place is its number."""

    def __init__(self, noun: str, ids: Array) -> None:
        self.noun, self.ids, self._directory = noun, ids, Directory()

    @staticmethod
    def of(noun: str, given: Array) -> tuple["Vocabulary", Array]:
        """With each given id's number."""
        if given.dtype.hasobject:
            texts = pl.Series(given.tolist(), dtype=pl.String)
            distinct = texts.unique().sort()
            ids, numbers = distinct.to_numpy(), texts.cast(pl.Enum(distinct)).to_physical().to_numpy()
        elif int(given.max()) - (low := int(given.min())) < 4 * len(given):  # a table is quicker than sorting
            is_used = np.bincount(offsets := given - low) > 0
            ids, numbers = low + np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.uint32) - 1).take(offsets)
        else:
            ids, numbers = np.unique(given, return_inverse=True)
        return Vocabulary(noun, ids), np.require(numbers, np.uint32, "W")

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.noun, self.ids)

    def find(self, name: str, ids: Any) -> tuple[Array, Ids]:
        """The ids, and their numbers or `ABSENT`."""
        wanted = as_ids(name, ids, self.ids)
        return wanted, self._directory.slots(self.ids, wanted)

    def known(self, name: str, ids: Any) -> Ids:
        wanted, numbers = self.find(name, ids)
        for unknown in wanted[numbers == ABSENT][:1].tolist():
            raise UnknownIdError(f"there are no ratings for the {self.noun} {unknown!r}")
        return numbers

    @cached_property
    def _series(self) -> pl.Series:
        return as_series(self.noun, self.ids)

    def column(self, numbers: Array, name: str | None = None) -> pl.Series:
        return self._series.gather(numbers).alias(name or self.noun)


def as_series(name: str, ids: Array) -> pl.Series:
    return pl.Series(name, ids.tolist(), pl.String) if ids.dtype.hasobject else pl.Series(name, ids)


def as_ratings(ratings: Any, count: int, clip: tuple[float, float] | None = None) -> Array:
    """Ones if there are none. They are float32 if that holds them."""
    if ratings is None:
        return np.ones(count, np.float32)
    values = as_list("ratings", [ratings] if np.isscalar(ratings) else ratings)
    values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    for row in np.flatnonzero(~(np.abs(values) <= LARGEST_RATING))[:1]:
        cause = "NaN" if np.isnan(values[row]) else f"{values[row]}, and the limit is {LARGEST_RATING:g}"
        raise ValueError(f"ratings row {row} holds {cause}; drop or repair such rows")
    values = values if clip is None else values.clip(*clip, dtype=np.float64)
    narrow = values.astype(np.float32, copy=False)
    return narrow if np.array_equal(narrow, values) else values


def require_equal_lengths(**columns: Sized) -> None:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        shortest, longest = (pick(lengths, key=lengths.__getitem__) for pick in (min, max))
        raise ValueError(
            f"{shortest} ends before row {lengths[shortest]}, but {longest} has {lengths[longest]:,} rows; "
            "make them equally long"
        )
