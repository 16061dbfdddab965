"""Each sparse row's nearest centre. Centres are long and few, so a row adds up its products with all of them."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gougu.kernels import pool, routines
from gougu.kernels.formulas import LARGEST_SAFE, SMALLEST_SAFE, Formula
from gougu.kernels.intrinsics import as_index, call, prefetch
from gougu.kernels.jit import helper, kernel
from gougu.kernels.memory import aligned
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import LINE_VALUES, Sparse, SparseRows, subtract_lines
from gougu.search.scorer import SCORED, Scorer, run_scoring, scorer_for
from gougu.search.tasks import round_up

_FULL_SHARE = 6  # a column that one centre in so many holds is listed for all, and added in vectors
_ALLOWANCE = 1 << 10
# A distance is taken from the expansion if it keeps this share of the squares, and so all but two of its digits.
_TRUSTED_SHARE = 0.01


class Table(NamedTuple):
    """The centres by column. A pair's key is the centre's offset less their product, times the row's scale."""

    postings: SparseRows  # with no starts, if every column is listed for all centres
    subtract_lines: int  # the routine for that case
    centres: int
    offsets: Array  # padded with infinity to whole vectors
    rounding: float
    largest_square: float  # NaN if some centre is too large or too small for its products to be trusted
    is_cosine: bool
    never_negative: bool


@kernel
def _sum_squares(data: SparseRows, out: Array) -> None:
    for row in range(len(out)):
        total = 0.0
        for value in data.values[data.starts[row] : data.starts[row + 1]]:
            total += np.float64(value) * value + (value != 0) * 2.0**-1000
        out[row] = total


@np.errstate(over="ignore")
def _squares(data: Sparse) -> Array:
    """Zero for zero rows alone, and NaN for those out of the safe range."""
    squares = np.empty(len(data))
    _sum_squares(data.rows, squares)
    return np.where((squares == 0) | ((squares > SMALLEST_SAFE) & (squares < LARGEST_SAFE)), squares, np.nan)


@kernel
def _file_by_column(centres: SparseRows, scales: Array, width: int, filled: Ids, postings: SparseRows) -> None:
    for centre in range(len(scales)):
        for entry in range(centres.starts[centre], centres.starts[centre + 1]):
            column = as_index(centres.columns[entry])
            start = postings.starts[column]
            at = start + (centre if postings.starts[column + 1] - start == width else filled[column])
            postings.columns[at], postings.values[at] = centre, centres.values[entry] * scales[centre]
            filled[column] += 1


@kernel
def _write_lines(centres: SparseRows, scales: Array, lines: Array) -> None:
    for centre in range(len(scales)):
        for entry in range(centres.starts[centre], centres.starts[centre + 1]):
            lines[centres.columns[entry], centre] = centres.values[entry] * scales[centre]


@helper
def _write_keys(data: SparseRows, row: int, scale: float, table: Table, keys: Array) -> None:
    starts, centres, values = table.postings
    if not len(starts):
        call(table.subtract_lines, (data, row, len(data.columns), scale, values, len(keys), table.offsets, keys))
        return
    for centre in range(len(keys)):
        keys[centre] = table.offsets[centre]
    for entry in range(data.starts[row], data.starts[row + 1]):
        # Columns are met at random, so those of later rows are fetched in two stages.
        prefetch(starts, as_index(data.columns[min(entry + 32, len(data.columns) - 1)]))
        upcoming = starts[data.columns[min(entry + 16, len(data.columns) - 1)]]
        prefetch(centres, upcoming)
        prefetch(values, upcoming)
        column, own = as_index(data.columns[entry]), data.values[entry] * scale
        line, holders = values[starts[column] : starts[column + 1]], centres[starts[column] :]
        if len(line) == len(keys):
            for centre in range(len(line)):
                keys[centre] -= own * line[centre]
        else:
            for at in range(len(line)):
                keys[holders[at]] -= own * line[at]


