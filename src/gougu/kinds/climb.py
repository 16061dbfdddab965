"""The compiled search of `kdtree`, which keeps each query's line in order as it goes."""

import math

from gougu.kernels.boxes import FAN
from gougu.kernels.intrinsics import as_index, lowest_bit, prefetch
from gougu.kernels.jit import helper, kernel
from gougu.kernels.rows import Array, Ids
from gougu.search import heap
from gougu.search.scorer import Scorer
from gougu.search.tree import NO_SLOT, Climber, Ruler, Tree, distance_for, limit_for, next_child, open_leaf, open_node

_LONGEST_SORTED = 64  # a longer line of results is kept as a heap


@helper
def _keep(slots: Ids, distances: Array, slot: int, distance: float) -> None:
    """The farthest is first, in a heap or in full order."""
    if len(slots) > _LONGEST_SORTED:
        heap.sink(distances, slots, len(slots), 0, distance, slot)
        return
    at = 0
    while at + 1 < len(slots) and heap.is_after(distances[at + 1], slots[at + 1], distance, slot):
        slots[at], distances[at], at = slots[at + 1], distances[at + 1], at + 1
    slots[at], distances[at] = slot, distance


@helper
def _prefetch_line(lines: Array, query: int) -> None:
    line = lines[query]
    for at in 0, len(line) // 2, len(line) - 1:
        prefetch(line, at)


@kernel
def search(
    tree: Tree,
    ruler: Ruler,
    climber: Climber,
    points: Array,
    queries: Ids,
    eligible: Array,
    all_slots: Ids,
    all_distances: Array,
    is_last: bool,
    allowance: int,
    scorer: Scorer,
) -> int:
    """Improve each query's line, and sort it after the last tree. Returns how many were done within the allowance."""
    top, leaf_totals = len(tree.sizes) - 1, climber.totals[-1]
    for done, query in enumerate(queries):
        if allowance < 0:
            return done
        upcoming = queries[min(done + 1, len(queries) - 1)]  # they come in order of place, so their lines are scattered
        _prefetch_line(points, upcoming)
        _prefetch_line(all_slots, upcoming)
        _prefetch_line(all_distances, upcoming)
        point, slots, distances = points[query], all_slots[query], all_distances[query]
        limit, level = limit_for(ruler, distances[0]), top
        open_node(tree, ruler, climber, point, top, 0, limit)
        while True:
            level, lane = next_child(climber, top, level, limit)
            if level > top:
                break
            node = climber.nodes[level]
            # Among many rows at one distance, only the earlier can still win.
            if tree.earliest[tree.starts[level] + node, lane] > slots[0] and (
                (distances[0] == 0) or distance_for(ruler, climber.totals[level, lane]) >= distances[0]
            ):
                continue
            child, allowance = node * FAN + lane, allowance - 1
            if level:
                level -= 1
                open_node(tree, ruler, climber, point, level, child, limit)
                continue
            marks = open_leaf(tree, ruler, climber, point, child, limit)
            while marks:
                lane, marks = lowest_bit(marks), marks & (marks - 1)
                slot = as_index(tree.slots[child, lane])
                if leaf_totals[lane] > limit or slot == NO_SLOT or (len(eligible) and not eligible[slot]):
                    continue
                distance = distance_for(ruler, leaf_totals[lane])
                distance = scorer.distance(query, slot, slot) if math.isnan(distance) else distance
                if heap.is_after(distances[0], slots[0], distance, slot):
                    _keep(slots, distances, slot, distance)
                    limit = limit_for(ruler, distances[0])
        if is_last and len(slots) > _LONGEST_SORTED:
            heap.sort_heap(distances, slots)
        elif is_last:
            for at in range(len(slots) // 2):
                slots[at], slots[-1 - at] = slots[-1 - at], slots[at]
                distances[at], distances[-1 - at] = distances[-1 - at], distances[at]
    return len(queries)
