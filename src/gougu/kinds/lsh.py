"""`lsh`: random projections. Effort is how many buckets a query probes in each table.

A row's *sketch* is one cache line: the signs of 448 projections, its norm and its offset. Runs of those signs are
its buckets in the tables. A query probes its own buckets, and then those that differ in its least certain signs.
The rows that it finds are ranked by the angle that their sketches suggest, and the best are scored exactly.
"""

import heapq
import math
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np

from gougu.kernels import codes, pool, routines
from gougu.kernels.codes import Frame
from gougu.kernels.formulas import Formula
from gougu.kernels.intrinsics import as_index, count_bits, lowest_bit, prefetch, run_routine
from gougu.kernels.jit import helper, kernel
from gougu.kernels.rows import OCTET, Array, Element, Ids, padded, rows_of
from gougu.kinds.kind import Found, Kind, Request
from gougu.kinds.lists import placement_arrays, restore_placement, stored_tile
from gougu.kinds.shortlist import Picker, pick_least, score_shortlist
from gougu.search.bound import Placement, place
from gougu.search.matrix import matrix
from gougu.search.scorer import Scorer, run_scoring, scorer_for, scoring_cost
from gougu.search.tasks import round_up
from gougu.storage.container import Stored, require
from gougu.storage.growing import Growing

_WORDS = 7
_SIGNS = 64 * _WORDS
_TABLES, _STRIDE = 21, 21  # each table has its own signs, three tables to a word
_ROWS_PER_BUCKET = 6
_UNFILED_SHARE = 0.05  # the newest rows are in no table, and every query looks at their sketches
_MOST_PROBES = 1 << 12
_ROWS_AT_ONCE = 4096
_COSINES = np.cos(np.pi * np.arange(_SIGNS + 1) / _SIGNS).astype(np.float32)


class Tables(NamedTuple):
    starts: Array  # [table][bucket]
    slots: Array  # [table][place], by bucket
    bits: int
    sketches: Ids  # [slot][word]
    terms: Array  # the same memory as float32, in which the last two are the norm and the offset


