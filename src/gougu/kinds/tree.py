"""One k-d tree, which never changes, and the compiled search through it.

Points are halved along their widest column until sixteen are left. Every eight leaves, or nodes, then go under one
node that holds their bounding boxes, so one vector routine measures all eight. Node i of a level has the children
8i to 8i + 7 in the level below, and no pointers are needed.
"""

import math
from typing import NamedTuple

import numpy as np

from gougu.kernels import pool
from gougu.kernels.boxes import FAN, LEAF
from gougu.kernels.formulas import LARGEST_SAFE, SMALLEST_SAFE
from gougu.kernels.intrinsics import as_index, call, lowest_bit
from gougu.kernels.jit import helper, kernel
from gougu.kernels.rows import Array, Ids
from gougu.search import heap
from gougu.search.scorer import Scorer

NO_SLOT = 2**32 - 1
_MOST_LEVELS = 12
_AT_ONCE = 1 << 14  # points that one step sorts out completely
_LONGEST_SORTED = 64  # a longer line of results is kept as a heap


class Tree(NamedTuple):
    points: Array  # [leaf][column][lane]
    slots: Array  # [leaf][lane]
    boxes: Array  # [node][column][low or high][child], a level at a time from the lowest
    earliest: Array  # [node][child]: the lowest slot beneath
    starts: Ids  # each level's first node
    sizes: Ids  # how many children each level has in all


