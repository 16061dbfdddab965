"""Reads the caller's rows where they lie, whatever their type and strides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gougu.kernels.routines import Address, Int
from gougu.kernels.sparse import Sparse
from gougu.kernels.vector import Pointer, Value, constant, gather, loop, smaller, when, where

Array: TypeAlias = NDArray[Any]
Ids: TypeAlias = NDArray[np.int64]
AnyRows: TypeAlias = Array | Sparse

OCTET = 8  # columns are read eight at a time


class NotFiniteError(Exception):
    """Some row holds NaN or infinity. Kernels notice that for free; finding the first is left to the caller."""


class Rows(NamedTuple):
    """A 2-D array without its type, so that one kernel serves every type. It does not keep the array alive."""

    address: Address
    dims: Int
    row_stride: Int  # in bytes
    column_stride: Int


def rows_of(array: Array) -> Rows:
    return Rows(array.ctypes.data, array.shape[1], *array.strides)


def padded(line: Array, dtype: DTypeLike = np.float64, fill: float = 0) -> Array:
    """A number for each column, filled up to whole octets, as routines read them."""
    whole = np.full(len(line) + -len(line) % OCTET, fill, dtype)
    whole[: len(line)] = line
    return whole


def working_type(*arrays: AnyRows) -> np.dtype[Any]:
    """float32 if that holds every value of the arrays' types, else float64."""
    return np.result_type(np.float32, *(array.dtype for array in arrays))


def dense(rows: AnyRows) -> Array:
    return rows.to_scipy().toarray() if isinstance(rows, Sparse) else rows


def in_form_of(model: AnyRows, rows: AnyRows) -> AnyRows:
    """Sparse if the model is, and dense if not."""
    if not isinstance(model, Sparse):
        return dense(rows)
    if isinstance(rows, Sparse):
        return rows
    from scipy.sparse import csr_array

    return Sparse.of(csr_array(rows.astype(working_type(rows), copy=False)), working_type(rows))


@dataclass(frozen=True)
class Element:
    """What a routine must know about an array when it is compiled."""

    dtype: np.dtype[Any]
    contiguous: bool  # whether each row's values are side by side

    @staticmethod
    def of(array: Array) -> "Element":
        dtype = np.dtype(np.uint8) if array.dtype.kind == "b" else array.dtype
        return Element(dtype, array.strides[1] == array.itemsize or array.shape[1] == 1)


class Octet(NamedTuple):
    """Eight columns."""

    first: Value
    present: Value | None  # for the last octet, which of them exist


Reader = Callable[[Octet], Value]


def octets(dims: Value, start: Value | int = 0, stop: Value | None = None) -> Iterator[Octet]:
    """Emit a loop over columns `start` to `stop`. Its body is written twice: for whole octets, and the last."""
    stop = dims if stop is None else smaller(stop, dims)
    whole = stop & -OCTET
    for first in loop(start, whole, OCTET):
        yield Octet(first, None)
    with when(whole < stop):
        yield Octet(whole, constant(list(range(OCTET)), np.int32, OCTET) < (stop - whole).astype(np.int32))


def reader(rows: Rows, element: Element, row: Value, dtype: DTypeLike) -> Reader:
    """A function that loads an octet of the row as `dtype`. Columns past the last are zero."""
    start: Pointer = rows.address + row * rows.row_stride
    stored = np.uint16 if element.dtype == np.float16 else element.dtype

    def load(octet: Octet) -> Value:
        if element.contiguous:
            at = start.cast(stored) + octet.first
            return at.load(OCTET) if octet.present is None else at.load_where(octet.present)
        columns = [octet.first + lane for lane in range(OCTET)]
        if octet.present is not None:
            columns = [smaller(column, rows.dims - 1) for column in columns]
        values = gather([(start + column * rows.column_stride).cast(stored)[0] for column in columns])
        return values if octet.present is None else where(octet.present, values, 0)

    widen = _widen_half if element.dtype == np.float16 else lambda values: values
    return lambda octet: widen(load(octet)).astype(dtype)


def write(target: Pointer, octet: Octet, values: Value) -> None:
    """Store an octet of a contiguous row, in the target's type."""
    if octet.present is None:
        target[octet.first] = values.astype(target.dtype)
    else:
        (target + octet.first).store_where(octet.present, values.astype(target.dtype))


def prefetch(rows: Rows, element: Element, row: Value, column: Value) -> None:
    if element.contiguous:
        (rows.address + row * rows.row_stride + column * element.dtype.itemsize).prefetch()


def _widen_half(halves: Value) -> Value:
    """float16 bits to float32, with no instruction that some CPU lacks and no slow subnormal arithmetic."""
    bits = halves.astype(np.int32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + ((127 - 15) << 23)
    subnormal = (magnitude.astype(np.float32) * 2.0**-24).view(np.int32)
    widened = where(magnitude < 0x0400, subnormal, where(magnitude < 0x7C00, normal, normal | 0x7F800000))
    return (widened | (bits ^ magnitude) << 16).view(np.float32)
