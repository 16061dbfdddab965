"""What a kind of index does, and what it is asked."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.jit import helper
from gougu.kernels.rows import Array, Ids
from gougu.search.bound import spread_out
from gougu.search.lines import NOBODY
from gougu.storage.container import Stored

MOST_APPROXIMATE_DIMS = 2**16
TRIAL_QUERIES = 1000
NONE_HIDDEN: Ids = np.empty((0, 0), np.int64)
BLURRED = -1.0  # in place of a share: codes cannot tell apart the rows around this query
BLUR = 4  # they cannot if a whole shortlist lies within this many deviations of their noise


class Request(NamedTuple):
    queries: Array  # C-ordered, and of the rows' type or wider
    k: int
    effort: float  # in the kind's own unit
    eligible: Array  # for each slot
    hidden: Ids  # for each query, a line of slots to do without, as if they had never been added; -1 fills it up


@helper
def is_hidden(hidden: Ids, query: int, slot: int) -> bool:
    found = False
    for place in range(hidden.shape[1]):
        found |= hidden[query, place] == slot
    return found


class Found(NamedTuple):
    """A line for each query, nearest first. A line that could not be filled ends with `NOBODY`."""

    slots: Ids
    distances: Array
    shares: Array  # of the rows around each query, how many were eligible

    @staticmethod
    def blank(count: int, k: int) -> "Found":
        return Found(np.full((count, k), NOBODY), np.full((count, k), np.inf), np.ones(count))


def trial_slots(count: int) -> Ids:
    """The rows that stand in for queries, and that nothing should be trained on."""
    return spread_out(TRIAL_QUERIES, count)


class Kind(ABC):
    """A structure over all slots, live or not. It holds no rows: each call brings them, C-ordered."""

    name: ClassVar[str]
    is_exact: ClassVar[bool] = False

    @staticmethod
    def serves(formula: Formula) -> bool:
        return formula.is_product

    @classmethod
    @abstractmethod
    def build(cls, rows: Array, formula: Formula, random: np.random.Generator) -> Self: ...

    @classmethod
    @abstractmethod
    def restore(cls, rows: Array, formula: Formula, stored: Stored) -> Self: ...

    @abstractmethod
    def arrays(self) -> dict[str, Array]:
        """What `restore` needs. It is the same on any CPU."""

    @abstractmethod
    def extend(self, rows: Array, first: int, random: np.random.Generator) -> None:
        """Take in the slots from `first` on."""

    @abstractmethod
    def compact(self, rows: Array, kept: Ids, old_rows: Array) -> None:
        """`rows` are the `kept` ones of `old_rows`, in the same order."""

    @abstractmethod
    def search(self, rows: Array, request: Request) -> Found: ...

    @abstractmethod
    def cost(self, rows: Array, queries: int, k: int, effort: float) -> float:
        """Roughly the nanoseconds that a query takes. Infinity if the exact scan should take over."""

    def rehearse(self, rows: Array, request: Request, found: Found, tally: Ids) -> list[Callable[[], object]]:
        """Calls that search for the request's one query, whatever it then holds, until the kind changes.

        Setting a search up takes longer than running it. Empty if that is not so.
        """
        return []

    def least_effort(self, k: int) -> float:
        return 1.0
