"""The compiled walk through a layered graph.

The *pool* is a shortlist of the nearest nodes met so far. An entry's spare bit says that its links have been followed.
The last few nodes that were met are *held* for a step, in which their codes come from memory.
"""

from typing import NamedTuple

import numpy as np

from gougu.kernels.codes import AHEAD
from gougu.kernels.intrinsics import as_index, prefetch
from gougu.kernels.jit import helper, kernel, subroutine, view
from gougu.kernels.rows import Array, Ids
from gougu.kinds.gauge import Gauge, aim, measure, noise
from gougu.kinds.kind import BLUR, BLURRED, is_hidden
from gougu.kinds.shortlist import entry_for, insert, key_of, score_shortlist, slot_of
from gougu.search.scorer import Scorer

DEGREE = 32
NO_LINK = 2**32 - 1
_TRAIL = 1 << 13


class Graph(NamedTuple):
    """Only the first of a row's copies is a node. The others hang from it in a chain."""

    links: Array  # [slot][DEGREE], for layer 0; a line ends at NO_LINK
    upper_links: Array  # a line for each further layer that a node is in
    first_upper: Array  # for each slot, its line for layer 1
    next_copy: Array
    entry: int
    top: int  # the entry's layer


class Walker(NamedTuple):
    """One thread's."""

    gauge: Gauge
    pool: Ids
    met: Array  # a bit for each slot
    trail: Array  # the slots whose bit is set, unless they are too many
    slots: Array
    keys: Array


def walker_for(gauge: Gauge, slots: int, width: int) -> Walker:
    room = max(2 * width, 16 * DEGREE)
    met, trail = np.zeros(slots // 64 + 8, np.int64), np.empty(_TRAIL, np.uint32)
    return Walker(gauge, np.empty(room, np.int64), met, trail, np.empty(room, np.uint32), np.empty(room, np.float32))


@view
def links_of(graph: Graph, slot: int, layer: int) -> Array:
    return graph.upper_links[as_index(graph.first_upper[slot]) + layer - 1] if layer else graph.links[slot]


@helper
def _meet(walker: Walker, slot: int, count: int) -> int:
    """List the slot if it is new, with no branch to mispredict."""
    word = walker.met[slot >> 6]
    walker.met[slot >> 6], walker.slots[count] = word | 1 << (slot & 63), slot
    return count + 1 - (word >> (slot & 63) & 1)


@subroutine
def descend(graph: Graph, walker: Walker, lowest: int, width: int, hidden: Ids, query: int, scorer: Scorer) -> int:
    """Fill the pool from layer `lowest`, for the query that the gauge is aimed at. Returns how full it is."""
    pool, size, trodden, cursor, layer = walker.pool, 0, 0, 0, graph.top
    count, held = _meet(walker, graph.entry, 0), 0
    for place in range(hidden.shape[1]):
        _meet(walker, hidden[query, place] if hidden[query, place] >= 0 else graph.entry, count)
    while True:
        count -= held
        measure(walker.gauge, scorer, walker.slots, count, walker.keys, held)
        for at in range(count):
            slot = walker.trail[(trodden + at) % _TRAIL] = as_index(walker.slots[at])
            entry = entry_for(walker.keys[at], slot)
            if size < width or entry < pool[size - 1]:
                size = min(size + 1, width)
                cursor = min(cursor, insert(pool, size - 1, entry))
                prefetch(graph.links, slot * DEGREE)
                prefetch(graph.links, slot * DEGREE + DEGREE // 2)
        for at in range(held):
            walker.slots[at] = walker.slots[count + at]
        trodden, count, held = trodden + count, held, 0
        beam = min(size, width if layer == lowest else 1 + width // 32)
        while cursor < beam and pool[cursor] & 1:
            cursor += 1
        if cursor < beam:
            pool[cursor] |= 1
            for link in links_of(graph, slot_of(pool[cursor]), layer):
                if link == NO_LINK:
                    break
                count = _meet(walker, as_index(link), count)
            held = min(count, AHEAD) * (layer == lowest)
        elif not count:
            if layer == lowest:
                break
            layer, cursor = layer - 1, 0
            for at in range(size):
                pool[at] &= ~1
    for at in range(len(walker.met) if trodden > _TRAIL else trodden):
        walker.met[at if trodden > _TRAIL else as_index(walker.trail[at]) >> 6] = 0
    for place in range(hidden.shape[1]):
        walker.met[max(hidden[query, place], 0) >> 6] = 0
    return size


@helper
def _shortlist(
    graph: Graph, walker: Walker, size: int, k: int, doubt: float, eligible: Array, hidden: Ids, query: int
) -> tuple[int, int]:
    """The eligible rows that may be among the k nearest, given the codes' noise; and how many nodes were eligible."""
    count, nodes, bar = 0, 0, np.float32(np.inf)
    for entry in walker.pool[:size]:
        slot, taken = slot_of(entry), 0
        is_near = not key_of(entry) - doubt * noise(walker.gauge, slot) > bar
        while slot != NO_LINK and taken < (k if is_near else 1):
            if eligible[slot] and not is_hidden(hidden, query, slot):
                taken += 1
                if is_near and count < len(walker.slots):
                    walker.slots[count], count = slot, count + 1
                    bar = key_of(entry) if count == k else bar
            slot = as_index(graph.next_copy[slot])
        nodes += taken > 0
    return count, nodes


@kernel
def search(
    graph: Graph,
    walker: Walker,
    eligible: Array,
    hidden: Ids,
    width: int,
    doubt: float,
    slots: Ids,
    distances: Array,
    shares: Array,
    start: int,
    stop: int,
    scorer: Scorer,
) -> None:
    for query in range(start, stop):
        aim(walker.gauge, scorer, query)
        size = descend(graph, walker, 0, width, hidden, query, scorer)
        count, nodes = _shortlist(graph, walker, size, slots.shape[1], doubt, eligible, hidden, query)
        score_shortlist(query, walker.slots[:count], count, slots[query], distances[query], scorer)
        last = walker.pool[size - 1]
        is_blurred = (
            size == width and distances[query, -1] > 0 and key_of(last) < BLUR * noise(walker.gauge, slot_of(last))
        )
        shares[query] = BLURRED if is_blurred and walker.gauge.has_zero else nodes / size


@kernel
def find_candidates(
    graph: Graph, walker: Walker, nodes: Ids, layer: int, width: int, hidden: Ids, out: Array, scorer: Scorer
) -> None:
    """The nearest nodes in a layer to rows that are not in the graph yet."""
    for at, node in enumerate(nodes):
        aim(walker.gauge, scorer, node)
        for place in range(min(descend(graph, walker, layer, width, hidden, 0, scorer), out.shape[1])):
            out[at, place] = slot_of(walker.pool[place])