def shape_for(leaves: int) -> tuple[Ids, Ids]:
    """`starts`, with the number of nodes after them, and `sizes`."""
    sizes = [leaves]
    while sizes[-1] > FAN:
        sizes.append(-(-sizes[-1] // FAN))
    return np.cumsum([0, *sizes[1:], 1]), np.array(sizes)


@helper
def _halve(points: Array, order: Ids, keys: Array, start: int, stop: int) -> int:
    """The first part is the largest full tree that leaves some points over. Returns where the second begins."""
    half, widest, column, step = LEAF, -1.0, 0, max((stop - start) // 32, 1)
    while 2 * half < stop - start:
        half *= 2
    for each in range(points.shape[1]):
        low, high = math.inf, -math.inf
        for at in range(start, stop, step):
            low, high = min(low, points[order[at], each]), max(high, points[order[at], each])
        widest, column = (high - low, each) if high - low > widest else (widest, column)
    for at in range(start, stop):
        keys[at] = points[order[at], column] if widest > 0 else order[at]  # copies are best kept in order
    heap.select(keys[start:stop], order[start:stop], stop - start, half)
    return start + half


@kernel
def _arrange(points: Array, order: Ids, keys: Array, start: int, stop: int, stops: Ids) -> int:
    """Halve a long run once, and return where. A short one is arranged completely."""
    is_long, depth, stops[0] = stop - start > _AT_ONCE, 0, stop
    while depth >= 0:
        if stops[depth] - start <= LEAF:
            start, depth = stops[depth], depth - 1
            continue
        stops[depth + 1] = _halve(points, order, keys, start, stops[depth])
        depth += 1
        if is_long:
            return stops[depth]
    return 0


def _grouped(lines: Array, width: int, fill: float | None) -> Array:
    """[group][...][member]. The last group is filled up with `fill`, or else with its last member."""
    spare = np.repeat(lines[-1:] if fill is None else np.full_like(lines[-1:], fill), -len(lines) % width, axis=0)
    return np.ascontiguousarray(np.moveaxis(np.concatenate([lines, spare]).reshape(-1, width, *lines.shape[1:]), 1, -1))


def grow(points: Array, first_slot: int) -> Tree:
    order, keys = np.arange(len(points)), np.empty(len(points))

    def arrange(run: tuple[int, int]) -> list[tuple[int, int]]:
        middle = _arrange(points, order, keys, *run, np.empty(64, np.int64))
        return [(run[0], middle), (middle, run[1])] if middle else []

    runs = [(0, len(points))]
    while runs and len(runs) < pool.thread_count():
        runs = [part for run in runs for part in arrange(run)]
    pool.run(arrange, runs)
    leaves, slots = _grouped(points[order], LEAF, None), _grouped((order + first_slot).astype(np.uint32), LEAF, NO_SLOT)
    starts, sizes = shape_for(len(leaves))
    lows, highs, boxes, earliest = leaves, leaves, [], [slots]
    for _ in sizes:
        boxes.append(_grouped(np.stack([lows.min(axis=-1), highs.max(axis=-1)], axis=-1), FAN, None))
        earliest.append(_grouped(earliest[-1].min(axis=-1), FAN, None))
        lows, highs = boxes[-1][:, :, 0], boxes[-1][:, :, 1]
    return Tree(leaves, slots, np.concatenate(boxes), np.concatenate(earliest[1:]), starts, sizes)


class Ruler(NamedTuple):
    """How a tree's totals relate to distances. No distance is under the one that its total stands for."""

    of_points: int
    of_boxes: int
    is_squared: bool
    is_cosine: bool  # the points are unit rows
    is_exact: bool  # a total is the exact routine's own


class Climber(NamedTuple):
    """One thread's, with a line for each level."""

    totals: Array
    open_children: Ids
    nodes: Ids

    @staticmethod
    def new() -> "Climber":
        return Climber(np.empty((_MOST_LEVELS + 1, LEAF)), np.empty(32, np.int64), np.empty(32, np.int64))


@helper
def _limit(ruler: Ruler, distance: float) -> float:
    """A total above this is farther than the distance."""
    radius = math.sqrt(2 * distance + 1e-10) + 3e-7 if ruler.is_cosine else distance
    return (radius * radius if ruler.is_squared else radius) * (1 + 1e-10) + 2.0**-1000


@helper
def _distance(ruler: Ruler, total: float) -> float:
    """NaN if only the exact routine can say."""
    if not ruler.is_exact or (ruler.is_squared and not SMALLEST_SAFE < total < LARGEST_SAFE):
        return math.nan
    return math.sqrt(total) if ruler.is_squared else total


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
def _open(tree: Tree, ruler: Ruler, climber: Climber, point: Array, level: int, node: int, limit: float) -> None:
    boxes = tree.boxes[tree.starts[level] + node]
    marks = as_index(call(ruler.of_boxes, (point, boxes, len(point), limit, climber.totals[level])))
    climber.nodes[level] = node
    climber.open_children[level] = marks & (1 << min(tree.sizes[level] - node * FAN, FAN)) - 1


@helper
def _nearest_lane(totals: Array, marks: int) -> int:
    best = lowest_bit(marks)
    least, marks = totals[best], marks & (marks - 1)
    while marks:
        lane, marks = lowest_bit(marks), marks & (marks - 1)
        best, least = lane if totals[lane] < least else best, totals[lane] if totals[lane] < least else least
    return best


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
    top, leaf_totals = len(tree.sizes) - 1, climber.totals[_MOST_LEVELS]
    for done, query in enumerate(queries):
        if allowance < 0:
            return done
        point, slots, distances = points[query], all_slots[query], all_distances[query]
        limit, level = _limit(ruler, distances[0]), top
        _open(tree, ruler, climber, point, top, 0, limit)
        while level <= top:
            marks = climber.open_children[level]
            lane = _nearest_lane(climber.totals[level], marks) if marks else 0
            if not marks or climber.totals[level, lane] > limit:
                level += 1
                continue
            climber.open_children[level], node = marks & ~(1 << lane), climber.nodes[level]
            # Among many rows at one distance, only the earlier can still win.
            if tree.earliest[tree.starts[level] + node, lane] > slots[0] and (
                (distances[0] == 0) or _distance(ruler, climber.totals[level, lane]) >= distances[0]
            ):
                continue
            child, allowance = node * FAN + lane, allowance - 1
            if level:
                level -= 1
                _open(tree, ruler, climber, point, level, child, limit)
                continue
            marks = as_index(call(ruler.of_points, (point, tree.points[child], len(point), limit, leaf_totals)))
            while marks:
                lane, marks = lowest_bit(marks), marks & (marks - 1)
                slot = as_index(tree.slots[child, lane])
                if leaf_totals[lane] > limit or slot == NO_SLOT or (len(eligible) and not eligible[slot]):
                    continue
                distance = _distance(ruler, leaf_totals[lane])
                distance = scorer.distance(query, slot, slot) if math.isnan(distance) else distance
                if heap.is_after(distances[0], slots[0], distance, slot):
                    _keep(slots, distances, slot, distance)
                    limit = _limit(ruler, distances[0])
        if is_last and len(slots) > _LONGEST_SORTED:
            heap.sort_heap(distances, slots)
        elif is_last:
            for at in range(len(slots) // 2):
                slots[at], slots[-1 - at] = slots[-1 - at], slots[at]
                distances[at], distances[-1 - at] = distances[-1 - at], distances[at]
    return len(queries)


@kernel
def locate(tree: Tree, ruler: Ruler, climber: Climber, points: Array, places: Ids, start: int, stop: int) -> None:
    """A low node near each point, with the point's number in the lower 32 bits."""
    for query in range(start, stop):
        node = 0
        for level in range(len(tree.sizes) - 1, 0, -1):
            _open(tree, ruler, climber, points[query], level, node, math.inf)
            node = node * FAN + _nearest_lane(climber.totals[level], climber.open_children[level])
        places[query] = node << 32 | query