@helper
def _least(keys: Array) -> float:
    """In four chains, which the CPU works on at once."""
    a = b = c = d = math.inf
    for at in range(len(keys) // 4):
        a, b, c, d = min(a, keys[4 * at]), min(b, keys[4 * at + 1]), min(c, keys[4 * at + 2]), min(d, keys[4 * at + 3])
    return min(min(a, b), min(c, d))


@kernel
def _assign(
    data: SparseRows,
    squares: Array,
    table: Table,
    keys: Array,
    labels: Ids,
    distances: Array,
    start: int,
    stop: int,
    scorer: Scorer,
) -> int:
    """Returns the row to go on from."""
    for row in range(start, stop):
        if scorer.tally[SCORED] >= _ALLOWANCE:
            return row
        own = squares[row]
        _write_keys(data, row, 1 / math.sqrt(own) if table.is_cosine and own != 0 else 1.0, table, keys)
        least, size = _least(keys), own + table.largest_square
        if table.is_cosine and (own == 0 or (least == 0 and table.never_negative and size > 0)):
            labels[row], distances[row] = 0, 1  # it shares no column with any centre
            continue
        cutoff = least + table.rounding * (1 + 0 * size if table.is_cosine else size)
        contenders = places = 0
        for centre in range(table.centres):
            contenders += not keys[centre] > cutoff
            places += 0 if keys[centre] > cutoff else centre
        if contenders == 1:
            loss = 1 + least if table.is_cosine else own + 2 * least
            if loss > _TRUSTED_SHARE * (1 if table.is_cosine else own + 2 * table.offsets[places]) + 0 * size:
                labels[row], distances[row] = places, min(loss, 2) if table.is_cosine else math.sqrt(loss)
                continue
        labels[row] = -1
        for centre in range(table.centres):
            if not keys[centre] > cutoff:
                distance = scorer.distance(centre, row, row)
                if labels[row] < 0 or distance < distances[row]:
                    labels[row], distances[row] = centre, distance
    return stop


def _by_column(centres: Sparse, scales: Array, width: int) -> SparseRows:
    if centres.size * _FULL_SHARE > width * centres.dims:
        values = aligned(8 * width * centres.dims).view(np.float64)
        values[:] = 0
        _write_lines(centres.rows, scales, values.reshape(-1, width))
        return SparseRows(np.empty(0, np.int64), np.empty(0, np.uint32), values)
    lengths = np.bincount(centres.rows.columns, minlength=centres.dims)
    starts = np.append(0, np.cumsum(np.where(lengths * _FULL_SHARE > width, width, lengths)))
    postings = SparseRows(starts, np.empty(starts[-1], np.uint32), np.zeros(starts[-1]))
    _file_by_column(centres.rows, scales, width, np.zeros_like(lengths), postings)
    return postings


class SparseCentreScan:
    def __init__(self, rows: Sparse, formula: Formula) -> None:
        self._rows, self._formula, self._squares = rows, formula, _squares(rows)
        self._longest = int(np.diff(rows.rows.starts).max())
        self._never_negative = not (rows.rows.values < 0).any()

    @np.errstate(all="ignore")
    def _table(self, centres: Sparse) -> Table:
        count, squares, is_cosine = len(centres), _squares(centres), self._formula.family == "cosine"
        width = round_up(count, LINE_VALUES)
        scales = np.where(squares > 0, 1 / np.sqrt(squares), 1) if is_cosine else np.ones(count)
        postings, routine = _by_column(centres, scales, width), routines.address(subtract_lines, dtype=self._rows.dtype)
        offsets = np.append(np.zeros(count) if is_cosine else squares / 2, np.full(width - count, math.inf))
        rounding = (self._longest + int(np.diff(centres.rows.starts).max()) + 16) * 2.0**-50
        never_negative = self._never_negative and not (centres.rows.values < 0).any()
        return Table(postings, routine, count, offsets, rounding, float(squares.max()), is_cosine, never_negative)

    def assign(self, centres: Sparse) -> tuple[Ids, Array]:
        """Labels, which are the exact routine's, and distances, which are within 1e-12 of its."""
        table, scorer, count = self._table(centres), scorer_for(centres, self._rows, self._formula), len(self._rows)
        labels, distances = np.empty(count, np.int64), np.empty(count)

        def step(part: range) -> list[range]:
            keys = np.empty(len(table.offsets) + 2 * LINE_VALUES)[LINE_VALUES:-LINE_VALUES]  # on cache lines of its own
            loop = partial(
                _assign, self._rows.rows, self._squares, table, keys, labels, distances, part.start, part.stop
            )
            stop, _ = run_scoring(loop, scorer)
            return [range(stop, part.stop)] if stop < part.stop else []

        length = pool.step_size(count, (2 + self._rows.size / count) * (10 + len(centres) / 5))
        pool.run(step, (range(start, min(start + length, count)) for start in range(0, count, length)))
        return labels, distances
