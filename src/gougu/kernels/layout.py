"""What packing and the tiles agree on.

A *panel* holds `width` rows side by side, so that one vector load takes the same word from each:

    panel[word][lane]:  floats ... | 8-bit codes, four to a word ... | in a query, a starting sum for each run of codes

An 8-bit panel has codes for all columns, and floats for the few heavy ones, whose codes are zero. Other panels
have floats alone. Rows are packed `Tile.rows` to a panel, and queries `Tile.query_width`.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.isa import InstructionSet
from gougu.kernels.routines import Bytes, Float32s, Int, Int64s, Real
from gougu.kernels.rows import OCTET

# The lines of `Packed.terms`, each with a number for every row.
OFFSET = 0  # the row's own part of the key, less its slack. NaN if only the exact routine can judge the row
SCALE = 1  # the value of one step of its codes
ERROR = 2  # at least the norm of what its codes miss
REACH = 3  # at least the norm of its coded columns, plus ERROR
SLACK = 4  # its share of all rounding
TERMS = 5

# A float32 sum is set aside after this many columns, so that its rounding grows far slower than its length.
FLOAT_RUN = 64
LONG_ROW = 32 * FLOAT_RUN
# 16-bit sums are widened after this many octets. A longer run is faster, but needs coarser codes.
HALF_WORD_RUN = 8
# 127 * 127 * MOST_CODED_DIMS fits in a 32-bit sum.
MOST_CODED_DIMS = 2**17

# With more queries than this, it is always quicker to pack the rows.
IN_PLACE_QUERIES = 16

Precision = Literal["int8", "float32", "float64"]
Output = Literal["bounds", "distances", "similarities"]


@dataclass(frozen=True)
class Tile:
    """Everything that a tile, and the packing for it, is compiled for."""

    isa: InstructionSet
    formula: Formula
    precision: Precision
    output: Output
    long_rows: bool = False  # runs are added up in float64, which keeps a matrix within its tolerance
    in_place: bool = False  # rows are not packed
    gathered: bool = False  # any queries may share a tile, whether they were packed side by side or not
    coarse: bool = False  # 16-bit sums run three times as long. That is faster, and good enough for estimates

    def __str__(self) -> str:
        kind = "8-bit screen" if self.precision == "int8" else f"{self.precision} tile"
        return f"{kind}{' in place' if self.in_place else ''}, {self.isa.name}"

    @property
    def word(self) -> np.dtype[np.floating]:
        return np.dtype(np.float64 if self.precision == "float64" else np.float32)

    @property
    def multiplies(self) -> bool:
        """Whether it sums products. If not, it follows the formula directly."""
        return self.formula.is_product and self.precision != "float64"

    @property
    def rows(self) -> int:
        return max(OCTET, self.isa.rows * 4 // self.word.itemsize)

    @property
    def queries(self) -> int:
        if self.in_place:
            return IN_PLACE_QUERIES
        # Differences need registers of their own.
        return self.isa.queries if self.multiplies or self.formula.family != "minkowski" else 4

    @property
    def query_width(self) -> int:
        """How many queries share a panel."""
        return 1 if self.in_place or self.gathered else self.queries

    @property
    def code_run(self) -> int:
        """How many octets are summed from one starting sum."""
        return HALF_WORD_RUN * (3 if self.coarse else 1) if self.isa.add_halves else MOST_CODED_DIMS // OCTET


class Layout(NamedTuple):
    """The words that a row takes in a panel."""

    floats: Int
    octets: Int  # two words each
    words: Int


def layout_for(tile: Tile, dims: int, heavy_columns: int, as_queries: bool = True) -> Layout:
    octets = -(-dims // OCTET)
    if tile.precision == "int8":
        return Layout(heavy_columns, octets, heavy_columns + 2 * octets + as_queries * -(-octets // tile.code_run))
    return Layout(dims, 0, octets * OCTET)


class Packed(NamedTuple):
    """Some rows, in panels."""

    panels: Bytes
    terms: Bytes  # [TERMS][capacity], in the tile's word
    ids: Int64s  # each row's number in the caller's array
    capacity: Int
    layout: Layout


class Slack(NamedTuple):
    """How much of all rounding is charged to a row."""

    quadratic: Real = 0.0
    linear: Real = 0.0
    constant: Real = 0.0

    def for_row(self, norm: Any, error: Any, offset: Any) -> Any:
        return self.quadratic * ((norm + error) * (norm + error) + abs(offset)) + self.linear * norm + self.constant


class Frame(NamedTuple):
    """How one side's rows are moved and scaled on the way into panels. `search.bound` works it out."""

    scale: Real
    centre: Bytes  # in the rows' working type, padded to whole octets
    partner: Float32s  # under dot, the other side's centre
    bias: Real  # under dot, what is added to every offset
    heavy: Int64s  # the columns that an 8-bit panel keeps as floats
    slack: Slack
