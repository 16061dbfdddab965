"""Compiles the Triton kernels ahead of time, which needs no GPU, and reads their assembly."""

import re

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from gougu.gpu import kernels

I8, I32, I64, F32, F64 = (
    torch.zeros(64, dtype=each) for each in (torch.int8, torch.int32, torch.int64, torch.float32, torch.float64)
)


def assembly(capability, name, *arguments):
    """Specialised by Triton's own binder, as a launch with these arguments would be."""
    kernel, settings, target = getattr(kernels, name), dict(kernels.SETTINGS[name]), GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*arguments, **settings)
    options, *specialised = kernel._pack_args(backend, settings, *bound)
    built = triton.compile(ASTSource(kernel, *specialised), target, vars(options))
    assert built.asm["cubin"]
    assert built.metadata.shared <= 99 * 1024  # the least that a card of capability 8 has
    return built.asm["ptx"]


def check(capability):
    product = r"wgmma\.mma_async\S*\.s32\.s8\.s8" if capability == 90 else r"mma\.sync\S*\.s32\.s8\.s8"
    assert re.search(product, assembly(capability, "screen", I8, F32, F32, 1, I8, F32, 1, 768, I32))
    # Triton makes a constant of any number that is 1, and widens one that is large.
    sides = {"cosine": (F32, 768, 1, 768), "dot": (F32.bfloat16(), 1, 2**31 + 16, 2), "minkowski": (F64, 1, 1, 1)}
    for family, (*rows, dims) in sides.items():
        assembly(capability, "pack", *rows, 1, dims, F64, I8, F64, 768, family == "cosine")
        assembly(capability, "add_up", *rows, dims, I64, I64, F64, F64)
        ptx = assembly(capability, "score", F32.half(), dims, 1, *rows, dims, I64, I64, 1, F64, family, dims > 1)
        assert "fma.rn.f64" in ptx
        assert family == "dot" or "sqrt.rn.f64" in ptx
        assert family != "cosine" or "div.rn.f64" in ptx
        assert not re.search(r"approx|tf32", ptx)
