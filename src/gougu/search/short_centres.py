"""Each row's nearest centre under Euclidean, where rows are so short that measuring every pair beats any bound."""

import math
from functools import partial

import numpy as np

from gougu.kernels import pool, routines
from gougu.kernels.formulas import LARGEST_SAFE, SMALLEST_SAFE, Formula
from gougu.kernels.intrinsics import call
from gougu.kernels.jit import kernel
from gougu.kernels.podium import podium
from gougu.kernels.rows import OCTET, Array, Ids, working_type
from gougu.search.centres import CentreScan
from gougu.search.scorer import EVERY_ROW, Scorer, paired, run_scoring, scorer_for

_AT_ONCE = 256  # rows, whose columns then stay in the first-level cache
_MOST_VALUES = 400  # in all the centres. With more, bounds save more than they cost
_FEWEST_ROWS = 20_000  # fewer are not worth compiling a second scan for
_CLEAR_LEAD = 1 + 2.0**-40  # no rounding reverses it


@kernel
def _assign(
    routine: int, rows: Array, first_row: int, centres: Array, labels: Ids, lines: Array, scorer: Scorer
) -> None:
    """A row with no clear winner is left to the exact routine."""
    least, second, winners, columns = lines[0], lines[1], lines[2], lines[3:]
    for start in range(0, len(rows), _AT_ONCE):
        own = rows[start : start + _AT_ONCE]
        for column in range(len(columns)):
            for at in range(len(own)):
                columns[column, at] = own[at, column]
        call(routine, (columns, _AT_ONCE, len(columns), centres, len(centres), lines))
        for at in range(len(own)):
            row = first_row + start + at
            if least[at] < LARGEST_SAFE and second[at] > least[at] * _CLEAR_LEAD + SMALLEST_SAFE:
                labels[row] = winners[at]
                continue
            nearest, labels[row] = math.inf, 0
            for centre in range(len(centres)):
                distance = scorer.distance(centre, row, row)
                if distance < nearest:
                    nearest, labels[row] = distance, centre


class ShortCentreScan:
    """As `CentreScan`."""

    def __init__(self, rows: Array, formula: Formula) -> None:
        self._rows, self._formula, self._labels = rows, formula, np.zeros(len(rows), np.int64)

    def assign(self, centres: Array) -> Ids:
        self._centres, rows, scorer = centres, self._rows, scorer_for(centres, self._rows, self._formula)

        def step(start: int, stop: int) -> None:
            own = np.ascontiguousarray(rows[start:stop], working_type(rows)).view()
            own.flags.writeable = False  # so that one compiled form serves mapped rows too
            lines = np.zeros((3 + rows.shape[1], _AT_ONCE))
            run_scoring(partial(_assign, routines.address(podium), own, start, centres, self._labels, lines), scorer)

        pool.run_in_slices(step, len(rows), pool.step_size(len(rows), 3 + 0.2 * centres.size))
        return self._labels

    def reassign(self, centres: Array, drifts: Array) -> Ids:
        return self.assign(centres)

    def distances(self) -> Array:
        return paired(self._centres, self._rows, self._formula, (self._labels, EVERY_ROW))


def centre_scan_for(rows: Array, formula: Formula, centres: int, *, repeated: bool) -> CentreScan | ShortCentreScan:
    count, dims = rows.shape
    if formula.p == 2 and dims <= OCTET and centres * dims <= _MOST_VALUES and count >= _FEWEST_ROWS:
        return ShortCentreScan(rows, formula)
    return CentreScan(rows, formula, centres, repeated=repeated)
