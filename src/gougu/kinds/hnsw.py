"""`hnsw`: a layered graph, walked on codes. Effort is the width of the walk's pool.

New rows are linked a batch at a time, and a whole build is one batch. A node's candidates are its neighbours within
the batch, which the scan finds; those in the old graph, which a walk finds; and its links in the layer above.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import bound
from gougu.kernels.rows import Array, Ids
from gougu.kinds import ivf, linking, walk
from gougu.kinds.gauge import EXACT, Coded
from gougu.kinds.kind import NONE_HIDDEN, Found, Kind, Request
from gougu.kinds.walk import DEGREE, NO_LINK, Graph, Walker
from gougu.search import copies
from gougu.search.lines import NOBODY
from gougu.search.nearest import nearest
from gougu.search.scorer import Scorer, paired, run_scoring, scorer_for
from gougu.storage.container import Stored, require
from gougu.storage.growing import Growing

_THINNING = 16  # one node in so many is also in the next layer
_MOST_LAYERS = 8
_COPY = 255  # in place of a layer
_CANDIDATES = 40
_INSERTION_WIDTH = 64
# A link hides a candidate whose key to it, times this, is under its key to the node. Under dot, keys are negative.
_LENIENCE, _DOT_LENIENCE = 1.15, 0.5
_DOUBT = 0.9  # deviations of the codes' noise within which a row is still scored, at the least effort
_MOST_WIDTH = 1 << 13
# Up to this many rows, neighbours are found exactly. More are cut into lists, and each row meets a few of them.
_MOST_EXACT_ROWS = 8000
_ROWS_PER_LIST, _PROBES, _DOT_PROBES = 200, 6, 24


def _neighbours(rows: Array, nodes: Ids, formula: Formula, random: np.random.Generator) -> Array:
    """For each node, others among them that are near."""
    k = min(_CANDIDATES, len(nodes) - 1)
    if not k:
        return np.empty((1, 0), np.uint32)
    if len(nodes) <= _MOST_EXACT_ROWS:
        return nodes[nearest(rows[nodes], None, k, formula, None)[0]].astype(np.uint32)
    count = min(len(nodes) // _ROWS_PER_LIST, 3 * math.isqrt(len(nodes)))
    lists = ivf.Ivf.trained(rows, random.choice(nodes, 24 * count, replace=False), formula, count, 4)
    labels = lists.take_in(rows, nodes)
    found, eligible, order = np.empty((len(nodes), k), np.uint32), np.ones(len(rows), np.bool_), np.argsort(labels)
    probes = _DOT_PROBES if formula.family == "dot" else _PROBES
    for part in np.array_split(order, len(order) // 8192 + 1):  # rows of one list want the same lists
        slots = lists.search(rows, Request(rows[nodes[part]], k, probes, eligible, nodes[part, None])).slots
        found[part] = np.where(slots == NOBODY, NO_LINK, slots)
    return found


def _bypass(layer: int, nodes: Ids, staying: Array, graph: Graph, walker: Walker, part: slice, scorer: Scorer) -> None:
    linking.bypass(graph, walker, layer, nodes[part], staying, scorer)


class Hnsw(Kind):
    name = "hnsw"

    def __init__(self, formula: Formula, coded: Coded) -> None:
        self._formula, self._coded = formula, coded
        self._links, self._upper_links = Growing.empty(np.uint32, DEGREE), Growing.empty(np.uint32, DEGREE)
        self._first_upper, self._next_copy = Growing.empty(np.uint32), Growing.empty(np.uint32)
        self._layers = Growing.empty(np.uint8)  # each slot's highest
        self._entry, self._top = 0, -1
        self._lenience = _DOT_LENIENCE if formula.family == "dot" else _LENIENCE

    @classmethod
    def build(cls, rows: Array, formula: Formula, random: np.random.Generator) -> Self:
        graph = cls(formula, Coded.suited_to(rows, formula))
        graph.extend(rows, 0, random)
        return graph

    def arrays(self) -> dict[str, Array]:
        names = "links", "upper_links", "next_copy", "layers"
        return self._coded.arrays() | {name: getattr(self, f"_{name}").array for name in names}

    @classmethod
    def restore(cls, rows: Array, formula: Formula, stored: Stored) -> Self:
        graph, count = cls(formula, Coded.restore(rows, formula, stored)), len(rows)
        graph._layers = Growing(layers := stored.array("layers", np.uint8, count))
        heights = np.where(layers == _COPY, -1, layers.astype(np.int64))
        require(0 <= heights.max() < _MOST_LAYERS, "its layers are wrong")
        graph._links = Growing(stored.array("links", np.uint32, count, DEGREE))
        graph._upper_links = Growing(
            stored.array("upper_links", np.uint32, int(heights.sum(where=heights > 0)), DEGREE)
        )
        graph._next_copy = Growing(chains := stored.array("next_copy", np.uint32, count))
        graph._number_upper_lines()
        require((graph._links.array + np.uint32(1)).max() <= count, "a link is out of range")
        for layer in range(1, graph._top + 1):
            links = graph._lines(np.flatnonzero(heights >= layer), layer)
            require((heights[links[links != NO_LINK]] >= layer).all(), "a link leaves its layer")
        tails = chains[chains != NO_LINK]
        require((heights[tails] < 0).all() and len(np.unique(tails)) == len(tails), "its copies are tangled")
        require(not np.isin(graph._links.array, tails).any() if len(tails) else True, "a link leads to a copy")
        return graph

    def _number_upper_lines(self) -> None:
        heights = np.where(self._layers.array == _COPY, -1, self._layers.array.astype(np.int64))
        self._entry, self._top, lines = int(heights.argmax()), int(heights.max()), np.maximum(heights, 0)
        self._first_upper = Growing((np.cumsum(lines) - lines).astype(np.uint32))

    def _graph(self) -> Graph:
        lines = self._links.array, self._upper_links.array, self._first_upper.array
        return Graph(*lines, self._next_copy.array, self._entry, self._top)

    def _lines(self, nodes: Ids, layer: int) -> Array:
        return (
            self._upper_links.array[self._first_upper.array[nodes] + (layer - 1)] if layer else self._links.array[nodes]
        )

    def _work(self, rows: Array, count: int, cost: float, step: Callable[[Graph, Walker, slice, Scorer], None]) -> None:
        """Share out work on the graph's own rows."""
        graph, scorer = self._graph(), scorer_for(rows, rows, self._formula)

        def work(start: int, stop: int) -> None:
            walker = walk.walker_for(self._coded.gauge(rows), len(rows), _INSERTION_WIDTH)
            run_scoring(partial(step, graph, walker, slice(start, stop)), scorer)

        pool.run_in_slices(work, count, pool.step_size(count, cost * self._step_cost(rows)))

    def _step_cost(self, rows: Array) -> float:
        """Roughly the nanoseconds for following one node's links."""
        return 150 + (2.0 * rows.shape[1] * rows.itemsize if self._coded.bits == EXACT else 1.5 * self._coded.width)

    def _known_neighbours(self, rows: Array, nodes: Ids, layer: int) -> Array:
        found = np.full((len(nodes), _CANDIDATES if layer <= self._top else 0), NO_LINK, np.uint32)

        def step(graph: Graph, walker: Walker, part: slice, scorer: Scorer) -> None:
            walk.find_candidates(graph, walker, nodes[part], layer, _INSERTION_WIDTH, NONE_HIDDEN, found[part], scorer)

        if found.size:
            self._work(rows, len(nodes), _INSERTION_WIDTH, step)
        return found

    def _link(self, rows: Array, nodes: Ids, layer: int, candidates: Array) -> None:
        def link_new(graph: Graph, walker: Walker, part: slice, scorer: Scorer) -> None:
            linking.link_new(graph, walker, layer, nodes[part], candidates[part], self._lenience, scorer)

        def link_back(graph: Graph, walker: Walker, part: slice, scorer: Scorer) -> None:
            own = edges[starts[part.start] : starts[part.stop]]
            linking.link_back(graph, walker, layer, own, self._lenience, scorer)

        self._work(rows, len(nodes), 10, link_new)
        links = self._lines(nodes, layer)
        edges = np.sort((links.astype(np.int64) << 32 | nodes[:, None])[links != NO_LINK])
        starts = np.flatnonzero(np.diff(edges >> 32, prepend=-1, append=-2))
        self._work(rows, len(starts) - 1, 5, link_back)

    def _hang(self, copied: Ids, leaders: Ids) -> None:
        chains = self._next_copy.array
        for slot, leader in zip(copied[::-1].tolist(), leaders[::-1].tolist(), strict=True):
            chains[slot], chains[leader] = chains[leader], slot
        self._layers.array[copied] = _COPY

    def extend(self, rows: Array, first: int, random: np.random.Generator) -> None:
        nodes, count = np.arange(first, len(rows)), len(rows) - first
        self._coded.extend(rows, first)
        for lines, blank in (
            (self._links, NO_LINK),
            (self._next_copy, NO_LINK),
            (self._layers, 0),
            (self._first_upper, 0),
        ):
            lines.append(blank, count)
        if count > 1:
            copied, leaders = copies.surplus(rows[first:], 1)
            self._hang(copied + first, leaders + first)
            nodes = np.delete(nodes, copied)
        known = self._known_neighbours(rows, nodes, 0)
        if known.size:
            best = known[:, 0].astype(np.int64)
            for at in np.flatnonzero(is_copy := paired(rows, rows, Formula("minkowski", math.inf), (nodes, best)) == 0):
                self._join_chains(nodes[at], best[at])
            nodes, known = nodes[~is_copy], known[~is_copy]

        heights = np.minimum(random.geometric(1 - 1 / _THINNING, len(nodes)), _MOST_LAYERS) - 1
        self._layers.array[nodes] = heights
        self._first_upper.array[nodes] = len(self._upper_links) + np.cumsum(heights) - heights
        self._upper_links.append(NO_LINK, heights.sum())
        members = [nodes[heights >= layer] for layer in range(heights.max(initial=-1) + 1)]
        # Every walk comes before any new link, which would lead it to a node that has none below.
        walked = [self._known_neighbours(rows, own, layer) if layer else known for layer, own in enumerate(members)]
        for layer, own in reversed(list(enumerate(members))):
            above, rises = np.full((len(own), DEGREE), NO_LINK, np.uint32), self._layers.array[own] > layer
            above[rises] = self._lines(own[rises], layer + 1)
            self._link(
                rows, own, layer, np.hstack([_neighbours(rows, own, self._formula, random), walked[layer], above])
            )
        if len(members) - 1 > self._top:
            self._entry, self._top = int(members[-1][0]), len(members) - 1
        if 64 * count > len(rows):
            self._adopt_orphans()

    def _join_chains(self, node: int, leader: int) -> None:
        chains, last = self._next_copy.array, node
        while chains[last] != NO_LINK:
            last = chains[last]
        chains[last], chains[leader], self._layers.array[node] = chains[leader], node, _COPY

    def _adopt_orphans(self) -> None:
        links = self._links.array
        backers = np.bincount(links[links != NO_LINK], minlength=len(links))
        linking.adopt(links, np.flatnonzero((backers == 0) & (self._layers.array != _COPY)), backers)

    def compact(self, rows: Array, kept: Ids, old_rows: Array) -> None:
        numbers = np.full(len(old_rows) + 1, NO_LINK, np.uint32)  # the last is for NO_LINK itself
        numbers[kept] = np.arange(len(kept))
        sources = kept.copy()  # whose node each kept slot takes
        linking.hand_down(self._next_copy.array, self._layers.array, _COPY, numbers, sources)
        staying, layers = numbers[:-1] != NO_LINK, self._layers.array
        for layer in range(self._top + 1):
            nodes = np.flatnonzero(staying & (layers >= layer) & (layers != _COPY))
            self._work(old_rows, len(nodes), 2, partial(_bypass, layer, nodes, staying))

        def renumbered(lines: Array) -> Growing:
            return Growing(numbers[np.minimum(lines, len(old_rows), out=lines)])

        heights = np.where(layers[sources] == _COPY, 0, layers[sources]).astype(np.int64)
        upper = np.repeat(self._first_upper.array[sources] + heights - np.cumsum(heights), heights) + np.arange(
            heights.sum()
        )
        self._links = renumbered(self._links.array[sources])
        self._upper_links = renumbered(self._upper_links.array[upper])
        self._next_copy, self._layers = renumbered(self._next_copy.array[kept]), self._layers.kept(sources)
        self._coded.compact(kept)
        self._number_upper_lines()
        self._adopt_orphans()

    def least_effort(self, k: int) -> float:
        return k

    def cost(self, rows: Array, queries: int, k: int, effort: float) -> float:
        return (effort + 10) * self._step_cost(rows) if effort <= _MOST_WIDTH else math.inf

    def _arguments(self, rows: Array, request: Request, found: Found) -> tuple[Any, ...]:
        width = max(math.ceil(request.effort), request.k)
        walker = walk.walker_for(self._coded.gauge(request.queries), len(rows), width)
        return (
            self._graph(),
            walker,
            request.eligible,
            request.hidden,
            width,
            _DOUBT * math.sqrt(width / request.k),
            *found,
        )

    def search(self, rows: Array, request: Request) -> Found:
        count, scorer = len(request.queries), scorer_for(request.queries, rows, self._formula)
        found, cost = Found.blank(count, request.k), self.cost(rows, count, request.k, min(request.effort, _MOST_WIDTH))

        def step(start: int, stop: int) -> None:
            arguments: tuple[Any, ...] = *self._arguments(rows, request, found), start, stop
            run_scoring(partial(walk.search, *arguments), scorer)

        pool.run_in_slices(step, count, pool.step_size(count, cost / 2))
        return found

    def rehearse(self, rows: Array, request: Request, found: Found, tally: Ids) -> list[Callable[[], object]]:
        scorer = scorer_for(request.queries, rows, self._formula)._replace(tally=tally)
        return [bound(walk.search, *self._arguments(rows, request, found), 0, 1, scorer)]
