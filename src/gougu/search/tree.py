"""One k-d tree, which never changes, and the steps of a descent through it.

Points are halved along their widest column until sixteen are left. Every eight leaves, or nodes, then go under one
node that holds their bounding boxes, so one vector routine measures all eight. Node i of a level has the children
8i to 8i + 7 in the level below, and no pointers are needed.
"""

import math
from typing import NamedTuple

import numpy as np

from gougu.kernels import boxes, pool, routines
from gougu.kernels.boxes import FAN, LEAF
from gougu.kernels.formulas import LARGEST_SAFE, SMALLEST_SAFE, Formula
from gougu.kernels.intrinsics import as_index, call, lowest_bit
from gougu.kernels.jit import helper, kernel
from gougu.kernels.rows import Array, Ids
from gougu.search import heap

NO_SLOT = 2**32 - 1
_MOST_LEVELS = 12
_AT_ONCE = 1 << 14  # points that one step sorts out completely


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
    lows, highs, corners, earliest = leaves, leaves, [], [slots]
    for _ in sizes:
        corners.append(_grouped(np.stack([lows.min(axis=-1), highs.max(axis=-1)], axis=-1), FAN, None))
        earliest.append(_grouped(earliest[-1].min(axis=-1), FAN, None))
        lows, highs = corners[-1][:, :, 0], corners[-1][:, :, 1]
    return Tree(leaves, slots, np.concatenate(corners), np.concatenate(earliest[1:]), starts, sizes)


class Ruler(NamedTuple):
    """How a tree's totals relate to distances. No distance is under the one that its total stands for."""

    of_points: int
    of_boxes: int
    is_squared: bool
    is_cosine: bool  # the points are unit rows
    is_exact: bool  # a total is the exact routine's own

    @staticmethod
    def under(formula: Formula, dtype: np.dtype[np.floating], has_every_column: bool) -> "Ruler":
        is_cosine = formula.family == "cosine"
        measured = Formula(
            "minkowski", 2.0 if is_cosine else 1.0 if formula.p == 1 else 2.0 if formula.p <= 2 else math.inf
        )
        points, nodes = (
            routines.address(boxes.totals, formula=measured, dtype=dtype, of_boxes=each) for each in (False, True)
        )
        return Ruler(points, nodes, measured.p == 2, is_cosine, measured == formula and has_every_column)


@helper
def distance_for(ruler: Ruler, total: float) -> float:
    """NaN if only the exact routine can say."""
    if not ruler.is_exact or (ruler.is_squared and not SMALLEST_SAFE < total < LARGEST_SAFE):
        return math.nan
    return math.sqrt(total) if ruler.is_squared else total


class Climber(NamedTuple):
    """One thread's, with a line for each level."""

    totals: Array
    open_children: Ids
    nodes: Ids

    @staticmethod
    def new() -> "Climber":
        return Climber(np.empty((_MOST_LEVELS + 1, LEAF)), np.empty(32, np.int64), np.empty(32, np.int64))


@helper
def limit_for(ruler: Ruler, distance: float) -> float:
    """A total above this is farther than the distance."""
    radius = math.sqrt(2 * distance + 1e-10) + 3e-7 if ruler.is_cosine else distance
    return (radius * radius if ruler.is_squared else radius) * (1 + 1e-10) + 2.0**-1000


@helper
def open_node(tree: Tree, ruler: Ruler, climber: Climber, point: Array, level: int, node: int, limit: float) -> None:
    corners = tree.boxes[tree.starts[level] + node]
    marks = as_index(call(ruler.of_boxes, (point, corners, len(point), limit, climber.totals[level])))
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


@helper
def next_child(climber: Climber, top: int, level: int, limit: float) -> tuple[int, int]:
    """The level and lane of the nearest child that is open and in reach. The level is above `top` if none is."""
    while level <= top:
        marks = climber.open_children[level]
        lane = _nearest_lane(climber.totals[level], marks) if marks else 0
        if marks and not climber.totals[level, lane] > limit:
            climber.open_children[level] = marks & ~(1 << lane)
            return level, lane
        level += 1
    return level, 0


@helper
def open_leaf(tree: Tree, ruler: Ruler, climber: Climber, point: Array, leaf: int, limit: float) -> int:
    """A bit for each of its points that is in reach. Their totals are the climber's last line."""
    return as_index(call(ruler.of_points, (point, tree.points[leaf], len(point), limit, climber.totals[_MOST_LEVELS])))


@kernel
def _locate(tree: Tree, ruler: Ruler, climber: Climber, points: Array, places: Ids, start: int, stop: int) -> None:
    """A low node near each point, with the point's number in the lower 32 bits."""
    for query in range(start, stop):
        node = 0
        for level in range(len(tree.sizes) - 1, 0, -1):
            open_node(tree, ruler, climber, points[query], level, node, math.inf)
            node = node * FAN + _nearest_lane(climber.totals[level], climber.open_children[level])
        places[query] = node << 32 | query


def in_order_of_place(tree: Tree, ruler: Ruler, points: Array) -> Ids:
    """Queries that follow one another then find the same leaves in the cache."""
    places = np.arange(len(points))
    if len(points) < 1000 or tree.points.nbytes < 1 << 19:
        return places

    def locate(start: int, stop: int) -> None:
        _locate(tree, ruler, Climber.new(), points, places, start, stop)

    pool.run_in_slices(locate, len(points), pool.step_size(len(points), 200))
    places.sort()
    return places & NO_SLOT


def query_cost(dims: int, k: int) -> float:
    """Roughly, in nanoseconds."""
    return (300 + 80 * k) * 1.4 ** min(max(dims - 3, 0), 12)
