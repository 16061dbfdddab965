"""Turns a function written with `vector` into machine code, and gives its address.

The function's positional parameters are the routine's, typed by their annotations: `Int`, `Real`, an array
type, or a NamedTuple of these, which is passed field by field just as `intrinsics.call` passes it. Its keyword
parameters are settings, fixed when it is compiled. Every routine returns a float64.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from typing import Annotated, Any, TypeAlias, get_type_hints

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from gougu.kernels import cache as disk
from gougu.kernels.isa import Target, host
from gougu.kernels.vector import Pointer, Value, as_value, builder, llvm_type

# Each of these is a Python number or a NumPy array to a kernel, and a Value or a Pointer inside a routine.
Int: TypeAlias = Annotated[Any, "number", np.int64]
Real: TypeAlias = Annotated[Any, "number", np.float64]
Address: TypeAlias = Annotated[Any, "array", np.uint8]  # to a kernel, an integer
Bytes: TypeAlias = Annotated[Any, "array", np.uint8]
Float32s: TypeAlias = Annotated[Any, "array", np.float32]
Float64s: TypeAlias = Annotated[Any, "array", np.float64]
Uint32s: TypeAlias = Annotated[Any, "array", np.uint32]
Int64s: TypeAlias = Annotated[Any, "array", np.int64]

Source = Callable[..., Value | None]


def _fields(annotation: Any) -> list[Any]:
    return list(get_type_hints(annotation, include_extras=True).values())


def _parameter_types(annotation: Any) -> list[Any]:
    if hasattr(annotation, "_fields"):
        return [each for field in _fields(annotation) for each in _parameter_types(field)]
    form, dtype = annotation.__metadata__
    return [llvm_type(dtype).as_pointer() if form == "array" else llvm_type(dtype)]


def _argument(annotation: Any, raw: Iterator[Any]) -> Any:
    if hasattr(annotation, "_fields"):
        return annotation(*(_argument(field, raw) for field in _fields(annotation)))
    form, dtype = annotation.__metadata__
    return (Pointer if form == "array" else Value)(next(raw), dtype)


def _emit(source: Source, name: str, settings: dict[str, Any]) -> str:
    parameters = inspect.signature(source, eval_str=True).parameters.values()
    annotations = [each.annotation for each in parameters if each.kind is not each.KEYWORD_ONLY]
    types = [each for annotation in annotations for each in _parameter_types(annotation)]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.DoubleType(), types), name)
    function.attributes.add("nounwind")
    code = ir.IRBuilder(function.append_basic_block("variables"))
    start = function.append_basic_block("start")
    code.branch(start)
    code.position_at_end(start)
    builder.set(code)
    raw = iter(function.args)
    result = source(*(_argument(annotation, raw) for annotation in annotations), **settings)
    code.ret(as_value(0.0 if result is None else result, np.float64).raw)
    return str(function.module)


def target_machine(target: Target) -> Any:
    maker = llvm.Target.from_triple(target.triple)
    # LLVM's JIT wants static relocation on x86 only.
    reloc = "static" if maker.name.startswith("x86") else "default"
    return maker.create_target_machine(target.cpu, target.features, opt=3, reloc=reloc, jit=True)


def build(source: Source, name: str, machine: Any, **settings: Any) -> Any:
    """The routine as an optimised LLVM module."""
    module = llvm.parse_assembly(_emit(source, name, settings))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The code is vectorised and unrolled as written, and more of either would only spill registers.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(host()))


@cache
def address(source: Source, hides: str = "", **settings: Any) -> int:
    """Where the routine is in memory. It is compiled if no earlier process has left it on disk.

    `hides` lists features of this CPU that it must not use. Each setting's `repr` has to identify it.
    """
    with global_compiler_lock:  # LLVM is not thread-safe, and Numba shares it
        target = host()._replace(features=host().features + hides)
        key = f"{source.__name__} {settings} {target}"
        name = f"gougu_{source.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        if not _engine().get_function_address(name):
            code = disk.read(key)
            if code is None:
                machine = target_machine(target)
                code = machine.emit_object(build(source, name, machine, **settings))
                disk.write(key, code)
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
        return int(_engine().get_function_address(name))
