"""The instruction sets: for each, the shape of its tile and its 8-bit dot-product step."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numba.core.registry import cpu_target

from gougu.kernels.vector import Value, concatenate, instruction


class Target(NamedTuple):
    """A processor, as LLVM describes it."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@cache
def host() -> Target:
    """What Numba compiles for: this CPU, unless `NUMBA_CPU_NAME` or `NUMBA_CPU_FEATURES` says otherwise."""
    target = Target(*cpu_target.target_context.codegen().magic_tuple())
    if target.triple.startswith(("aarch64", "arm64")) and "NUMBA_CPU_FEATURES" not in os.environ:
        # LLVM does not list this one among an Arm processor's features. NumPy asks the operating system.
        extensions = np.show_config("dicts")["SIMD Extensions"]
        if "ASIMDDP" in (*extensions.get("baseline", ()), *extensions.get("found", ())):
            return target._replace(features=f"{target.features},+dotprod".lstrip(","))
    return target


# A step takes three vectors of 32-bit words: sums, four unsigned bytes a word, and four signed bytes a word.
# It adds the products of each word's bytes to that word's sum. Sums wrap around.
Step = Callable[[Value, Value, Value], Value]


def _vnni_step(bits: int) -> Step:
    name, lanes = f"x86.avx512.vpdpbusd.{bits}", bits // 32

    def step(*words: Value) -> Value:
        registers = zip(*(each.split(lanes) for each in words), strict=True)
        return concatenate([instruction(name, np.int32, lanes, *operands) for operands in registers])

    return step


def _arm_step(sums: Value, left: Value, right: Value) -> Value:
    registers = zip(sums.split(4), left.view(np.int8).split(16), right.view(np.int8).split(16), strict=True)
    return concatenate([instruction("aarch64.neon.sdot.v4i32.v16i8", np.int32, 4, *operands) for operands in registers])


def _avx2_step(sums: Value, unsigned: Value, signed: Value) -> Value:
    registers = zip(unsigned.view(np.uint8).split(32), signed.view(np.int8).split(32), strict=True)
    products = [instruction("x86.avx2.pmadd.ub.sw", np.int16, 16, *operands) for operands in registers]
    return (sums.view(np.int16) + concatenate(products)).view(np.int32)


def _portable_step(sums: Value, unsigned: Value, signed: Value) -> Value:
    left, right = unsigned.view(np.uint16), signed.view(np.int16)
    low = (left & 0xFF).view(np.int16) * (right << 8 >> 8)
    high = (left >> 8).view(np.int16) * (right >> 8)
    return (sums.view(np.int16) + low + high).view(np.int32)


def _avx2_add_halves(sums: Value) -> Value:
    registers = sums.view(np.int16).split(16)
    return concatenate([instruction("x86.avx2.pmadd.wd", np.int32, 8, each, each * 0 + 1) for each in registers])


def _portable_add_halves(sums: Value) -> Value:
    return (sums << 16 >> 16) + (sums >> 16)


@dataclass(frozen=True)
class InstructionSet:
    name: str
    rows: int  # a tile is `rows` x `queries`, as many sums as the registers hold
    queries: int
    needs: tuple[str, ...] = field(repr=False)  # any one of these LLVM features
    step: Step = field(repr=False)
    # Without VNNI it is twice as fast to keep two 16-bit sums in each word. This adds them up.
    add_halves: Callable[[Value], Value] | None = field(default=None, repr=False)
    # Features to do without, so that a forced instruction set runs as it would on a CPU of its own.
    hides: str = field(default="", repr=False)
    is_signed: bool = False  # its step takes both sides as signed

    def narrowed(self, rows: int) -> "InstructionSet":
        """For gathered queries: two registers wide, since a narrow panel is skipped more often, or one for few rows."""
        lanes = max(self.rows // 4, 8)
        return replace(self, rows=min(self.rows, lanes if rows <= lanes else 2 * lanes))

    def runs_on(self, target: Target) -> bool:
        return not self.needs or any(target.has(need) for need in self.needs)


# Fastest first.
INSTRUCTION_SETS = (
    InstructionSet("avx512-vnni", 64, 6, ("avx512vnni",), _vnni_step(512)),
    InstructionSet("avx-vnni", 16, 6, ("avxvnni", "avx512vnni"), _vnni_step(256)),
    InstructionSet("avx2", 16, 6, ("avx2",), _avx2_step, _avx2_add_halves, hides=",-avx512f,-avxvnni"),
    InstructionSet("arm-dot", 16, 6, ("dotprod",), _arm_step, is_signed=True),
    InstructionSet("portable", 8, 4, (), _portable_step, _portable_add_halves),
)


@cache
def available() -> dict[str, InstructionSet]:
    return {isa.name: isa for isa in INSTRUCTION_SETS if isa.runs_on(host())}


def in_use() -> InstructionSet:
    """The fastest that this CPU runs, or the one that `GOUGU_ISA` names."""
    choices = available()
    name = os.environ.get("GOUGU_ISA") or next(iter(choices))
    if name not in choices:
        raise ValueError(f"GOUGU_ISA is {name!r}, but this CPU runs only: {', '.join(choices)}")
    return choices[name]
