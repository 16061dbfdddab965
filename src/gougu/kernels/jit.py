"""How kernels are compiled.

Kernels release the GIL, never allocate and never reorder arithmetic. They run without Numba's reference
counts, which threads would otherwise fight over, so every array is the caller's to keep alive.
"""

import functools
import inspect
import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit, typeof, types
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload_method

from gougu.kernels import cache
from gougu.kernels.isa import host

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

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


def bound(compiled: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A kernel with its arguments. A call then skips finding their types, which can take longer than the work."""
    return functools.partial(compiled.compile(tuple(map(typeof, arguments))), *arguments)  # type: ignore[attr-defined]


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


def view(function: Function) -> Function:
    """As `helper`, for a function that returns part of an array, which Numba allows only once it is inlined."""
    return cast(Function, njit(inline="always", **_OPTIONS)(function))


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
