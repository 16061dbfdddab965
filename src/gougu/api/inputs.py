"""Takes what callers hold as rows, copying only if it must, and names what is wrong when it cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gougu.search.scorer import Array, NotFiniteError

MOST_ROWS = 2**32 - 1  # the collectors keep row numbers in 32 bits
MOST_DIMS = 2**24


@dataclass(frozen=True)
class Input:
    name: str  # the argument's, for messages
    rows: Array  # 2-D
    is_single: bool  # it was given as one vector, so the result drops its axis


def as_input(name: str, value: Any) -> Input:
    array = _as_numbers(name, value)
    if array.ndim not in (1, 2):
        remedy = "flatten each item with reshape(len(x), -1)" if array.ndim else "wrap it in a list"
        raise ValueError(f"{name} must be a vector or a table of rows, but has {array.ndim} axes; {remedy}")
    rows = array[None] if array.ndim == 1 else array
    if rows.shape[1] == 0:
        raise ValueError(f"{name} has no dimensions; give a set with no rows as an array of shape (0, dimensions)")
    if rows.shape[0] > MOST_ROWS or rows.shape[1] > MOST_DIMS:
        raise ValueError(f"{name} has shape {rows.shape}; the limit is {MOST_ROWS:,} rows of {MOST_DIMS:,} values")
    return Input(name, rows, array.ndim == 1)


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
    given = as_input(name, value)
    dims, wanted = given.rows.shape[1], other.rows.shape[1]
    if dims != wanted:
        raise ValueError(
            f"{name} has {dims} dimensions from row 0 on, but {other.name} has {wanted}; "
            "make both with the same model or columns, with one vector to a row"
        )
    return given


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
    if hasattr(value, "tocsr"):
        raise ValueError(f"{name} is a sparse matrix, and only dense rows are supported; call toarray()")
    if hasattr(type(value), "detach"):  # a tensor, which may track gradients or be of a type that NumPy lacks
        narrow = value.is_floating_point() and value.element_size() < 4 and str(value.dtype) != "torch.float16"
        return value.detach().float() if narrow else value.detach()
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


def require_finite(*inputs: Input | None) -> None:
    for given in filter(None, inputs):
        step = max(1, (1 << 20) // given.rows.shape[1])
        for start in range(0, len(given.rows), step):
            finite = np.isfinite(given.rows[start : start + step])
            if not finite.all():
                row, column = np.argwhere(~finite)[0]
                value = given.rows[start + row, column]
                raise ValueError(
                    f"{given.name} row {start + row} holds {'NaN' if np.isnan(value) else 'infinity'} in column "
                    f"{column}; drop or repair such rows (np.isfinite(x).all(axis=1) marks the good ones)"
                )


@contextmanager
def naming_bad_rows(*inputs: Input | None) -> Iterator[None]:
    """Turn a kernel's discovery of NaN or infinity into an error that names the first such row."""
    try:
        yield
        return
    except NotFiniteError:
        pass
    require_finite(*inputs)
    raise RuntimeError("the input changed while it was being read")


def overflow_error() -> ValueError:
    return ValueError("a distance is too large for float64; divide the vectors by a common factor")


def require_representable(distances: Array) -> Array:
    if distances.size and not (distances.max() < np.inf and distances.min() > -np.inf):
        raise overflow_error()
    return distances
