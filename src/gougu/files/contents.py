"""What a file holds, before anyone has said which part of it is the vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from gougu.kernels import memory

# What the columns of a file of ratings are often called.
RATING_ROLES = {
    "time": r"(?i)timestamp|(^|[\W_])(date|time|datetime)\b|_at$|^(ts|when)$|时间|日期|(?-i:[a-z](Date|Time)$)",
    "rating": r"(?i)rating|score|stars?\b|^overall$|评分|打分",
    "user": r"(?i)user|customer|member|reviewer|^(uid|who)$|用户",
    "item": r"(?i)item|movie|film|product|book|song|track|article|isbn|^(sku|iid|asin|what)$|物品|电影|商品",
}


@dataclass
class Contents:
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    arrays: dict[str, Any] = field(default_factory=dict)  # each, when called, gives its array or a slice of it
    heights: dict[str, int] = field(default_factory=dict)  # of the arrays that can be read in part
    unread: list[str] = field(default_factory=list)  # arrays that are neither rows nor columns
    is_text: bool = False  # the table's cells are all strings, of which some may spell numbers
    has_header: bool = True
    index_names: list[str] = field(default_factory=list)  # columns that the file itself marks as labels

    @property
    def is_empty(self) -> bool:
        """Such a shard is passed over, since an empty list is saved with no columns or dimensions to compare."""
        has_rows = len(self.table) or any(self.heights.values())
        return not (has_rows or (self.unread and not self.table.width))


@dataclass(frozen=True)
class Hints:
    """What the user has said, where a text file could be read in more than one way."""

    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    names: Sequence[str | None] = ()  # of columns that the user expects
    text: str | None = None
    is_queries: bool = False  # so a 1-D array is one vector
    allows_gaps: bool = False  # so a missing number or vector is NaN
    first_row: int = 0  # for messages, where a file or a window is one of many
    widths: Sequence[int] = ()  # of the vectors' columns, if earlier rows have settled them
    is_ratings: bool = False  # so any name will do for a text file, and numbers are never names

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")

    def names_column(self, cell: str | None) -> bool:
        expected = {name.strip().casefold() for name in (*self.names, self.text) if name}
        return (cell or "").strip().strip('"').casefold() in expected


def require_room(size: float) -> None:
    """A few bytes of header can declare any size, so it is checked before it is allocated."""
    if size > (1 << 26) and size > (free := memory.available()):
        raise ValueError(f"it declares {size / 1e9:,.1f} GB of values, and {free / 1e9:,.1f} GB of memory is free")
