"""What an index holds for each slot: the row, its id, and whether it is still there."""

from typing import TypeAlias

import numpy as np

from gougu.kernels.rows import AnyRows, Array, Ids, working_type
from gougu.kernels.sparse import Sparse, SparseRows
from gougu.storage.container import Stored, prefixed, require
from gougu.storage.growing import Growing, GrowingSparse
from gougu.storage.ids import ABSENT, Directory, ids_as_arrays, restore_ids

Column: TypeAlias = Growing | GrowingSparse


def _column_like(rows: AnyRows) -> Column:
    if isinstance(rows, Sparse):
        return GrowingSparse(rows[np.empty(0, np.int64)])
    return Growing.empty(working_type(rows), rows.shape[1])


@np.errstate(over="ignore")
def _fitting(column: Column, rows: AnyRows) -> Column:
    """The column, or a float64 copy if the rows would be rounded in it."""
    values, dtype = rows.rows.values if isinstance(rows, Sparse) else rows, column.array.dtype
    return (
        column if np.can_cast(values.dtype, dtype) or np.array_equal(values.astype(dtype), values) else column.widened()
    )


def rows_as_arrays(rows: AnyRows) -> dict[str, Array]:
    return rows.rows._asdict() if isinstance(rows, Sparse) else {"dense": rows}


def restore_rows(stored: Stored, count: int | None, dims: int) -> AnyRows:
    if "dense" in stored:
        return stored.array("dense", None, count, dims)
    values = stored.array("values", None, None)
    starts = stored.array("starts", np.int64, count if count is None else count + 1)
    columns = stored.array("columns", np.uint32, len(values), within=range(dims))
    require(starts[0] == 0 and starts[-1] == len(values) and (starts[1:] >= starts[:-1]).all(), "its rows are broken")
    return Sparse(SparseRows(starts, columns, values), dims)


class Shelf:
    def __init__(self, columns: list[Column], ids: Growing, alive: Growing) -> None:
        self._columns = columns  # the rows as they are searched and, if those are preprocessed, as they were given
        self._ids, self._alive, self._directory = ids, alive, Directory()
        self.live = int(np.count_nonzero(alive.array))

    @staticmethod
    def like(forms: list[AnyRows], ids: Array) -> "Shelf":
        return Shelf([_column_like(rows) for rows in forms], Growing.empty(ids.dtype), Growing.empty(np.bool_))

    @property
    def rows(self) -> AnyRows:
        return self._columns[0].array

    @property
    def originals(self) -> AnyRows:
        return self._columns[-1].array

    @property
    def ids(self) -> Array:
        return self._ids.array

    @property
    def alive(self) -> Array:
        return self._alive.array

    def slots_of(self, ids: Array) -> Ids:
        """`ABSENT` for an id that has no row."""
        slots = self._directory.slots(self.ids, ids)
        return np.where(self.alive[slots], slots, ABSENT) if len(self.ids) else slots

    def change(self, forms: list[AnyRows], ids: Array, removed: Ids) -> None:
        """Append rows and remove others. If that fails or is interrupted, nothing has changed."""
        count, columns, live = len(self.ids), self._columns, self.live
        try:
            if len(ids):
                self._columns = [_fitting(column, rows) for column, rows in zip(columns, forms, strict=True)]
                for column, rows in zip(self._columns, forms, strict=True):
                    column.append(rows)  # type: ignore[arg-type]
                self._ids.append(ids)
                self._alive.append(True, len(ids))
            self.alive[removed], self.live = False, live + len(ids) - len(removed)
        except BaseException:
            for column in *columns, self._ids, self._alive:
                column.truncate(count)
            self._columns, self.alive[removed], self.live = columns, True, live
            raise

    def kept(self, slots: Ids, expected: int = 0) -> "Shelf":
        """A copy of these slots, with room for the rows that are `expected`."""
        ids, alive = (each.kept(slots, expected) for each in (self._ids, self._alive))
        copy = Shelf([column.kept(slots, expected) for column in self._columns], ids, alive)
        copy._directory = self._directory.kept(self.ids, slots)
        return copy

    def arrays(self) -> dict[str, Array]:
        arrays = {"alive": self.alive} | ids_as_arrays(self.ids)
        for name, column in zip(("rows", "originals"), self._columns, strict=False):
            arrays |= prefixed(name, rows_as_arrays(column.array))
        return arrays

    @staticmethod
    def restore(stored: Stored, dims: int, has_originals: bool) -> "Shelf":
        alive = stored.array("alive", np.bool_, None)
        ids = restore_ids(stored)
        require(len(ids) == len(alive), "its ids are broken")
        forms = [
            restore_rows(stored.part(name), len(alive), dims) for name in ("rows", "originals")[: 1 + has_originals]
        ]
        columns = [GrowingSparse(rows) if isinstance(rows, Sparse) else Growing(rows) for rows in forms]
        return Shelf(columns, Growing(ids), Growing(alive))
