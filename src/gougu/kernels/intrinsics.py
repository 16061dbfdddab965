"""The few things that kernels need and Numba lacks."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gougu.kernels import vector
from gougu.kernels.jit import kernel

# Numba leaves int(x) as narrow and as unsigned as x, which then does not mix with other indices.
as_index = cast(Callable[[Any], int], np.int64)


def _intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(define))


def _flatten(context: Any, code: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for field_kind, field in zip(kind, cgutils.unpack_tuple(code, value), strict=True):
            yield from _flatten(context, code, field_kind, field)
    elif isinstance(kind, types.Array):
        yield context.make_array(kind)(context, code, value).data
    else:
        yield context.cast(code, value, kind, types.float64 if isinstance(kind, types.Float) else types.int64)


@_intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """`call(address, (a, b, ...))` runs a routine. An array is passed as the address of its data."""

    def emit(context: Any, code: Any, signature: Any, values: Any) -> Any:
        flat = list(_flatten(context, code, signature.args[1], values[1]))
        routine = ir.FunctionType(ir.DoubleType(), [each.type for each in flat])
        return code.call(code.inttoptr(values[0], routine.as_pointer()), flat)

    return types.float64(address, arguments), emit


@kernel
def run_routine(address: int, arguments: tuple[Any, ...]) -> float:
    """`call`, from Python."""
    return call(address, arguments)


@_intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a 64-bit word that is not zero."""

    def emit(context: Any, code: Any, signature: Any, values: Any) -> Any:
        return code.cttz(values[0], cgutils.true_bit)

    return types.int64(word), emit


@_intrinsic
def count_bits(_: Any, word: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, values: Any) -> Any:
        return code.ctpop(values[0])

    return types.int64(word), emit


@_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in float64, rounded once, as the exact routine does it."""

    def emit(context: Any, code: Any, signature: Any, values: Any) -> Any:
        return code.fma(*values)

    return types.float64(*[types.float64] * 3), emit


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, values: Any) -> None:
        vector.builder.set(code)
        vector.Pointer(_element(context, code, signature.args[0], *values), np.uint8).prefetch()

    return types.none(array, types.int64), emit


@_intrinsic
def bits_within(_: Any, values: Any, limits: Any, limit: Any, start: Any) -> Any:
    """A bit for each of 64 float32 from `start` on, unless it is above `limit` and any of its own in `limits`."""

    def emit(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        def load(at: int) -> vector.Value:
            first = _element(context, code, signature.args[at], arguments[at], arguments[3])
            return vector.Pointer(first, np.float32).load(64)

        vector.builder.set(code)
        common = vector.Value(arguments[2], np.float32)
        return (~(load(0) > (common if limits == types.none else vector.larger(load(1), common)))).bits().raw

    return types.int64(values, limits, types.float32, types.int64), emit


def _element(context: Any, code: Any, kind: Any, array: Any, index: Any) -> Any:
    return code.gep(context.make_array(kind)(context, code, array).data, [index])


@_intrinsic
def acquire(_: Any, locks: Any, index: Any) -> Any:
    """Spin until the byte `locks[index]` is this thread's."""

    def emit(context: Any, code: Any, signature: Any, values: Any) -> None:
        lock = _element(context, code, signature.args[0], *values)
        spin, held = code.append_basic_block("spin"), code.append_basic_block("held")
        code.branch(spin)
        code.position_at_end(spin)
        was_taken = code.atomic_rmw("xchg", lock, cgutils.int8_t(1), "acquire")
        code.cbranch(cgutils.is_true(code, was_taken), spin, held)
        code.position_at_end(held)

    return types.none(locks, types.int64), emit


@_intrinsic
def release(_: Any, locks: Any, index: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, values: Any) -> None:
        code.store_atomic(cgutils.int8_t(0), _element(context, code, signature.args[0], *values), "release", 1)

    return types.none(locks, types.int64), emit
