"""`ivf`: rows in k-means lists. A query meets its nearest lists, and effort is how many.

A batch is scanned list by list, so each list is read once for all its queries. Rows are *spilled* into a second
list, as far as memory allows: one whose centre lies in another direction from the row than its first does, since
a query that is misled by the one is then seldom misled by the other. That halves the lists that must be met.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from gougu.cluster import lloyd
from gougu.cluster.dense import DensePoints
from gougu.kernels import pool
from gougu.kernels.formulas import Formula
from gougu.kernels.jit import bound, kernel
from gougu.kernels.layout import OFFSET, Packed
from gougu.kernels.rows import Array, Ids
from gougu.kinds.kind import BLUR, BLURRED, Found, Kind, Request, trial_slots
from gougu.kinds.lists import WIDTH, Lists, Panels, Sifter, scan_panels
from gougu.kinds.routing import Router
from gougu.kinds.shortlist import BLANK, Shortlists, score_shortlist, slot_of
from gougu.search.centres import alike_together
from gougu.search.scorer import Scorer, paired, run_scoring, scorer_for, scoring_cost
from gougu.storage.container import Stored
from gougu.storage.growing import Growing

_LISTS_PER_ROOT = 3  # of the number of rows
_FEWEST_ROWS_PER_LIST = 64  # so that spare lanes take little memory
_TRAINING_ROWS_PER_LIST, _ITERATIONS = 128, 8
_SPILL_CHOICES = 9  # the next nearest centres, among which a row's second is chosen
_OVERLAP_WEIGHT = 2.5  # how much a shared direction counts against one, beside its distance
_ROWS_AT_ONCE = 1 << 14
_PLACES_AT_ONCE = 1 << 21  # in shortlists and routes
_CODE_ERROR = 0.04  # of a key, as a share of the offset, before it averages out over the columns
_LONGEST_STEP = 2e8  # nanoseconds. The more queries a step has, the more of them share each list


def _for_means(formula: Formula) -> Formula:
    return formula if formula.family == "cosine" else Formula("minkowski", 2.0)


def _train(sample: Array, formula: Formula, count: int, iterations: int) -> Array:
    """Centres, from rows in random order. Those that lie close are numbered close."""
    points = DensePoints(sample, np.broadcast_to(1.0, len(sample)), _for_means(formula), count, repeated=True)
    centres = points.centres_at(np.arange(count))
    with suppress(OverflowError):  # rows near the largest float have no mean, and any centres will do
        centres = lloyd.lloyd(points, centres, iterations, 0.0, lambda share: None).centres
    return centres[alike_together(centres, np.zeros(count, np.int64), WIDTH)].astype(sample.dtype)


@kernel
def _scan(
    panels: Panels,
    firsts: Ids,
    sizes: Ids,
    queries: Ids,
    routes: Array,
    ends: Ids,
    askers: Ids,
    listed: Ids,
    sifter: Sifter,
    collector: Shortlists,
    blur: float,
    found: Found,
    scorer: Scorer,
) -> None:
    """Sort the queries by the lists that they meet, scan each list once, and score each query's shortlist."""
    for label in range(len(ends)):
        ends[label] = 0
    for query in queries:
        collector.cutoffs[query] = math.inf
        for place in range(collector.entries.shape[1]):
            collector.entries[query, place] = BLANK
        for label in routes[query]:
            ends[label + 1] += 1
    for label in range(len(sizes)):
        ends[label + 1] += ends[label]
    for query in queries:
        for label in routes[query]:
            askers[ends[label]] = query
            ends[label] += 1
    for label in range(len(sizes)):
        start, length = ends[label - 1] if label else 0, (sizes[label] + WIDTH - 1) // WIDTH
        if start < ends[label]:
            scan_panels(panels, firsts[label], length, askers[start : ends[label]], sifter, collector, scorer)
    for at, query in enumerate(queries):
        line, count = collector.entries[query], 0
        while count < len(line) and line[count] != BLANK:
            listed[count], count = slot_of(line[count]), count + 1
        for place in range(2):
            listed[count + place] = slot_of(collector.entries[queries[min(at + 1, len(queries) - 1)], place])
        score_shortlist(query, listed[: count + 2], count, found.slots[query], found.distances[query], scorer)
        # A query's offset is half its square, and the noise of near rows' keys is in proportion to that.
        is_blurred = (
            collector.cutoffs[query] < blur * sifter.queries.terms[OFFSET, query] and found.distances[query, -1] > 0
        )
        found.shares[query] = BLURRED if is_blurred and blur else 1


def _width(k: int, effort: float) -> int:
    """Of a shortlist. Where codes blur near rows, calibration raises the effort, and so this too."""
    return k + 1 + math.ceil(k * effort / 200)


