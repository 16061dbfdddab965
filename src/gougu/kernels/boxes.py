"""The k-d tree's routine: from one point to a leaf's points, or to a node's boxes, a lane for each.

It sums in the exact routine's order. So a point's total is that routine's own, and since rounding keeps order, a
box's total is never above that of a point inside it.
"""

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.routines import Bytes, Float64s, Int, Real
from gougu.kernels.rows import OCTET
from gougu.kernels.vector import Pointer, Value, larger, loop, smaller, zeros

LEAF, FAN = 16, 8


def totals(
    point: Float64s,
    lines: Bytes,
    dims: Int,
    limit: Real,
    out: Float64s,
    *,
    formula: Formula,
    dtype: np.dtype[np.floating],
    of_boxes: bool,
) -> Value:
    """`lines` is [column][lane], and for boxes [column][low or high][lane]. Returns a bit for each within the limit."""
    lanes, total = FAN if of_boxes else LEAF, zeros(np.float64, FAN if of_boxes else LEAF)
    for first in loop(0, smaller(dims, OCTET)):
        part = zeros(np.float64, lanes)
        for column in loop(first, dims, OCTET):
            line: Pointer = lines.cast(dtype) + column * (lanes * (1 + of_boxes))
            gap = line.load(lanes).astype(np.float64) - point[column]
            if of_boxes:
                gap = larger(larger(point[column] - (line + lanes).load(lanes).astype(np.float64), gap), 0)
            part.value = formula.add_gap(part.value, gap)
        total.value = larger(part.value, total.value) if formula.p == np.inf else total.value + part.value
    out[0] = total.value
    return (~(total.value > limit)).bits().astype(np.float64)
