"""Decides whether an input is streamed, and brings what it is compared with into the same form."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from gougu.api.inputs import MOST_DIMS, Input, as_collection, as_input, check_shape
from gougu.backends.blocks import is_lazy
from gougu.backends.budget import budget
from gougu.backends.engine import CPU, Engine
from gougu.backends.resident import Resident
from gougu.backends.shards import Shards
from gougu.kernels.layout import MOST_CODED_DIMS
from gougu.kernels.sparse import Sparse

_ALWAYS_FITS = 1 << 28  # bytes
_TENSOR_TYPES = "float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64"
_NOT_SPARSE = "{} is sparse, and a GPU serves dense rows; use device='cpu'"


def _is_past_budget(value: Any) -> bool:
    if not isinstance(value, np.memmap) or value.ndim != 2 or not value.dtype.isnative:
        return False
    return (value.nbytes > _ALWAYS_FITS or "GOUGU_MEMORY" in os.environ) and value.nbytes > budget()


def is_streamed(value: Any) -> bool:
    if type(value) is np.ndarray:
        return False
    return (
        isinstance(value, Shards)
        or (is_lazy(value) and getattr(value, "ndim", 0) == 2 and hasattr(value, "chunks"))
        or _is_past_budget(value)
    )


def as_shards(name: str, value: Any, memory: int, client: Any = None) -> Shards:
    if not is_lazy(value):
        given = as_collection(name, value)
        return replace(Shards.densely(given.rows, memory, client), names=given.names)
    if value.ndim != 2 or value.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a table of real numbers, not {value.ndim} axes of {value.dtype}")
    return Shards.of(value.astype(np.float64) if value.dtype.itemsize > 8 else value, memory, client)


def _as_resident(name: str, tensor: Any, may_be_single: bool) -> Input[Any]:
    """The rules for any input are applied to a stand-in of the same shape."""
    tensor = tensor.detach()
    is_readable = str(tensor.dtype).removeprefix("torch.") in _TENSOR_TYPES
    kind = np.broadcast_to(np.complex64(0) if tensor.is_complex() else np.float32(0), tuple(tensor.shape))
    given = as_input(name, kind) if may_be_single else as_collection(name, kind)
    if str(tensor.layout) != "torch.strided":
        raise ValueError(_NOT_SPARSE.format(name))
    if not is_readable:
        tensor = tensor.float() if tensor.element_size() < 4 else tensor.double()
    return Input(name, Shards.of(Resident(tensor[None] if given.is_single else tensor), budget()), given.is_single)


def as_streamable(name: str, value: Any, may_be_single: bool = False, engine: Engine = CPU) -> Input[Any]:
    """As `as_collection`, for the functions that can take `Shards`. A GPU gets nothing else."""
    if engine is not CPU:
        given = (
            _as_resident(name, value, may_be_single)
            if engine.holds(value)
            else as_streamable(name, value, may_be_single)
        )
        if isinstance(given.rows, Sparse):
            raise ValueError(_NOT_SPARSE.format(name))
        check_shape(name, given.rows.shape, MOST_CODED_DIMS)
        rows = given.rows if isinstance(given.rows, Shards) else Shards.of(given.rows, budget())
        return replace(given, rows=replace(rows, engine=engine))
    if not is_streamed(value):
        return as_input(name, value) if may_be_single else as_collection(name, value)
    shards = value if isinstance(value, Shards) else as_shards(name, value, budget())
    check_shape(name, shards.shape, MOST_DIMS)
    return Input(name, shards, False, shards.names)


def alike(data: Input[Any], queries: Input[Any] | None) -> tuple[Input[Any], Input[Any] | None]:
    """If either side is streamed, both are, under one budget and on one cluster."""
    streamed = [side.rows for side in (data, queries) if side and isinstance(side.rows, Shards)]
    if not (streamed and queries):
        return data, queries
    memory = min(rows.memory for rows in streamed)
    client = next((rows.client for rows in streamed if rows.client is not None), None)

    def converted(side: Input[Any]) -> Input[Any]:
        rows = side.rows if isinstance(side.rows, Shards) else Shards.densely(side.rows, memory)
        return replace(side, rows=replace(rows, memory=memory, client=client))

    return converted(data), converted(queries)
