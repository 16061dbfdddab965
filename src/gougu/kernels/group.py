"""Eight rows read together, a row to a lane, and the terms of their bounds.

With a row in each lane, no step needs a sum across lanes, so a short row costs no more per column than a long one.
"""

import math
import operator
from collections.abc import Sequence

import numpy as np

from gougu.kernels.layout import FLOAT_RUN, OFFSET, SLACK, Frame, Packed, Slack
from gougu.kernels.rows import OCTET, Element, Reader, Rows, octets, prefetch, reader
from gougu.kernels.vector import (
    Number,
    Value,
    larger,
    loop,
    multiply_add,
    pairwise,
    smaller,
    sqrt,
    when,
    where,
    zeros,
)

# A float32 sum of squares outside this range may have underflowed or overflowed, in itself or in a tile.
FAINT, LOUD = 2.0**-60, 2.0**100


def transpose(vectors: Sequence[Value]) -> list[Value]:
    """Eight vectors of eight lanes, in the three rounds of shuffles that x86 is quickest at."""
    rounds = [
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    ]
    result = list(vectors)
    for gap, lanes, shift in rounds:
        for low in (index for index in range(OCTET) if not index & gap):
            a, b = result[low], result[low + gap]
            result[low], result[low + gap] = a.pick(lanes, b), a.pick([lane + shift for lane in lanes], b)
    return [result[index] for index in (0, 2, 1, 3, 4, 6, 5, 7)]


def lanes_for(width: int) -> int:
    """How many rows are packed at once into panels of this width."""
    return OCTET if width == 1 else min(width, OCTET)


class Group:
    """The rows from `packed.ids[first]` on that share a panel of `width`, or each have their own: eight at most."""

    def __init__(self, data: Rows, element: Element, packed: Packed, first: Value, stop: Value, width: int):
        self.dims, self.layout = data.dims, packed.layout
        self.working = np.result_type(np.float32, element.dtype)
        self._data, self._element, self._packed = data, element, packed
        self._first, self._width, self._lanes = first, width, lanes_for(width)
        # Spare lanes repeat the last row.
        self._rows = [packed.ids[smaller(first + lane, stop - 1)] for lane in range(OCTET)]

    def readers(self, dtype: np.dtype[np.floating] | None = None) -> list[Reader]:
        return [reader(self._data, self._element, row, dtype or self.working) for row in self._rows]

    def prefetch_next(self, column: Value, lanes: slice = slice(None)) -> None:
        """Fetch a column of the row after each of these."""
        for row in self._rows[lanes]:
            prefetch(self._data, self._element, row + 1, column)

    def products(
        self, others: Sequence[Reader | None] = (None,), scale: Value | None = None, *, fetching: bool = False
    ) -> list[Value]:
        """Each row's dot product with each of up to three others. None stands for the row itself."""
        # With more than one sum for each row, the registers hold four rows' worth.
        at_once = OCTET // 2 if len(others) > 1 else OCTET
        totals = [[zeros(np.float64, OCTET) for _ in self._rows] for _ in others]
        for first in range(0, OCTET, at_once):
            readers = self.readers()[first : first + at_once]
            for start in loop(0, self.dims, FLOAT_RUN * OCTET):
                parts = [[zeros(self.working, OCTET) for _ in readers] for _ in totals]
                for octet in octets(self.dims, start, start + FLOAT_RUN * OCTET):
                    factors = [read and read(octet) for read in others]
                    if fetching:
                        self.prefetch_next(octet.first, slice(first, first + at_once))
                    for lane, read in enumerate(readers):
                        row = read(octet) if scale is None else read(octet) * scale
                        for part, factor in zip(parts, factors, strict=True):
                            part[lane].value = multiply_add(row, row if factor is None else factor, part[lane].value)
                for total, part in zip(totals, parts, strict=True):
                    for lane, each in enumerate(part, first):
                        total[lane].value += each.value.astype(np.float64)
        return [
            pairwise(operator.add, transpose([each.value.astype(self.working) for each in total])) for total in totals
        ]

    def is_zero(self, squares: Value) -> Value:
        """Which rows are all zeros, given sums of squares that may just have underflowed."""
        suspects, zero = squares.equals(0), zeros(np.bool_, OCTET)
        with when(suspects.bits() > 0, rarely=True):
            peaks = [zeros(self.working, OCTET) for _ in self._rows]
            for octet in octets(self.dims):
                for peak, read in zip(peaks, self.readers(), strict=True):
                    peak.value = larger(abs(read(octet)), peak.value)
            zero.value = suspects & pairwise(larger, transpose([peak.value for peak in peaks])).equals(0)
        return zero.value

    def unit_factors(self, squares: Value) -> tuple[Value, Value, Value]:
        """What brings each row to unit length; which rows are zero; and for which rows that can be trusted."""
        zero = self.is_zero(squares)
        return where(zero, 0, 1 / sqrt(squares)), zero, zero | ((squares > FAINT) & (squares < LOUD))

    def store_word(self, word: Value, values: Value) -> None:
        panel, lane = self._first // self._width, self._first % self._width
        at = (panel * self.layout.words + word) * self._width + lane
        words = self._packed.panels.cast(values.dtype) + at
        if self._width > 1:
            words[0] = values.pick(range(self._lanes))
        else:
            for row in range(OCTET):
                words[row * self.layout.words] = values[row]

    def store_term(self, term: int, values: Value) -> None:
        at = term * self._packed.capacity + self._first
        self._packed.terms.cast(values.dtype)[at] = values.pick(range(self._lanes))

    def store_offset(self, frame: Frame, offset: Value, squares: Value, error: Number, trusted: Value) -> Value:
        """Store the terms OFFSET and SLACK, and return the first."""
        norm = sqrt(squares)
        slack = Slack(*(each.astype(np.float32) for each in frame.slack)).for_row(norm, error, offset)
        lowered = where(trusted & (squares < LOUD), offset - slack, math.nan)
        self.store_term(SLACK, slack)
        self.store_term(OFFSET, lowered)
        return lowered
