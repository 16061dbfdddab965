"""The compiled loops that choose a graph's links. Each writes only its own nodes' lines, so threads change nothing."""

import math

import numpy as np

from gougu.kernels.intrinsics import as_index
from gougu.kernels.jit import helper, kernel, subroutine
from gougu.kernels.rows import Array, Ids
from gougu.kinds.gauge import aim_at_row, measure
from gougu.kinds.shortlist import entry_for, insert, key_of, slot_of
from gougu.kinds.walk import DEGREE, NO_LINK, Graph, Walker, links_of
from gougu.search.scorer import Scorer

_MOST_CANDIDATES = 4 * DEGREE


@helper
def _gather(line: Array, node: int, slots: Array, count: int) -> int:
    for link in line:
        slots[count] = link
        count += link != NO_LINK and link != node
    return count


@subroutine
def _prune(node: int, count: int, line: Array, lenience: float, walker: Walker, scorer: Scorer) -> None:
    """Link to the listed candidates, nearest first, but not to one that an earlier link is much nearer to."""
    gauge, entries, slots, keys = walker.gauge, walker.pool, walker.slots, walker.keys
    aim_at_row(gauge, node)
    measure(gauge, scorer, slots, count, keys)
    left, zero = 0, gauge.keys.shift  # the key of a distance of 0
    for at in range(count):
        entry = entry_for(keys[at], as_index(slots[at]))
        if left < _MOST_CANDIDATES or entry < entries[left - 1]:
            left = min(left + 1, _MOST_CANDIDATES)
            insert(entries, left - 1, entry)
    for place in range(len(line)):
        line[place] = chosen = slot_of(entries[0]) if left else NO_LINK
        others, left = max(left - 1, 0), 0
        if others:
            for at in range(others):
                slots[at] = slot_of(entries[at + 1])
            aim_at_row(gauge, chosen)
            measure(gauge, scorer, slots, others, keys)
            for at in range(others):
                entries[left] = entries[at + 1]
                left += (slots[at] != chosen) & (not (keys[at] - zero) * lenience < key_of(entries[left]) - zero)


@kernel
def link_new(
    graph: Graph, walker: Walker, layer: int, nodes: Ids, candidates: Array, lenience: float, scorer: Scorer
) -> None:
    for at, node in enumerate(nodes):
        _prune(
            node, _gather(candidates[at], node, walker.slots, 0), links_of(graph, node, layer), lenience, walker, scorer
        )


@helper
def _holds(line: Array, slot: int) -> bool:
    found = False
    for link in line:
        found |= link == slot
    return found


@kernel
def link_back(graph: Graph, walker: Walker, layer: int, edges: Ids, lenience: float, scorer: Scorer) -> None:
    """An edge is a node, and below it 32 bits of another that it should link to. They are in order."""
    at = 0
    while at < len(edges):
        node = edges[at] >> 32
        line = links_of(graph, node, layer)
        count = _gather(line, node, walker.slots, 0)
        while at < len(edges) and edges[at] >> 32 == node and count < len(walker.slots):
            walker.slots[count] = edges[at] & NO_LINK
            count, at = count + (not _holds(line, edges[at] & NO_LINK)), at + 1
        if count > DEGREE:
            _prune(node, count, line, lenience, walker, scorer)
        else:
            for place in range(count):
                line[place] = walker.slots[place]


@kernel
def adopt(links: Array, orphans: Ids, backers: Ids) -> None:
    """Give each node that nothing links to a link from one of its own neighbours. `backers` counts such links."""
    for orphan in orphans:
        for attempt in range(2 * DEGREE):  # first where there is room, then in place of a link that can be spared
            host = as_index(links[orphan, attempt % DEGREE])
            if host == NO_LINK:
                continue
            place = DEGREE - 1
            while place and links[host, place - 1] == NO_LINK:
                place -= 1
            ousted = as_index(links[host, place])
            if ousted == NO_LINK or (attempt >= DEGREE and backers[ousted] > 1):
                backers[orphan if ousted == NO_LINK else ousted] -= ousted != NO_LINK
                links[host, place], backers[orphan] = orphan, 1
                break


@kernel
def bypass(graph: Graph, walker: Walker, layer: int, nodes: Ids, staying: Array, scorer: Scorer) -> None:
    """Replace each link to a node that is leaving with one to the nearest of that node's neighbours."""
    for node in nodes:
        line, count = links_of(graph, node, layer), 0
        aim_at_row(walker.gauge, node)
        for place in range(DEGREE):
            link, line[place] = as_index(line[place]), NO_LINK
            if link != NO_LINK and not staying[link]:
                options = 0
                for other in links_of(graph, link, layer):
                    if other != NO_LINK and other != node and staying[other] and not _holds(line, as_index(other)):
                        walker.slots[options], options = other, options + 1
                measure(walker.gauge, scorer, walker.slots, options, walker.keys)
                link, least = NO_LINK, np.float32(math.inf)
                for at in range(options):
                    if walker.keys[at] <= least:
                        link, least = as_index(walker.slots[at]), walker.keys[at]
            line[count] = link
            count += link != NO_LINK


@kernel
def hand_down(next_copy: Array, layers: Array, copy: int, numbers: Array, sources: Ids) -> None:
    """Take leaving slots, whose number is NO_LINK, out of their chains. A leaving node passes to its first copy."""
    for node in range(len(layers)):
        if layers[node] == copy:
            continue
        last, slot = node if numbers[node] != NO_LINK else -1, as_index(next_copy[node])
        while slot != NO_LINK:
            if numbers[slot] != NO_LINK:
                if last < 0:
                    numbers[node], sources[numbers[slot]] = numbers[slot], node
                else:
                    next_copy[last] = slot
                last = slot
            slot = as_index(next_copy[slot])
        if last >= 0:
            next_copy[last] = NO_LINK