class Ivf(Kind):
    name = "ivf"

    def __init__(self, formula: Formula, centres: Array, lists: Lists, labels: Array, spill_below: float) -> None:
        self._formula, self._centres, self._lists, self._spill_below = formula, centres, lists, spill_below
        self._labels = Growing(labels)  # each slot's two lists, which are the same unless it was spilled
        self._router = Router(centres, formula, lists.placement)

    @classmethod
    def trained(cls, rows: Array, sample: Ids, formula: Formula, count: int, iterations: int) -> Self:
        """With empty lists."""
        centres = _train(rows[sample], formula, count, iterations)
        return cls(formula, centres, Lists(rows, formula, count, coarse=True), np.empty((0, 2), np.uint32), math.nan)

    @classmethod
    def build(cls, rows: Array, formula: Formula, random: np.random.Generator) -> Self:
        count = max(min(int(_LISTS_PER_ROOT * math.sqrt(len(rows))), len(rows) // _FEWEST_ROWS_PER_LIST), 1)
        trials = trial_slots(len(rows))
        others = np.delete(np.arange(len(rows)), trials if 2 * len(trials) < len(rows) else [])
        ivf = cls.trained(
            rows, random.permutation(others)[: count * _TRAINING_ROWS_PER_LIST], formula, count, _ITERATIONS
        )
        ivf.extend(rows, 0, random)
        return ivf

    @classmethod
    def restore(cls, rows: Array, formula: Formula, stored: Stored) -> Self:
        centres = stored.array("centres", rows.dtype, None, rows.shape[1])
        labels = stored.array("labels", np.uint32, len(rows), 2, within=range(len(centres)))
        lists = Lists.restore(rows, formula, len(centres), stored, coarse=True)
        return cls(formula, centres, lists, labels, float(stored.array("spill_below", np.float64, 1)[0]))

    def arrays(self) -> dict[str, Array]:
        own = {"centres": self._centres, "labels": self._labels.array, "spill_below": np.array([self._spill_below])}
        return own | self._lists.arrays()

    @cached_property
    def _filer(self) -> Router:
        formula = _for_means(self._formula)
        return self._router if formula == self._formula else Router(self._centres, formula, self._lists.placement)

    @np.errstate(all="ignore")
    def _choose_lists(self, rows: Array) -> tuple[Array, Array]:
        """Each row's two lists, and how much worse the second suits it than the first."""
        formula, choices = _for_means(self._formula), min(1 + _SPILL_CHOICES, len(self._centres))
        near = self._filer.nearest(self._filer.pack(rows), choices).astype(np.int64)
        lines, power = np.arange(len(rows)), 1 if formula.family == "cosine" else 2
        to_row = paired(rows, self._centres, formula, (lines.repeat(choices), near.ravel())).reshape(near.shape)
        firsts = near[lines, to_row.argmin(axis=1)]
        apart = paired(self._centres, self._centres, formula, (firsts.repeat(choices), near.ravel())).reshape(
            near.shape
        )
        # In units of the square to the first centre. By the law of cosines, `along` is the residuals' product.
        to_row, apart = ((each / to_row.min(axis=1, keepdims=True)) ** power for each in (to_row, apart))
        along = (1 + to_row - apart) / 2
        losses = np.nan_to_num(to_row + _OVERLAP_WEIGHT * along**2, nan=math.inf, posinf=math.inf)
        losses[near == firsts[:, None]] = math.inf
        return np.column_stack([firsts, near[lines, losses.argmin(axis=1)]]), losses.min(axis=1)

    def _spilled_share(self, rows: Array) -> float:
        """What an index may hold is 1.6 times its rows and 200 bytes for each, with a ninth for growth and removals."""
        row_bytes, copy_bytes = rows.shape[1] * rows.itemsize, self._lists.row_bytes
        spare = (
            (1.6 * row_bytes + 200) / 1.11 - row_bytes - 20 - copy_bytes * WIDTH / 2 * len(self._centres) / len(rows)
        )
        return min(max(spare / copy_bytes - 1, 0.0), 1.0)

    def take_in(self, rows: Array, slots: Ids) -> Array:
        """Returns their first lists."""
        parts = [self._choose_lists(rows[part]) for part in np.array_split(slots, len(slots) // _ROWS_AT_ONCE + 1)]
        labels, losses = map(np.concatenate, zip(*parts, strict=True))
        if math.isnan(self._spill_below):
            self._spill_below = float(np.quantile(losses, self._spilled_share(rows), method="lower"))
        labels[:, 1] = np.where(losses < self._spill_below, labels[:, 1], labels[:, 0])
        self._file(rows, slots, labels)
        return labels[:, 0]

    def _file(self, rows: Array, slots: Ids, labels: Ids) -> None:
        spilled = labels[:, 0] != labels[:, 1]
        self._labels.append(labels)
        self._lists.append(rows, np.append(slots, slots[spilled]), np.append(labels[:, 0], labels[spilled, 1]))

    def extend(self, rows: Array, first: int, random: np.random.Generator) -> None:
        self.take_in(rows, np.arange(first, len(rows)))

    def compact(self, rows: Array, kept: Ids, old_rows: Array) -> None:
        labels = self._labels.array[kept].astype(np.int64)
        self._lists, self._labels = self._lists.emptied(rows), Growing.empty(np.uint32, 2)
        self._file(rows, np.arange(len(rows)), labels)

    def _arguments(self, request: Request, packed: Packed, routes: Array, own: Ids, entries: Ids) -> tuple[Any, ...]:
        lists, collector = self._lists, Shortlists(entries, np.empty(len(routes), np.float32))
        blur = 0.0 if self._formula.family == "dot" else BLUR * _CODE_ERROR / math.sqrt(request.queries.shape[1])
        scratch = (
            np.empty(len(lists.sizes) + 1, np.int64),
            np.empty(len(own) * routes.shape[1], np.int64),
            np.empty(entries.shape[1] + 2, np.int64),
        )
        return (
            lists.panels(),
            lists.firsts,
            lists.sizes,
            own,
            routes,
            *scratch,
            lists.sifter(request, packed),
            collector,
            blur,
        )

    def rehearse(self, rows: Array, request: Request, found: Found, tally: Ids) -> list[Callable[[], object]]:
        packed, scorer = self._router.pack(request.queries), scorer_for(request.queries, rows, self._formula)
        routes = np.empty((1, min(math.ceil(request.effort), len(self._centres))), np.int32)
        entries = np.empty((1, _width(request.k, request.effort)), np.int64)
        arguments = *self._arguments(request, packed, routes, packed.ids, entries), found
        return [
            *self._router.rehearse(request.queries, packed, routes),
            bound(_scan, *arguments, scorer._replace(tally=tally)),
        ]

    def _search_batch(self, rows: Array, request: Request, probes: int, found: Found) -> Array:
        queries, lists, count = request.queries, self._lists, len(request.queries)
        packed, scorer = self._router.pack(queries), scorer_for(queries, rows, self._formula)
        routes = self._router.nearest(packed, probes)
        entries = np.empty((count, _width(request.k, request.effort)), np.int64)

        def step(own: Ids) -> None:
            arguments: tuple[Any, ...] = (
                *self._arguments(request, packed, routes, own, entries),
                found,
            )
            run_scoring(partial(_scan, *arguments), scorer)

        order = np.argsort(routes[:, 0], kind="stable")  # queries that lie close go to one thread, and share more lists
        work = np.cumsum(lists.sizes[routes[order]].sum(axis=1) + 1000)
        total, threads = lists.cost(rows.shape[1], work[-1], count), pool.thread_count()
        steps = threads * math.ceil(total / threads / _LONGEST_STEP) if total > 2 * pool.SHORTEST_STEP else 1
        pool.run(step, filter(len, np.split(order, np.searchsorted(work, work[-1] * np.arange(1, steps) / steps))))
        return routes

    def search(self, rows: Array, request: Request) -> Found:
        count, lists = len(request.queries), len(self._centres)
        found, probes = Found.blank(count, request.k), min(math.ceil(request.effort), lists)
        size = max(_PLACES_AT_ONCE // (probes + _width(request.k, request.effort) + rows.shape[1] // 8), 1)
        # Counting each list's eligible rows reads a label for every row, so it is done only under a real filter.
        is_filtered, firsts = np.count_nonzero(request.eligible) < 0.9 * len(rows), self._labels.array[:, 0]
        counts = (
            [np.bincount(each, minlength=lists) for each in (firsts[request.eligible], firsts)] if is_filtered else []
        )
        for start in range(0, count, size):
            part = slice(start, start + size)
            own = request._replace(queries=request.queries[part], hidden=request.hidden[part])
            routes = self._search_batch(rows, own, probes, Found(*(each[part] for each in found)))
            if counts:
                is_blurred = found.shares[part] == BLURRED
                shares = counts[0][routes].sum(axis=1) / np.maximum(counts[1][routes].sum(axis=1), 1)
                found.shares[part] = np.where(is_blurred, BLURRED, shares)
        return found

    def cost(self, rows: Array, queries: int, k: int, effort: float) -> float:
        lists, dims = len(self._centres), rows.shape[1]
        if effort > max(lists, 64):
            return math.inf
        scanning = self._lists.cost(dims, min(effort / lists, 1) * self._lists.sizes.sum(), queries * effort / lists)
        return scanning + self._router.cost(queries) + _width(k, effort) * 5 * scoring_cost(self._formula, dims)
