"""Rows in order of their estimated keys, which the exact routine then scores.

An entry is one integer, which sorts as its key does: the key's bits, then the slot, then a spare bit.
"""

from typing import NamedTuple

import numpy as np

from gougu.kernels import routines, sieve
from gougu.kernels.intrinsics import as_index, bits_within, call, lowest_bit
from gougu.kernels.jit import helper, with_methods
from gougu.kernels.rows import Array, Ids
from gougu.search import heap
from gougu.search.lines import NOBODY
from gougu.search.scorer import Scorer

MOST_SLOTS = 2**31 - 1
BLANK = 0x7F800000 << 32 | 0xFFFFFFFF  # an infinite key, and no slot


@helper
def entry_for(key: np.float32, slot: int) -> int:
    bits = as_index(np.float32(key).view(np.int32))
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | slot << 1


@helper
def slot_of(entry: int) -> int:
    return entry >> 1 & 0x7FFFFFFF


@helper
def key_of(entry: int) -> np.float32:
    bits = entry >> 32
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@helper
def insert(entries: Ids, at: int, entry: int) -> int:
    """Overwrite position `at`, and move the entry forward to its place, which is returned."""
    while at and entries[at - 1] > entry:
        entries[at], at = entries[at - 1], at - 1
    entries[at] = entry
    return at


@helper
def score_shortlist(query: int, shortlist: Array, count: int, slots: Ids, distances: Array, scorer: Scorer) -> None:
    """Write the query's line of results, from the first `count` rows. Any after those are fetched for later."""
    for at in range(len(slots)):
        slots[at], distances[at] = NOBODY, np.inf
    for at in range(count):
        slot, place = as_index(shortlist[at]), min(at, len(slots) - 1)
        distance = scorer.distance(query, slot, as_index(shortlist[min(at + 2, len(shortlist) - 1)]))
        if heap.is_after(distances[place], slots[place], distance, slot):
            # The list is nearly in order already.
            while place and heap.is_after(distances[place - 1], slots[place - 1], distance, slot):
                slots[place], distances[place], place = slots[place - 1], distances[place - 1], place - 1
            slots[place], distances[place] = slot, distance


class Picker(NamedTuple):
    """One thread's."""

    write_minima: int
    minima: Array
    places: Ids

    @staticmethod
    def among(most: int) -> "Picker":
        return Picker(routines.address(sieve.write_minima), np.empty(most, np.float32), np.empty(most, np.int64))


@helper
def pick_least(keys: Array, count: int, wanted: int, leading: int, picker: Picker) -> None:
    """List the places of the least keys, with the `leading` least first. `keys` has a vector to spare.

    Few more than w keys are under the w-th least of the minima of twice w groups.
    """
    groups, bar, listed = (2 * wanted // sieve.LANES + 1) * sieve.LANES, np.float32(np.inf), 0
    if 2 * groups < count:
        call(picker.write_minima, (keys, count, picker.minima, groups))
        heap.select(picker.minima, None, groups, wanted)
        bar = picker.minima[wanted - 1]
    for first in range(0, count, 64):
        marks = bits_within(keys, None, bar, first)
        while marks and first + lowest_bit(marks) < count:
            place, marks = first + lowest_bit(marks), marks & (marks - 1)
            picker.places[listed], listed = entry_for(keys[place], place), listed + 1
    heap.select(picker.places, None, listed, wanted)
    heap.select(picker.places, None, wanted, leading)
    for at in range(wanted):
        picker.places[at] = slot_of(picker.places[at])


@with_methods
class Shortlists(NamedTuple):
    """A collector for one thread. A row that is offered twice is listed once."""

    entries: Ids  # [query][place]
    cutoffs: Array

    def offer(self, scorer: Scorer, query: int, row: int, low: np.float32, high: np.float32) -> None:
        entries, entry = self.entries[query], entry_for(low if low == low else np.float32(-np.inf), row)
        is_listed = False
        for place in range(len(entries)):
            is_listed |= entries[place] == entry
        entry = BLANK if is_listed else entry
        for place in range(len(entries)):  # it sinks to its place with no branch to mispredict
            entries[place], entry = min(entries[place], entry), max(entries[place], entry)
        self.cutoffs[query] = key_of(entries[len(entries) - 1])
