"""The tile for a handful of queries, where packing would take longer than the search.

It reads float32 rows where they lie, as fast as memory can bring them. Its frames neither scale nor centre.
"""

import numpy as np

from gougu.kernels.group import Group
from gougu.kernels.layout import OFFSET, Packed, Tile
from gougu.kernels.routines import Int
from gougu.kernels.rows import OCTET, Element, Reader
from gougu.kernels.tiles import Source, Strip
from gougu.kernels.vector import Pointer, Value, constant, loop, smaller

_SUMS = 3  # for each row, in one pass


def _query_reader(queries: Packed, query: Value) -> Reader:
    start: Pointer = queries.panels.cast(np.float32) + query * queries.layout.words
    return lambda octet: (start + octet.first).load(OCTET)


def sweep(
    source: Source,
    block: Packed,
    rows: Int,
    queries: Packed,
    first: Int,
    stop: Int,
    strip: Strip,
    *,
    tile: Tile,
    element: Element,
) -> None:
    """As `tiles.sweep`, for a block that holds only its ids."""

    def readers(start: Value, count: int) -> list[Reader]:
        return [_query_reader(queries, smaller(start + at, stop - 1)) for at in range(count)]

    def record(start: Value, products: list[Value]) -> None:
        for at, product in enumerate(products):
            query = smaller(start + at, stop - 1)
            query_offset = queries.terms.cast(np.float32)[OFFSET * queries.capacity + query]
            strip.record(block, query - first, row, offsets + query_offset - product * factors)

    # The first pass waits for memory. Later ones find the rows in the cache, and fetch the next.
    for row in loop(0, rows, OCTET):
        group = Group(source.rows, element, block, row, rows, OCTET)
        squares, *products = group.products([None, *readers(first, _SUMS - 1)])
        factors, trusted = constant(1.0, np.float32, OCTET), constant(True, np.bool_, OCTET)
        if tile.formula.family == "cosine":
            squares, (factors, _, trusted) = factors, group.unit_factors(squares)
        half_squares = squares * (0 if tile.formula.family == "dot" else 0.5)
        offsets = group.store_offset(source.frame, half_squares, squares, 0, trusted)
        record(first, products)
        for start in loop(first + _SUMS - 1, stop, _SUMS):
            record(start, group.products(readers(start, _SUMS), fetching=True))