class Prober(NamedTuple):
    """One thread's."""

    flips: Ids  # each probe, as a set of a table's signs, counted from the least certain
    ranked: Ids
    doubts: Array
    buckets: Ids
    met: Ids  # a bit for each slot
    slots: Array
    keys: Array
    picker: Picker

    @staticmethod
    def new(flips: Ids, slots: int) -> "Prober":
        ranked, doubts = np.empty(64, np.int64), np.empty(64, np.float32)
        met = np.zeros(slots // 64 + 1, np.int64)
        listed, keys = np.empty(slots + 1, np.uint32), np.empty(slots + 80, np.float32)
        return Prober(flips, ranked, doubts, np.empty_like(flips), met, listed, keys, Picker.among(slots))


@cache
def _flips(bits: int, count: int) -> Ids:
    """The likeliest sets of signs to be wrong. The i-th least certain projection is about i + 1 times the least."""
    waiting = [(0, 0, 0)]
    found: list[int] = []
    while waiting and len(found) < count:
        unlikeliness, flips, unused = heapq.heappop(waiting)
        found.append(flips)
        for sign in range(unused, bits):
            heapq.heappush(waiting, (unlikeliness + sign + 1, flips | 1 << sign, sign + 1))
    return np.array(found)


@helper
def _bucket(sketch: Ids, table: int, bits: int) -> int:
    return sketch[table // 3] >> table % 3 * _STRIDE & (1 << bits) - 1


@kernel
def _file(tables: Tables, table: int) -> None:
    starts, slots = tables.starts[table], tables.slots[table]
    for slot in range(len(slots)):
        starts[_bucket(tables.sketches[slot], table, tables.bits)] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for slot in range(len(slots) - 1, -1, -1):
        bucket = _bucket(tables.sketches[slot], table, tables.bits)
        starts[bucket] -= 1
        slots[starts[bucket]] = slot


@helper
def _probe(tables: Tables, prober: Prober, table: int, sketch: Ids, projections: Array) -> None:
    """Mark the rows in one table's likeliest buckets."""
    first, starts, slots = table // 3 * 64 + table % 3 * _STRIDE, tables.starts[table], tables.slots[table]
    for sign in range(tables.bits):
        at, doubt = sign, abs(projections[first + sign])
        while at and prober.doubts[at - 1] > doubt:
            prober.doubts[at], prober.ranked[at], at = prober.doubts[at - 1], prober.ranked[at - 1], at - 1
        prober.doubts[at], prober.ranked[at] = doubt, sign
    for at, flips in enumerate(prober.flips):
        bucket = _bucket(sketch, table, tables.bits)
        while flips:
            bucket, flips = bucket ^ 1 << prober.ranked[lowest_bit(flips)], flips & (flips - 1)
        prober.buckets[at] = bucket
        prefetch(slots, as_index(starts[bucket]))
    for bucket in prober.buckets:
        for slot in slots[starts[bucket] : starts[bucket + 1]]:
            prober.met[slot >> 6] |= 1 << as_index(slot & 63)


@kernel
def _search(
    tables: Tables,
    prober: Prober,
    asked: Tables,
    projections: Array,
    cosines: Array,
    eligible: Array,
    hidden: Ids,
    width: int,
    found: Found,
    start: int,
    stop: int,
    scorer: Scorer,
) -> None:
    slots = prober.slots
    for query in range(start, stop):
        sketch, norm = asked.sketches[query], asked.terms[query, -2]
        for table in range(_TABLES):
            _probe(tables, prober, table, sketch, projections[query])
        for slot in range(tables.slots.shape[1], len(tables.sketches)):
            prober.met[slot >> 6] |= 1 << (slot & 63)
        for at in range(hidden.shape[1]):
            if hidden[query, at] >= 0:
                prober.met[hidden[query, at] >> 6] &= ~(1 << (hidden[query, at] & 63))
        met = count = 0
        for word in range(len(prober.met)):
            marks, prober.met[word] = prober.met[word], 0
            while marks:
                slot, marks = 64 * word + lowest_bit(marks), marks & (marks - 1)
                slots[count], met, count = slot, met + 1, count + eligible[slot]
        for at in range(count):
            prefetch(tables.sketches, as_index(slots[min(at + 24, count - 1)]) * (_WORDS + 1))
            slot, differing = slots[at], 0
            for word in range(_WORDS):
                differing += count_bits(tables.sketches[slot, word] ^ sketch[word])
            along = norm * tables.terms[slot, 2 * _WORDS] * cosines[np.uint32(differing)]
            prober.keys[at] = tables.terms[slot, 2 * _WORDS + 1] - along
        shortlist, found.shares[query] = prober.picker.places[: min(width, count)], count / max(met, 1)
        pick_least(prober.keys, count, len(shortlist), min(2 * found.slots.shape[1], len(shortlist)), prober.picker)
        for at in range(len(shortlist)):
            shortlist[at] = slots[shortlist[at]]
        score_shortlist(query, shortlist, len(shortlist), found.slots[query], found.distances[query], scorer)


def _width(k: int, effort: float) -> int:
    """Of the shortlist."""
    return math.ceil(k + 10 * math.sqrt(k * effort))


class Lsh(Kind):
    name = "lsh"

    def __init__(self, formula: Formula, placement: Placement, directions: Array, sketches: Array) -> None:
        self._formula, self._placement, self._directions = formula, placement, directions
        self._sketches = Growing(sketches)
        self._starts, self._slots = np.zeros((_TABLES, 2), np.uint32), np.empty((_TABLES, 0), np.uint32)

    @classmethod
    def build(cls, rows: Array, formula: Formula, random: np.random.Generator) -> Self:
        dims = rows.shape[1]
        # Directions at right angles repeat each other less than independent ones do.
        frames = [np.linalg.qr(random.standard_normal((dims, min(dims, _SIGNS))))[0].T for _ in range(0, _SIGNS, dims)]
        directions = np.ascontiguousarray(np.concatenate(frames)[:_SIGNS], np.float32)
        lsh = cls(
            formula, place(rows, stored_tile(formula), rows.dtype), directions, np.empty((0, _WORDS + 1), np.int64)
        )
        lsh.extend(rows, 0, random)
        return lsh

    @classmethod
    def restore(cls, rows: Array, formula: Formula, stored: Stored) -> Self:
        directions = stored.array("directions", np.float32, _SIGNS, rows.shape[1])
        sketches = stored.array("sketches", np.int64, len(rows), _WORDS + 1)
        lsh = cls(formula, restore_placement(stored, rows.shape[1]), directions, sketches)
        lsh._slots = stored.array("slots", np.uint32, _TABLES, None, within=range(len(rows)))
        lsh._starts = stored.array("starts", np.uint32, _TABLES, None, within=range(lsh._slots.shape[1] + 1))
        buckets = lsh._starts.shape[1] - 1
        require(
            0 < buckets <= 1 << _STRIDE and buckets.bit_count() == 1 and np.isfinite(directions).all(),
            "its tables are broken",
        )
        return lsh

    def arrays(self) -> dict[str, Array]:
        own = {
            "directions": self._directions,
            "sketches": self._sketches.array,
            "starts": self._starts,
            "slots": self._slots,
        }
        return placement_arrays(self._placement) | own

    def _tables(self, sketches: Array) -> Tables:
        return Tables(
            self._starts, self._slots, (self._starts.shape[1] - 1).bit_length() - 1, sketches, sketches.view(np.float32)
        )

    def _sketch(self, rows: Array, sketches: Array) -> Array:
        """Write the sketches, and return the projections."""
        routine = routines.address(codes.move_rows, element=Element.of(rows), family=self._formula.family)
        frame = Frame(self._placement.scale, padded(self._placement.centre))
        moved = np.empty((len(rows), round_up(rows.shape[1], OCTET)), np.float32)
        terms = np.empty((len(rows), 2), np.float32)
        run_routine(routine, (rows_of(rows), len(rows), frame, moved, terms))
        projections = matrix(
            moved[:, : rows.shape[1]], self._directions, Formula("dot"), "similarities", np.dtype(np.float32)
        )
        assert projections is not None
        sketches[:, :_WORDS] = np.packbits(projections > 0, axis=1, bitorder="little").view(np.int64)
        sketches[:, _WORDS:] = terms.view(np.int64)
        return projections

    def extend(self, rows: Array, first: int, random: np.random.Generator) -> None:
        sketches = self._sketches.grow(len(rows) - first)
        for start in range(0, len(sketches), _ROWS_AT_ONCE):
            self._sketch(rows[first + start :][:_ROWS_AT_ONCE], sketches[start : start + _ROWS_AT_ONCE])
        if len(rows) - self._slots.shape[1] > _UNFILED_SHARE * len(rows):
            self._file_all()

    def _file_all(self) -> None:
        count = len(self._sketches)
        bits = min(int(max(count / _ROWS_PER_BUCKET, 1)).bit_length() - 1, _STRIDE)
        self._starts, self._slots = np.zeros((_TABLES, 2**bits + 1), np.uint32), np.empty((_TABLES, count), np.uint32)
        pool.run(partial(_file, self._tables(self._sketches.array)), range(_TABLES))

    def compact(self, rows: Array, kept: Ids, old_rows: Array) -> None:
        self._sketches = self._sketches.kept(kept)
        self._file_all()

    def _search_batch(self, rows: Array, request: Request, found: Found) -> None:
        queries, k, effort, eligible, hidden = request
        tables, asked = self._tables(self._sketches.array), self._tables(np.empty((len(queries), _WORDS + 1), np.int64))
        projections, scorer = self._sketch(queries, asked.sketches), scorer_for(queries, rows, self._formula)
        flips = _flips(tables.bits, _MOST_PROBES)[: math.ceil(effort)]

        def step(start: int, stop: int) -> None:
            prober = Prober.new(flips, len(rows))
            run_scoring(
                partial(
                    _search,
                    tables,
                    prober,
                    asked,
                    projections,
                    _COSINES,
                    eligible,
                    hidden,
                    _width(k, effort),
                    found,
                    start,
                    stop,
                ),
                scorer,
            )

        pool.run_in_slices(
            step,
            len(queries),
            pool.step_size(len(queries), self.cost(rows, len(queries), k, min(effort, _MOST_PROBES))),
        )

    def search(self, rows: Array, request: Request) -> Found:
        found = Found.blank(len(request.queries), request.k)
        for start in range(0, len(request.queries), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            own = request._replace(queries=request.queries[part], hidden=request.hidden[part])
            self._search_batch(rows, own, Found(*(each[part] for each in found)))
        return found

    def cost(self, rows: Array, queries: int, k: int, effort: float) -> float:
        if effort > _MOST_PROBES:
            return math.inf
        met = min(effort * _TABLES * 2 * _ROWS_PER_BUCKET, len(rows))
        return (
            10 * _SIGNS + 10 * met + min(_width(k, effort), len(rows)) * 2 * scoring_cost(self._formula, rows.shape[1])
        )
