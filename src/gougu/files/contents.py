"""What a file holds, before anyone has said which part of it is the vectors."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from gougu.kernels import memory


@dataclass
class Contents:
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    arrays: dict[str, Any] = field(default_factory=dict)  # by name; each gives its array when it is called
    is_text: bool = False  # the table's cells are all strings, of which some may spell numbers
    has_header: bool = True


def require_room(size: float) -> None:
    """A few bytes of header can declare any size, so it is checked before it is allocated."""
    if size > (1 << 26) and size > (free := memory.available()):
        raise ValueError(f"it declares {size / 1e9:,.1f} GB of values, and {free / 1e9:,.1f} GB of memory is free")
