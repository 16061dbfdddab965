"""How kernels are compiled, and the few things that they need which Numba lacks.

Kernels release the GIL, never allocate and never reorder arithmetic. They run without Numba's reference
counts, which threads would otherwise fight over, so every array is the caller's to keep alive.
"""

import functools
import inspect
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, overload_method

from gougu.kernels import cache, vector
from gougu.kernels.isa import host

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# Numba leaves int(x) as narrow as x, and would compile whatever x is passed to all over again.
as_index = cast(Callable[[Any], int], np.int64)

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        saved = cache.read(f"{self._name} {signature} {host()}")
        return saved and CompileResult._rebuild(context, *pickle.loads(saved))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        cache.write(f"{self._name} {signature} {host()}", serialize.dumps(compiled._reduce()))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def _for_kernels_only(function: Function, inline: bool) -> Function:
    compiled = njit(forceinline=inline, no_cpython_wrapper=True, **_OPTIONS)(function)
    resolve = compiled.get_call_template

    # Left alone, Numba compiles the function again for each constant and each width of integer that it is given.
    def resolve_for_plain_types(kinds: Any, keywords: Any) -> Any:
        plain = [types.int64 if isinstance(kind, types.Integer) else types.unliteral(kind) for kind in kinds]
        return resolve(plain, keywords)

    compiled.get_call_template = resolve_for_plain_types
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it."""
    return _for_kernels_only(function, inline=True)


def subroutine(function: Function) -> Function:
    """As `helper`, for a function that is too long to copy into each place that calls it."""
    return _for_kernels_only(function, inline=False)


_methods: dict[str, dict[type, Callable[..., Any]]] = {}


def with_methods(cls: Class) -> Class:
    """Let kernels call a NamedTuple's methods. Those that share a name must share their parameters, and no
    NamedTuple may have a field of that name.
    """
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            if name not in _methods:
                _declare_method(name, method)
            _methods[name][cls] = method
    return cls


def _declare_method(name: str, model: Callable[..., Any]) -> None:
    by_class = _methods[name] = {}

    @functools.wraps(model)
    def choose(self: Any, *_: Any) -> Any:
        return by_class.get(self.instance_class)

    options = {"forceinline": True, **_OPTIONS}
    overload_method(types.BaseNamedTuple, name, strict=False, jit_options=options)(choose)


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
