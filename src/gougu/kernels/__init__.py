"""Everything that knows the CPU or the compiler.

Compiled code comes in two forms. *Routines* are short vector programs (`packing`, `tiles`, `exact`),
written with `vector` and compiled by llvmlite for one element type, formula and instruction set.
*Kernels* are Numba functions (`jit`) that hold the control flow and call routines by address. So a kernel
is compiled once whatever the input, and each new kind of input costs only a small routine.
"""
