"""What searches return."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Neighbors:
    """A line for each query, nearest first, with ties in row order. Each array is (queries, k), or (k,)."""

    ids: NDArray[Any]  # row numbers, or an index's own ids
    distances: NDArray[np.float64]
    similarities: NDArray[np.float64]

    def __iter__(self) -> NoReturn:
        """Libraries differ on which half of a pair comes first, so this is no pair."""
        raise TypeError("Neighbors cannot be unpacked; use its .ids, .distances and .similarities")


@dataclass(frozen=True, eq=False)
class Pairs:
    """An entry for each pair: by `left`, then nearest first, with ties in row order."""

    left: NDArray[np.int64]  # the query
    right: NDArray[Any]  # the row of the data, or an index's own id
    distances: NDArray[np.float64]
    similarities: NDArray[np.float64]

    @staticmethod
    def none() -> "Pairs":
        return Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.left)
