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
    for row in loop(0, rows, OCTET):
        group = Group(source.rows, element, block, row, rows, OCTET)
        # The registers hold the sums for two queries and the squares. Later pairs find the rows in the cache.
        for pair in loop(first, stop, 2):
            both = pair, smaller(pair + 1, stop - 1)
            squares, *products = group.products([_query_reader(queries, query) for query in both])
            factors, trusted = constant(1.0, np.float32, OCTET), constant(True, np.bool_, OCTET)
            if tile.formula.family == "cosine":
                squares, (factors, _, trusted) = factors, group.unit_factors(squares)
            half_squares = squares * (0 if tile.formula.family == "dot" else 0.5)
            offsets = group.store_offset(source.frame, half_squares, squares, 0, trusted)
            for query, product in zip(both, products, strict=True):
                query_offset = queries.terms.cast(np.float32)[OFFSET * queries.capacity + query]
                strip.record(block, query - first, row, offsets + query_offset - product * factors)
