"""How a graph measures: on the coarsest codes that tell near rows apart, or else with the exact routine."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gougu.kernels import codes, isa, pool, routines
from gougu.kernels.codes import LINE, NOISE, REACH, Aim, Codes, Frame
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import as_index, call, run_routine
from gougu.kernels.jit import helper, kernel
from gougu.kernels.memory import aligned
from gougu.kernels.rows import Array, Element, Ids, padded, rows_of
from gougu.kinds.lists import placement_arrays, restore_placement, stored_tile
from gougu.search.bound import Geometry, KeyMap, Placement, place, spread_out
from gougu.search.nearest import nearest
from gougu.search.scorer import Scorer, run_scoring, scorer_for
from gougu.storage.container import Stored, require
from gougu.storage.growing import Growing

EXACT = 0  # in place of a number of bits
_FEWEST_DIMS = {4: 65, 7: 17}  # with fewer, the next finer form takes no more memory
_TRIAL_ROWS, _TRIAL_NEIGHBOURS = 48, 21
# Codes serve if their error is under this share of the gap from a row's tenth neighbour to its twentieth.
_TOLERABLE_NOISE = 0.5


class Gauge(NamedTuple):
    """One thread's."""

    bits: int
    aimer: int
    row_aimer: int
    estimator: int
    frame: Frame
    codes: Codes
    query: Aim
    target: Ids  # what the exact routine is aimed at
    keys: KeyMap
    has_zero: bool  # no key is under that of a copy, as it may be under dot


@helper
def aim(gauge: Gauge, scorer: Scorer, query: int) -> None:
    gauge.target[0] = query
    if gauge.bits != EXACT:
        call(gauge.aimer, (scorer.queries, query, gauge.frame, gauge.query))


@helper
def aim_at_row(gauge: Gauge, slot: int) -> None:
    """For a scorer whose queries are the rows."""
    gauge.target[0] = slot
    if gauge.bits != EXACT:
        call(gauge.row_aimer, (gauge.codes, slot, gauge.query))


@helper
def measure(gauge: Gauge, scorer: Scorer, slots: Array, count: int, keys: Array, upcoming: int = 0) -> None:
    """The `upcoming` slots, which follow the `count`, are only fetched."""
    if gauge.bits != EXACT:
        call(gauge.estimator, (gauge.codes, slots, count, count + upcoming, gauge.query, keys))
        return
    for at in range(count):
        distance = scorer.distance(gauge.target[0], as_index(slots[at]), as_index(slots[min(at + 2, count - 1)]))
        keys[at] = gauge.keys.key_above(distance)


@helper
def noise(gauge: Gauge, slot: int) -> float:
    """The usual error in this row's key."""
    return gauge.codes.terms[slot, NOISE] * gauge.query.terms[REACH] if gauge.bits != EXACT else 0.0


@kernel
def _measure_lines(gauge: Gauge, slots: Array, keys: Array, scorer: Scorer) -> None:
    for query in range(len(slots)):
        aim(gauge, scorer, query)
        measure(gauge, scorer, slots[query], slots.shape[1], keys[query])


