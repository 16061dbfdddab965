"""A small language for vector code: Python expressions that emit LLVM instructions.

Running a function written with these pieces computes nothing. It writes the routine that will. A Python
`for` over a list is therefore unrolled, while `for i in loop(n)` emits a loop. Vectors may be wider than a
register, and LLVM splits them. Arithmetic is never reordered, so each rounding stands where it is written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

builder: ContextVar[Any] = ContextVar("builder")

Number: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"


def llvm_type(dtype: DTypeLike, lanes: int | None = None) -> Any:
    kind = np.dtype(dtype)
    if kind.kind == "f":
        scalar = ir.FloatType() if kind.itemsize == 4 else ir.DoubleType()
    else:
        scalar = ir.IntType(1 if kind.kind == "b" else 8 * kind.itemsize)
    return ir.VectorType(scalar, lanes) if lanes else scalar


def _arithmetic(on_floats: str, on_signed: str, on_unsigned: str = "") -> Callable[[Value, Number], Value]:
    def apply(self: Value, other: Number) -> Value:
        left, right = alike(self, other)
        name = {"f": on_floats, "u": on_unsigned or on_signed}.get(left.dtype.kind, on_signed)
        return Value(getattr(builder.get(), name)(left.raw, right.raw), left.dtype)

    return apply


def _reflected(apply: Callable[[Value, Number], Value]) -> Callable[[Value, Number], Value]:
    return lambda self, other: apply(*alike(other, self))


def _comparison(symbol: str) -> Callable[[Value, Number], Value]:
    def apply(self: Value, other: Number) -> Value:
        left, right = alike(self, other)
        name = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(left.dtype.kind, "icmp_unsigned")
        return Value(getattr(builder.get(), name)(symbol, left.raw, right.raw), np.bool_)

    return apply


class Value:
    """A number or a vector of numbers. Every comparison with NaN is false."""

    def __init__(self, raw: Any, dtype: DTypeLike) -> None:
        self.raw = raw
        self.dtype = np.dtype(dtype)
        self.lanes: int = getattr(raw.type, "count", 0)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _reflected(__sub__)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _reflected(__truediv__)
    __floordiv__ = _arithmetic("", "udiv")
    __mod__ = _arithmetic("", "urem")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the routine runs: use when() or where()")

    def __neg__(self) -> Value:
        return Value(builder.get().fneg(self.raw), self.dtype) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ True

    def __abs__(self) -> Value:
        return overloaded("fabs", self)

    def __getitem__(self, lane: Index) -> Value:
        return Value(builder.get().extract_element(self.raw, as_value(lane).raw), self.dtype)

    def astype(self, dtype: DTypeLike) -> Value:
        old, new = self.dtype, np.dtype(dtype)
        wider = new.itemsize > old.itemsize
        if old.kind == "f":
            name = ("fpext" if wider else "fptrunc") if new.kind == "f" else "fptosi"
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        else:
            name = ("sext" if old.kind == "i" else "zext") if wider else "trunc"
        return Value(getattr(builder.get(), name)(self.raw, llvm_type(new, self.lanes)), new)

    def view(self, dtype: DTypeLike) -> Value:
        lanes = self.lanes * self.dtype.itemsize // np.dtype(dtype).itemsize
        return Value(builder.get().bitcast(self.raw, llvm_type(dtype, lanes)), dtype)

    def pick(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """A vector of the given lanes. Those of `other` are numbered after this one's."""
        order = ir.Constant(llvm_type(np.int32, len(lanes)), list(lanes))
        second = self if other is None else other
        return Value(builder.get().shuffle_vector(self.raw, second.raw, order), self.dtype)

    def splat(self, lanes: int) -> Value:
        return self if self.lanes == lanes else gather([self]).pick([0] * lanes)

    def split(self, lanes: int) -> list[Value]:
        return [self.pick(range(first, first + lanes)) for first in range(0, self.lanes, lanes)]

    def bits(self) -> Value:
        """A vector of 8, 16, 32 or 64 conditions as one integer, with lane 0 in its lowest bit."""
        return Value(builder.get().bitcast(self.raw, ir.IntType(self.lanes)), f"u{self.lanes // 8}")

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes, from first to last."""
        return reduce(combine, (self[lane] for lane in range(self.lanes)))

    def fold_halves(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes in the order that is quickest."""
        return self[0] if self.lanes == 1 else combine(*self.split(self.lanes // 2)).fold_halves(combine)


def constant(number: Any, dtype: DTypeLike, lanes: int = 0) -> Value:
    return Value(ir.Constant(llvm_type(dtype, lanes), number), dtype)


def as_value(number: Number, dtype: DTypeLike = np.int64) -> Value:
    if isinstance(number, Value):
        return number
    return constant(float(number) if np.dtype(dtype).kind == "f" else number, dtype)


def alike(*numbers: Number) -> list[Value]:
    """Give Python numbers the type of the values beside them, and spread scalars over the lanes."""
    dtype = next((number.dtype for number in numbers if isinstance(number, Value)), np.dtype(np.int64))
    values = [as_value(number, dtype) for number in numbers]
    lanes = max(value.lanes for value in values)
    return [value.splat(lanes) for value in values]


def gather(scalars: Sequence[Value]) -> Value:
    raw = ir.Constant(llvm_type(scalars[0].dtype, len(scalars)), None)
    for lane, scalar in enumerate(scalars):
        raw = builder.get().insert_element(raw, scalar.raw, ir.IntType(32)(lane))
    return Value(raw, scalars[0].dtype)


def pairwise(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Combine as a balanced tree, whose branches the CPU can work on at once."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(pairwise(combine, values[:half]), pairwise(combine, values[half:]))


def concatenate(parts: Sequence[Value]) -> Value:
    return pairwise(lambda low, high: low.pick(range(2 * low.lanes), high), parts)


def _call(name: str, result: Any, arguments: Sequence[Any]) -> Any:
    module = builder.get().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.get().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def instruction(name: str, dtype: DTypeLike, lanes: int, *arguments: Value) -> Value:
    """Call one of LLVM's intrinsics."""
    return Value(_call(f"llvm.{name}", llvm_type(dtype, lanes), [each.raw for each in arguments]), dtype)


def _suffix(dtype: np.dtype[Any], lanes: int) -> str:
    return f"{f'v{lanes}' if lanes else ''}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def overloaded(name: str, *numbers: Number) -> Value:
    """Call an intrinsic, such as `sqrt`, whose arguments and result are of one type."""
    values = alike(*numbers)
    dtype, lanes = values[0].dtype, values[0].lanes
    return instruction(f"{name}.{_suffix(dtype, lanes)}", dtype, lanes, *values)


def sqrt(value: Value) -> Value:
    return overloaded("sqrt", value)


def multiply_add(a: Number, b: Number, c: Number) -> Value:
    """a * b + c. It is rounded once in float64, on every CPU; in float32, whichever way is faster."""
    values = alike(a, b, c)
    return overloaded("fma" if values[0].dtype == np.float64 else "fmuladd", *values)


def sum_of_products(left: Sequence[Value], right: Sequence[Value]) -> Value:
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = multiply_add(a, b, total)
    return total


def where(condition: Value, then: Number, otherwise: Number) -> Value:
    first, second = alike(then, otherwise)
    lanes = max(condition.lanes, first.lanes)
    chosen = builder.get().select(condition.raw, first.splat(lanes).raw, second.splat(lanes).raw)
    return Value(chosen, first.dtype)


def larger(a: Number, b: Number) -> Value:
    """The larger, or `b` if either is NaN."""
    first, second = alike(a, b)
    return where(first > second, first, second)


def smaller(a: Number, b: Number) -> Value:
    """The smaller, or `b` if either is NaN."""
    first, second = alike(a, b)
    return where(first < second, first, second)


class Pointer:
    """An address and the type of what lies there. Offsets count elements, and need no alignment."""

    def __init__(self, raw: Any, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self.raw = builder.get().bitcast(raw, llvm_type(dtype).as_pointer())

    def __add__(self, offset: Index) -> Pointer:
        return Pointer(builder.get().gep(self.raw, [as_value(offset).raw]), self.dtype)

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load(0)

    def __setitem__(self, offset: Index, value: Value) -> None:
        builder.get().store(value.raw, (self + offset)._as_pointer_to(value.raw.type), align=1)

    def _as_pointer_to(self, pointee: Any) -> Any:
        return builder.get().bitcast(self.raw, pointee.as_pointer())

    def cast(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.raw, dtype)

    def if_else(self, condition: Value, other: Pointer) -> Pointer:
        return Pointer(builder.get().select(condition.raw, self.raw, other.cast(self.dtype).raw), self.dtype)

    def load(self, lanes: int) -> Value:
        raw = builder.get().load(self._as_pointer_to(llvm_type(self.dtype, lanes)), align=1)
        return Value(raw, self.dtype)

    def load_where(self, wanted: Value) -> Value:
        """Load the wanted lanes. The rest are zero, and their memory is not touched."""
        zeros = constant(0, self.dtype, wanted.lanes).raw
        arguments = [self._as_pointer_to(zeros.type), ir.IntType(32)(1), wanted.raw, zeros]
        name = f"llvm.masked.load.{_suffix(self.dtype, wanted.lanes)}.p0"
        return Value(_call(name, zeros.type, arguments), self.dtype)

    def store_where(self, wanted: Value, value: Value) -> None:
        arguments = [value.raw, self._as_pointer_to(value.raw.type), ir.IntType(32)(1), wanted.raw]
        _call(f"llvm.masked.store.{_suffix(self.dtype, wanted.lanes)}.p0", ir.VoidType(), arguments)

    def prefetch(self) -> None:
        read, keep, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        _call("llvm.prefetch.p0", ir.VoidType(), [self.cast(np.uint8).raw, read, keep, data])


class Variable:
    """A value that changes in a loop or a branch."""

    def __init__(self, initial: Value) -> None:
        with builder.get().goto_entry_block():
            self._slot = builder.get().alloca(initial.raw.type)
        self._dtype = initial.dtype
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder.get().load(self._slot), self._dtype)

    @value.setter
    def value(self, new: Value) -> None:
        builder.get().store(new.raw, self._slot)


def zeros(dtype: DTypeLike, lanes: int) -> Variable:
    return Variable(constant(None, dtype, lanes))


def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    """Emit a loop. The body of the Python `for` runs once, to write the body of that loop."""
    code = builder.get()
    test, body, done = (code.append_basic_block(name) for name in ("test", "body", "done"))
    code.branch(test)
    code.position_at_end(test)
    code.cbranch(condition().raw, body, done).set_weights([64, 1])
    code.position_at_end(body)
    yield
    code.branch(test)
    code.position_at_end(done)


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
    """Emit a loop over `range(start, stop, step)`."""
    counter = Variable(as_value(start))
    for _ in repeat_while(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


@contextmanager
def when(condition: Value, *, rarely: bool = False) -> Iterator[None]:
    with builder.get().if_then(condition.raw, likely=False if rarely else None):
        yield
