"""Compiles the Triton kernels ahead of time, which needs no GPU, and reads their assembly."""

import re

import triton
from triton.backends.compiler import GPUTarget

from gougu.gpu import kernels

_POINTERS = {
    "pack": {"frame": "fp64", "codes": "i8", "sums": "fp64"},
    "screen": {
        "query_codes": "i8",
        "row_codes": "i8",
        "query_terms": "fp32",
        "row_terms": "fp32",
        "cutoffs": "fp32",
        "marks": "i32",
    },
    "score": {"pair_queries": "i64", "pair_rows": "i64", "distances": "fp64"},
    "add_up": {"members": "i64", "starts": "i64", "factors": "fp64", "sums": "fp64"},
}


def compiled(name, capability, pointers=None, **constants):
    """With the specialisations that a launch on contiguous rows gets."""
    kernel, settings, pointers = getattr(kernels, name), kernels.SETTINGS[name], _POINTERS[name] | (pointers or {})
    constants |= {key: value for key, value in settings.items() if key.isupper()}
    constants |= {each: 1 for each in kernel.arg_names if each.endswith("column_stride")}
    signature = {
        each: "constexpr" if each in constants else f"*{pointers[each]}" if each in pointers else "i32"
        for each in kernel.arg_names
    }
    aligned = {
        (at,): [["tt.divisibility", 16]]
        for at, each in enumerate(kernel.arg_names)
        if each in pointers or each in ("width", "dims") or (each.endswith("stride") and each not in constants)
    }
    source, options = (
        triton.compiler.ASTSource(kernel, signature, constants, aligned),
        {key: value for key, value in settings.items() if key.islower()},
    )
    built = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert built.asm["cubin"]
    assert built.metadata.shared <= 99 * 1024  # the least that a card of capability 8 has
    return built


def check(capability):
    product = r"wgmma\.mma_async\S*\.s32\.s8\.s8" if capability == 90 else r"mma\.sync\S*\.s32\.s8\.s8"
    assert re.search(product, compiled("screen", capability).asm["ptx"])
    for family, element in ("cosine", "fp32"), ("dot", "bf16"), ("minkowski", "fp64"):
        rows = {"rows": element}
        compiled("pack", capability, rows, TO_UNIT=family == "cosine")
        ptx = compiled("score", capability, rows | {"queries": "fp16"}, FAMILY=family, NARROW=element != "fp64").asm[
            "ptx"
        ]
        assert "fma.rn.f64" in ptx
        assert family == "dot" or "sqrt.rn.f64" in ptx
        assert family != "cosine" or "div.rn.f64" in ptx
        assert not re.search(r"approx|tf32", ptx)
    compiled("add_up", capability, {"rows": "u8"})