class Coded:
    """The codes of all slots."""

    def __init__(self, rows: Array, formula: Formula, placement: Placement, bits: int) -> None:
        self._formula, self._placement, self.bits, self._dims = formula, placement, bits, rows.shape[1]
        self._keys = Geometry(rows, rows, stored_tile(formula), placement).keys
        self._frame = Frame(placement.scale, padded(placement.centre))
        self.width = 0 if bits == EXACT else -(-self._dims // (LINE * (8 // bits))) * LINE
        self._lines, self._terms = Growing.empty(np.uint8, self.width), Growing.empty(np.float32, 3 * (bits != EXACT))

    @staticmethod
    def suited_to(rows: Array, formula: Formula) -> "Coded":
        """With no codes yet."""
        placement, dims = place(rows, stored_tile(formula), rows.dtype), rows.shape[1]
        exact = Coded(rows, formula, placement, EXACT)
        if len(rows) < _TRIAL_NEIGHBOURS or dims < min(_FEWEST_DIMS.values()):
            return exact
        queries = rows[spread_out(_TRIAL_ROWS, len(rows))]
        near = rows[nearest(rows, queries, _TRIAL_NEIGHBOURS, formula, None)[0].ravel()]
        truth = exact._measure_lines(queries, near)
        for bits in (bits for bits, fewest in _FEWEST_DIMS.items() if dims >= fewest):
            with np.errstate(all="ignore"):
                errors = (Coded(rows, formula, placement, bits)._measure_lines(queries, near) - truth).std(axis=1)
                if (
                    np.mean(errors <= _TOLERABLE_NOISE * (truth[:, 20] - truth[:, 10]) + 1e-6 * np.abs(truth[:, 20]))
                    >= 0.75
                ):
                    return Coded(rows, formula, placement, bits)
        return exact

    def _measure_lines(self, queries: Array, near: Array) -> Array:
        """The keys from each query to its own line of `near`."""
        coded = Coded(near, self._formula, self._placement, self.bits)
        coded.extend(near, 0)
        slots = np.arange(len(near), dtype=np.uint32).reshape(len(queries), -1)
        keys = np.empty(slots.shape, np.float32)
        run_scoring(
            partial(_measure_lines, coded.gauge(queries), slots, keys), scorer_for(queries, near, self._formula)
        )
        return keys.astype(np.float64)

    @staticmethod
    def restore(rows: Array, formula: Formula, stored: Stored) -> "Coded":
        bits = int(stored.array("bits", np.int64, 1)[0])
        require(bits in (EXACT, *_FEWEST_DIMS), "its codes are of no known width")
        coded = Coded(rows, formula, restore_placement(stored, rows.shape[1]), bits)
        coded._lines = Growing(stored.array("codes", np.uint8, len(rows), coded.width))
        coded._terms = Growing(stored.array("terms", np.float32, len(rows), coded._terms.array.shape[1]))
        return coded

    def arrays(self) -> dict[str, Array]:
        own = {"bits": np.array([self.bits]), "codes": self._lines.array, "terms": self._terms.array}
        return placement_arrays(self._placement) | own

    def _codes(self) -> Codes:
        return Codes(self._lines.array, self._terms.array, self.width, self._dims)

    def extend(self, rows: Array, first: int) -> None:
        count = len(rows) - first
        self._lines.grow(count)
        self._terms.grow(count)
        if self.bits == EXACT:
            return
        routine = routines.address(codes.encode, element=Element.of(rows), family=self._formula.family, bits=self.bits)
        data, target = rows_of(rows), self._codes()

        def encode(start: int, stop: int) -> None:
            scratch = np.zeros(2 * self.width, np.float32)
            run_routine(routine, (data, first + start, first + stop, self._frame, target, scratch))

        pool.run_in_slices(encode, count, pool.step_size(count, 3.0 * self._dims))

    def compact(self, kept: Ids) -> None:
        self._lines, self._terms = self._lines.kept(kept), self._terms.kept(kept)

    def gauge(self, queries: Array) -> Gauge:
        """It holds until the codes change."""
        addresses, chosen = (0, 0, 0), isa.in_use()
        if self.bits != EXACT:
            for_codes = partial(routines.address, hides=chosen.hides, bits=self.bits, isa=chosen)
            aimer = routines.address(codes.aim, element=Element.of(queries), family=self._formula.family)
            addresses = aimer, for_codes(codes.aim_at_row), for_codes(codes.estimate)
        columns = 2 * self.width + LINE  # a line to spare keeps threads apart
        query = Aim(aligned(columns), np.zeros(16, np.float32), np.zeros(columns, np.float32))
        query.codes[:] = 0
        return Gauge(
            self.bits,
            *addresses,
            self._frame,
            self._codes(),
            query,
            np.zeros(8, np.int64),
            self._keys,
            self._formula.family != "dot",
        )
