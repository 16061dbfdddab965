"""Takes what callers hold as rows, copying only if it must, and names what is wrong when it cannot."""

import copy
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from gougu.backends.shards import Shards
from gougu.kernels.rows import AnyRows, Array, NotFiniteError, dense, in_form_of, working_type
from gougu.kernels.sparse import Sparse

MOST_ROWS = 2**32 - 1  # the collectors keep row numbers in 32 bits
MOST_DIMS = 2**24
MOST_SPARSE_DIMS = 2**32 - 1

Held = TypeVar("Held", default=AnyRows)  # `Any` where they may be `Shards`


@dataclass(frozen=True)
class Input(Generic[Held]):
    name: str  # the argument's, for messages
    rows: Held  # 2-D
    is_single: bool  # it was given as one vector, so the result drops its axis
    names: tuple[Any, ...] = ()  # of a frame's columns
    is_old_sparse_matrix: bool = False

    def shaped_like_it(self, rows: AnyRows) -> Any:
        """Rows that were made from these, in the form that these came in."""
        if not isinstance(rows, Sparse):
            return rows[0] if self.is_single else rows
        from scipy.sparse import csr_matrix

        matrix: Any = rows.to_scipy().copy()  # its indices may be the caller's
        return (
            matrix.reshape(rows.dims) if self.is_single else csr_matrix(matrix) if self.is_old_sparse_matrix else matrix
        )

    def in_the_form_of_the_larger(self: "Input", other: "Input") -> "Input":
        """Dense beside more dense rows. Otherwise sparse, and of the type that holds both sides."""
        first, second = sorted((self.rows, other.rows), key=lambda rows: isinstance(rows, Sparse))
        if not isinstance(first, Sparse) and len(first) > len(second):
            return replace(self, rows=dense(self.rows))
        dtype = working_type(self.rows, other.rows)
        if isinstance(self.rows, Sparse):
            return (
                self
                if self.rows.dtype == dtype
                else replace(self, rows=self.rows.with_values(self.rows.rows.values.astype(dtype)))
            )
        require_finite(self)
        return replace(self, rows=in_form_of(other.rows, self.rows.astype(dtype, copy=False)))


def as_input(name: str, value: Any) -> Input:
    """Dense rows are checked for NaN by whichever kernel reads them, and sparse ones here."""
    given = as_unchecked_input(name, value)
    if isinstance(given.rows, Sparse):
        require_finite(given)
    return given


def as_unchecked_input(name: str, value: Any) -> Input:
    if hasattr(type(value), "tocsr"):
        return _as_sparse_input(name, value)
    array = _as_numbers(name, value)
    if array.ndim not in (1, 2):
        remedy = "flatten each item with reshape(len(x), -1)" if array.ndim else "wrap it in a list"
        raise ValueError(f"{name} must be a vector or a table of rows, but has {array.ndim} axes; {remedy}")
    rows = array[None] if array.ndim == 1 else array
    check_shape(name, rows.shape, MOST_DIMS)
    names = tuple(value.columns) if hasattr(type(value), "columns") else _labels(value)
    return Input(name, rows, array.ndim == 1, names if len(set(names)) == rows.shape[1] else ())


def _labels(value: Any) -> tuple[Any, ...]:
    """A pandas Series that is a frame's row is labelled with its columns' names."""
    return tuple(value.index) if hasattr(type(value), "iloc") and value.index.dtype.kind == "O" else ()


def check_shape(name: str, shape: tuple[int, ...], most_dims: int) -> None:
    if shape[1] == 0:
        raise ValueError(f"{name} has no dimensions; give a set with no rows as an array of shape (0, dimensions)")
    if shape[0] > MOST_ROWS or shape[1] > most_dims:
        raise ValueError(f"{name} has shape {shape}; the limit is {MOST_ROWS:,} rows of {most_dims:,} values")


def _as_sparse_input(name: str, value: Any) -> Input:
    from scipy.sparse import csr_array, spmatrix

    if value.dtype.kind not in "biuf" or value.ndim > 2:
        raise ValueError(f"{name} must be a table of real numbers, not {value.ndim} axes of {value.dtype}")
    table = value.reshape(1, -1) if value.ndim == 1 else value
    check_shape(name, table.shape, MOST_SPARSE_DIMS)
    dtype = np.float32 if np.can_cast(value.dtype, np.float32) else np.float64
    try:
        if hasattr(table, "check_format"):  # SciPy's conversions trust the indices, as kernels do
            copy.copy(table).check_format()
        # Entries that repeat are summed, which narrow integers would not survive.
        matrix = csr_array(table.astype(dtype, copy=False))
    except ValueError as error:
        raise ValueError(f"{name} is a damaged sparse matrix ({error}); build it again") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return Input(name, Sparse.of(matrix, dtype), value.ndim == 1, is_old_sparse_matrix=isinstance(value, spmatrix))


def as_list(name: str, value: Any) -> Array:
    """Numbers with one axis, such as a weight for each row."""
    array = _as_numbers(name, value)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a flat list of numbers, but has shape {array.shape}")
    return array


def as_collection(name: str, value: Any) -> Input:
    """Rows to search among. A flat list could as well be one row as many, so it is refused."""
    given = as_input(name, value)
    if given.is_single:
        raise ValueError(
            f"{name} must be a table of rows, but has one axis; use reshape(1, -1) for one row, "
            "or reshape(-1, 1) for rows of one value each"
        )
    return given


