"""The one tile generator: a panel of queries against a block of rows, with every sum held in a register.

For each pair a tile writes a value and a bit. In a search the value is a lower bound on the pair's key, and the
bit says that the pair survives its cut-off. In a matrix the value is the entry, and the bit says that rounding
may have spoilt it. Either way, only pairs with a bit go on to the exact routine.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gougu.kernels.formulas import clip_cosine_distance
from gougu.kernels.layout import ERROR, FLOAT_RUN, OFFSET, REACH, SCALE, SLACK, Frame, Packed, Tile
from gougu.kernels.routines import Bytes, Float32s, Int, Real
from gougu.kernels.rows import OCTET, Rows
from gougu.kernels.vector import (
    Index,
    Pointer,
    Value,
    Variable,
    larger,
    loop,
    multiply_add,
    smaller,
    sqrt,
    when,
    zeros,
)

_LINE_WORDS = 16  # in a cache line


class Source(NamedTuple):
    """Where a block's rows come from."""

    rows: Rows
    frame: Frame


class Entries(NamedTuple):
    """The matrix that a tile writes to, if it writes no bounds."""

    matrix: Rows
    query_unit: Real  # undoes the side's scale
    row_unit: Real


class Strip(NamedTuple):
    """A tile's output for one panel of queries, and what it needs to set the bits."""

    bounds: Float32s  # [query][row]
    marks: Bytes  # [query][row], a bit each
    query_cutoffs: Float32s
    row_cutoffs: Float32s  # for a set searched against itself, where each row is a query too
    entries: Entries

    def mark_unless(self, block: Packed, query: Index, row: Value, settled: Value) -> None:
        self.marks[(query * block.capacity + row) // 8] = (~settled).bits()

    def record(self, block: Packed, query: Index, row: Value, bounds: Value) -> None:
        self.bounds[query * block.capacity + row] = bounds
        cutoffs = larger((self.row_cutoffs + row).load(bounds.lanes), self.query_cutoffs[query])
        self.mark_unless(block, query, row, bounds > cutoffs)


class Operands:
    """One panel of rows, and a tile's worth of queries. A row's word or term is a vector; a query's is a number."""

    def __init__(
        self,
        tile: Tile,
        block: Packed,
        row: Value,
        queries: Packed,
        positions: list[Value],
        upcoming: Sequence[Pointer] = (),
    ) -> None:
        self.layout, self._tile = queries.layout, tile
        self._block, self._row, self._queries, self._positions = block, row, queries, positions
        self._row_words: Pointer = block.panels.cast(tile.word) + row * block.layout.words
        panels = [queries.panels.cast(tile.word) + position * self.layout.words for position in positions]
        self._query_words: list[Pointer] = panels if tile.gathered else [panels[0] + at for at in range(len(panels))]
        self._upcoming = upcoming  # each is a row's worth of words

    def words(self, start: Value, stop: Value, most: int) -> Iterator[Value]:
        """Emit a loop over `most` words or fewer. It fetches the same words of what is upcoming."""
        if not self._upcoming:
            yield from loop(start, stop)
            return
        for line in loop(start, stop, _LINE_WORDS) if most > _LINE_WORDS else [start]:
            yield from loop(line, smaller(line + _LINE_WORDS, stop) if most > _LINE_WORDS else stop)
            for words in self._upcoming:
                (words + line).prefetch()

    def row_word(self, word: Index) -> Value:
        return (self._row_words + word * self._tile.rows).load(self._tile.rows)

    def query_word(self, word: Index, query: int) -> Value:
        return self._query_words[query][word * self._tile.query_width].splat(self._tile.rows)

    def row_term(self, term: int) -> Value:
        terms: Pointer = self._block.terms.cast(self._tile.word)
        return (terms + (term * self._block.capacity + self._row)).load(self._tile.rows)

    def query_term(self, term: int, query: int) -> Value:
        terms: Pointer = self._queries.terms.cast(self._tile.word)
        return terms[term * self._queries.capacity + self._positions[query]]


def _zeros(tile: Tile, dtype: type | np.dtype[np.floating]) -> list[Variable]:
    return [zeros(dtype, tile.rows) for _ in range(tile.queries)]


def _accumulate(
    operands: Operands, sums: list[Variable], word: Value, add: Callable[[Value, Value, Value], Value]
) -> None:
    rows = operands.row_word(word)
    for query, total in enumerate(sums):
        total.value = add(total.value, rows, operands.query_word(word, query))


def _code_products(tile: Tile, operands: Operands) -> list[Value]:
    """The dot products of the codes, scaled back."""
    layout, isa = operands.layout, tile.isa

    def step(total: Value, rows: Value, query: Value) -> Value:
        codes = (rows.view(np.uint8) ^ 128 if isa.is_signed else rows).view(np.int32)
        return isa.step(total, codes, query.view(np.int32))

    totals = _zeros(tile, np.int32)
    for first in loop(0, layout.octets, tile.code_run):
        start = layout.floats + 2 * layout.octets + first // tile.code_run
        sums = [Variable(operands.query_word(start, query).view(np.int32)) for query in range(tile.queries)]
        last = smaller(first + tile.code_run, layout.octets)
        for word in operands.words(layout.floats + 2 * first, layout.floats + 2 * last, 2 * tile.code_run):
            _accumulate(operands, sums, word, step)
        for total, part in zip(totals, sums, strict=True):
            total.value += isa.add_halves(part.value) if isa.add_halves else part.value
    return [
        total.value.astype(np.float32) * (operands.row_term(SCALE) * operands.query_term(SCALE, query))
        for query, total in enumerate(totals)
    ]


def column_sums(tile: Tile, operands: Operands) -> list[Value]:
    """For each query, the sum over all columns with each row."""
    formula, layout = tile.formula, operands.layout
    add = (lambda total, a, b: multiply_add(a, b, total)) if tile.multiplies else formula.add_column
    coded, wide = tile.precision == "int8", np.dtype(np.float64) if tile.long_rows else tile.word
    totals = [Variable(each) for each in _code_products(tile, operands)] if coded else _zeros(tile, wide)
    # In float64 each run is one of the exact routine's partial sums, so the two agree to the last bit.
    run = layout.words // OCTET if tile.precision == "float64" else FLOAT_RUN
    stop = run * smaller(layout.floats, OCTET) if tile.precision == "float64" else layout.floats
    for first in loop(0, stop, run):
        sums = _zeros(tile, tile.word)
        for word in operands.words(first, smaller(first + run, stop), FLOAT_RUN):
            _accumulate(operands, sums, word, add)
        for total, part in zip(totals, sums, strict=True):
            total.value = formula.merge(total.value, part.value.astype(wide))
    return [total.value.astype(tile.word) for total in totals]


def _key(tile: Tile, operands: Operands, query: int, total: Value) -> Value:
    """The pair's key, less both rows' slack. NaN if it is not to be trusted."""
    offsets = operands.row_term(OFFSET) + operands.query_term(OFFSET, query)
    if tile.multiplies:
        return offsets - total
    nan_if_overflowed = total * 0
    return offsets + tile.formula.root(total) + nan_if_overflowed


def lower_bound(tile: Tile, operands: Operands, query: int, total: Value) -> Value:
    bound = _key(tile, operands, query, total)
    if tile.precision == "int8":
        bound = multiply_add(-operands.query_term(REACH, query), operands.row_term(ERROR), bound)
        bound = multiply_add(-operands.query_term(ERROR, query), operands.row_term(REACH), bound)
    return bound


def upper_bound(operands: Operands, query: int, lower: Value) -> Value:
    margin = operands.row_term(SLACK) + operands.query_term(SLACK, query)
    margin = multiply_add(operands.query_term(REACH, query), operands.row_term(ERROR), margin)
    margin = multiply_add(operands.query_term(ERROR, query), operands.row_term(REACH), margin)
    return lower + (margin + margin)


def _entry(tile: Tile, operands: Operands, query: int, total: Value, entries: Entries) -> tuple[Value, Value]:
    """A matrix's distance, and whether it can be trusted."""
    formula = tile.formula
    offsets = operands.query_term(OFFSET, query).splat(tile.rows), operands.row_term(OFFSET)
    if tile.precision == "float64":
        return formula.distance(total, *offsets), formula.is_safe(total, *offsets)
    key = _key(tile, operands, query, total)
    query_unit, row_unit = entries.query_unit.astype(np.float32), entries.row_unit.astype(np.float32)
    if formula.family == "cosine":  # copies are owed exactly 0
        return clip_cosine_distance(1 + key), key > -0.9999
    if formula.family == "dot":
        distance = key * query_unit * row_unit
        return distance, abs(distance) < math.inf
    if formula.p == 2:  # the expansion cancels for near pairs
        distance, floor = sqrt(key + key) * row_unit, multiply_add(offsets[0] + offsets[1], 0.1, 2.0**-100)
        return distance, (key > floor) & (distance < math.inf)
    distance = key * row_unit
    underflow = 2.0 ** (-100 if formula.p == math.inf else -100 / formula.p)
    return distance, (key > underflow) & (distance < math.inf)


def _store_entries(target: Pointer, values: Value, count: Value) -> None:
    with when(count >= values.lanes):
        target[0] = values
    with when(count < values.lanes, rarely=True):
        for lane in loop(0, count):
            target[lane] = values[lane]


def sweep(
    _: Source, block: Packed, rows: Int, queries: Packed, first: Int, stop: Int, strip: Strip, *, tile: Tile
) -> None:
    """Run the panel of queries `first` to `stop` over the first `rows` rows of the block."""
    matrix = strip.entries.matrix
    for row in loop(0, rows, tile.rows):
        operands = Operands(tile, block, row, queries, [first + query for query in range(tile.queries)])
        for query, total in enumerate(column_sums(tile, operands)):
            if tile.output == "bounds":
                strip.record(block, query, row, lower_bound(tile, operands, query, total))
                continue
            distance, trusted = _entry(tile, operands, query, total, strip.entries)
            entry = tile.formula.similarity(distance) if tile.output == "similarities" else distance
            # A spare lane repeats the last query, and writes that query's entries again.
            line = matrix.address + queries.ids[smaller(first + query, stop - 1)] * matrix.row_stride
            _store_entries(line.cast(tile.word) + (block.ids[0] + row), entry, rows - row)
            strip.mark_unless(block, query, row, trusted)