def as_partner(name: str, value: Any, other: Input) -> Input:
    """Rows that are to be compared with `other`."""
    return aligned(as_input(name, value), other.name, other.rows.shape[1], other.names)


def aligned(given: Input[Any], other: str, dims: int, names: tuple[Any, ...]) -> Input:
    """With the other's columns: as many, and in its order if they have the same names."""
    if given.rows.shape[1] != dims:
        raise ValueError(
            f"{given.name} has {given.rows.shape[1]} dimensions from row 0 on, but {other} has {dims}; "
            "make both with the same model or columns, with one vector to a row"
        )
    if given.names == names or set(given.names) != set(names) or isinstance(given.rows, Sparse):
        return given
    place = {name: at for at, name in enumerate(given.names)}
    reorder = partial(np.take, indices=[place[name] for name in names], axis=1)
    return replace(
        given, rows=given.rows.then(reorder) if isinstance(given.rows, Shards) else reorder(given.rows), names=names
    )


def require_count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
    return int(value)


def _as_numbers(name: str, value: Any) -> Array:
    if type(value) is not np.ndarray:
        value = _unwrapped(name, value)
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return _row_by_row(name, value)
    if array.dtype.kind == "O" and array.ndim:
        return _row_by_row(name, array)
    if array.dtype.kind not in "biuf":
        held = {"U": "text", "S": "text", "T": "text", "c": "complex numbers"}.get(array.dtype.kind)
        if held == "text" and isinstance(value, list | tuple):
            return _row_by_row(name, value)
        raise ValueError(f"{name} must hold real numbers, not {held or type(value).__name__}; pass the vectors alone")
    if array.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _unwrapped(name: str, value: Any) -> Any:
    """Deals with what `np.asarray` would refuse or misread."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return np.where(np.ma.getmaskarray(value), np.nan, np.ma.getdata(value))
    if hasattr(type(value), "detach"):  # a tensor, which may track gradients or be of a type that NumPy lacks
        narrow = value.is_floating_point() and value.element_size() < 4 and str(value.dtype) != "torch.float16"
        return value.detach().cpu().float() if narrow else value.detach().cpu()
    return value


def _row_by_row(name: str, rows: Any) -> Array:
    """For Python objects, such as a column of lists or a frame of mixed types."""
    if isinstance(rows, np.ndarray) and rows.shape[1:] == (1,) and len(rows) and np.ndim(rows[0, 0]):
        rows = rows[:, 0]  # a frame whose one column holds the vectors
    converted: list[Array] = []
    for position, row in enumerate(rows):
        try:
            if any(isinstance(each, str | bytes) for each in _cells(row)):
                raise TypeError
            converted.append(np.asarray(row, np.float64))
        except (TypeError, ValueError, OverflowError):
            raise ValueError(
                f"{name} row {position} holds something that is not a number; "
                "fill in missing values, and leave out columns of text"
            ) from None
        if converted[-1].shape != converted[0].shape:
            raise ValueError(
                f"{name} row {position} has {converted[-1].size if row is not None else 0} values, but row 0 has "
                f"{converted[0].size}; give every row the same length"
            )
    return np.array(converted)


def _cells(row: Any) -> Any:
    if isinstance(row, np.ndarray):
        return () if row.dtype.kind in "biuf" else row.flat
    return row if isinstance(row, list | tuple) else [row]


def _first_not_finite(rows: AnyRows | Shards) -> tuple[int, int, float] | None:
    if isinstance(rows, Shards):
        finds = (
            (block, found) for block, found in replace(rows, steps=(), made_type=None).each(_first_not_finite) if found
        )
        return next(((block.start + row, column, value) for block, (row, column, value) in finds), None)
    if isinstance(rows, Sparse):
        starts, columns, values = rows.rows
        for at in np.flatnonzero(~np.isfinite(values))[:1]:
            return int(np.searchsorted(starts, at, side="right")) - 1, columns[at], values[at]
        return None
    step = max(1, (1 << 20) // rows.shape[1])
    for start in range(0, len(rows), step):
        finite = np.isfinite(rows[start : start + step])
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            return start + row, column, rows[start + row, column]
    return None


def require_finite(*inputs: Input[Any] | None) -> None:
    for given in filter(None, inputs):
        if found := _first_not_finite(given.rows):
            row, column, value = found
            place = given.rows.whereabouts(row) if isinstance(given.rows, Shards) else ""
            raise ValueError(
                f"{given.name} row {row}{place and f' ({place})'} "
                f"holds {'NaN' if np.isnan(value) else 'infinity'} in column "
                f"{given.names[column] if given.names else int(column)!r}; drop or repair such rows"
            )


@contextmanager
def naming_bad_rows(*inputs: Input[Any] | None) -> Iterator[None]:
    """Turn a kernel's discovery of NaN or infinity into an error that names the first such row."""
    try:
        yield
        return
    except NotFiniteError:
        pass
    require_finite(*inputs)
    for given in filter(None, inputs):
        if isinstance(given.rows, Shards) and given.rows.steps:
            raise preprocessing_error(given)
    raise RuntimeError("the input changed while it was being read")


def preprocessing_error(given: Input[Any]) -> ValueError:
    return ValueError(f"{given.name} overflows when it is preprocessed; pass it as float64, or clip it")


def overflow_error() -> ValueError:
    return ValueError("a distance is too large for float64; divide the vectors by a common factor")


def require_representable(distances: Array) -> Array:
    if distances.size and not (distances.max() < np.inf and distances.min() > -np.inf):
        raise overflow_error()
    return distances
