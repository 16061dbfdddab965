"""One block's work, on the GPU."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from gougu.backends.engine import Engine
from gougu.backends.resident import Resident
from gougu.gpu import kernels, scan
from gougu.gpu.scan import Hits, Scan
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids, working_type
from gougu.search import groups
from gougu.search.lines import NOBODY
from gougu.search.scorer import EVERY_ROW, as_ids
from gougu.search.threshold import Found, TooManyPairsError

Method = TypeVar("Method", bound=Callable[..., Any])

_GROWTH = 3  # each slab of rows is screened with the cut-offs from a third as many
_MOST_NEIGHBOURS = 1 << 23  # in a batch
_SHARE_FOR_A_BLOCK = 1 / 5  # of the free memory: two blocks, their codes, the marks and the pairs must fit
_UPLOADED_TYPES = np.float16, np.float32, np.float64, np.int8, np.uint8


def _on_its_device(method: Method) -> Method:
    """Triton launches on the current device."""

    @functools.wraps(method)
    def run(self: "GpuEngine", *arguments: Any) -> Any:
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            return method(self, *arguments)

    return cast(Method, run)


def _merged(ids: Tensor, distances: Tensor, hits: Hits, found: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's k best, by distance and then by row."""
    (count, k), kept = ids.shape, (found <= distances[hits.places, -1]).nonzero().squeeze(1)
    lines = torch.arange(count, device=ids.device)
    pairs = (ids.ravel(), hits.rows), (distances.ravel(), found), (lines.repeat_interleave(k), hits.places)
    rows, apart, places = keys = [torch.cat([old, new[kept]]) for old, new in pairs]
    order = torch.arange(len(rows), device=ids.device)
    for key in keys:
        order = order[key[order].sort(stable=True).indices]
    best = order[torch.searchsorted(places[order], lines)[:, None] + torch.arange(k, device=ids.device)]
    return rows[best], apart[best]


@dataclass(frozen=True)
class GpuEngine(Engine):
    device: torch.device
    largest_block: int

    @staticmethod
    def on(name: str) -> "GpuEngine":
        if kernels.IS_INTERPRETED:
            return GpuEngine(torch.device("cpu"), Engine.largest_block)
        if not torch.cuda.is_available() or torch.version.hip:
            cause = "finds no NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
            raise ValueError(f"device={name!r} needs a GPU, and this PyTorch {cause}; leave it out to use the CPU")
        number = int(name.partition(":")[2] or torch.cuda.current_device())
        if number >= torch.cuda.device_count():
            raise ValueError(f"there is no device {name!r}; the last is cuda:{torch.cuda.device_count() - 1}")
        if torch.cuda.get_device_capability(number) < (8, 0):
            raise ValueError(f"{torch.cuda.get_device_name(number)} is too old; gougu needs compute capability 8.0")
        idle = torch.cuda.memory_reserved(number) - torch.cuda.memory_allocated(number)
        free = torch.cuda.mem_get_info(number)[0] + idle
        return GpuEngine(torch.device("cuda", number), int(free * _SHARE_FOR_A_BLOCK))

    def _tensor(self, values: Array) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
            # NumPy calls an axis of one entry contiguous whatever its stride, and PyTorch refuses a negative one.
            is_plain = values.flags.c_contiguous and min(values.strides) >= 0
            return torch.from_numpy(values if is_plain else values.copy()).to(self.device, copy=True)

    def holds(self, value: Any) -> bool:
        return isinstance(value, Tensor) and (value.is_cuda or value.device == self.device)

    def placed(self, rows: Any) -> Resident:
        if isinstance(rows, Resident):
            return rows if rows.tensor.device == self.device else Resident(rows.tensor.to(self.device))
        return Resident(self._tensor(rows if rows.dtype in _UPLOADED_TYPES else rows.astype(working_type(rows))))

    def _scan(self, queries: Any, rows: Any, formula: Formula) -> Scan:
        """Without one side, the other is scanned against itself."""
        sides = [self.placed(each) for each in (queries, rows) if each is not None]
        return Scan(sides[0], sides[-1], formula)

    def _nearest(
        self, rows: Any, queries: Any, k: int, formula: Formula, among: Ids, limits: Array | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        own = self._scan(queries, rows, formula)
        data = own.rows.only(self._tensor(among)) if len(among) else own.rows
        size = max(min(scan.MOST_QUERIES, _MOST_NEIGHBOURS // k), 1)
        for first in range(0, len(own.queries.ids), size):
            batch = own.queries.only(slice(first, first + size))
            ids = batch.ids.new_full((len(batch.ids), k), NOBODY)
            distances = torch.full_like(ids, 0, dtype=torch.float64) + (
                math.inf if limits is None else self._tensor(limits[first : first + size, None])
            )
            start, stop = 0, _GROWTH * k if distances.isinf().any() else len(data.ids)
            while start < len(data.ids):
                stop = min(stop, start + scan.slab_rows(len(ids), self.largest_block))
                cutoffs = own.cutoffs(distances[:, -1])
                if start > k and formula.family != "minkowski":  # a zero query ties with every row, so it is done
                    cutoffs[batch.is_zero] = -math.inf
                for hits in scan.survivors(batch, data.only(slice(start, stop)), cutoffs, self.largest_block):
                    hits = hits.where(hits.queries != hits.rows) if queries is None else hits
                    ids, distances = _merged(ids, distances, hits, own.distances(hits))
                start, stop = stop, _GROWTH * stop
            yield ids, distances

    @_on_its_device
    def nearest(
        self, rows: Any, queries: Any, k: int, formula: Formula, among: Ids = EVERY_ROW, limits: Array | None = None
    ) -> tuple[Ids, Array]:
        ids, distances = (
            torch.cat(each).cpu().numpy()
            for each in zip(*self._nearest(rows, queries, k, formula, among, limits), strict=True)
        )
        return ids, distances

    def nearest_across(self, left: Any, right: Any, k: int, formula: Formula, limits: Array) -> list[tuple[Ids, Array]]:
        left, right = self.placed(left), self.placed(right)
        sides = (right, left, limits[: len(left)]), (left, right, limits[len(left) :])
        return [self.nearest(rows, asked, min(k, len(rows)), formula, EVERY_ROW, own) for rows, asked, own in sides]

    def _near(self, own: Scan, part: range | Ids, limit: float, is_self_join: bool) -> Iterator[Hits]:
        """The pairs that may be within the limit."""
        size = scan.MOST_QUERIES // (16 if is_self_join else 1)  # a batch skips the rows before its first
        for first in range(0, len(part), size):
            batch = own.queries.only(self._tensor(as_ids(part[first : first + size])))
            cutoffs = own.cutoffs(torch.full_like(batch.ids, limit, dtype=torch.float64))
            step = scan.slab_rows(len(batch.ids), self.largest_block)
            for start in range(part[first] + 1 if is_self_join else 0, len(own.rows.ids), step):
                for hits in scan.survivors(
                    batch, own.rows.only(slice(start, start + step)), cutoffs, self.largest_block
                ):
                    yield hits.where(hits.queries < hits.rows) if is_self_join else hits

    @_on_its_device
    def pairs(
        self, left: Any, right: Any, part: range | Ids, limit: float, formula: Formula, most: float
    ) -> list[Found]:
        own, pieces, total = self._scan(left, right, formula), [], 0
        for hits in self._near(own, part, limit, right is None):
            meets = (found := own.distances(hits)) <= limit
            queries, rows, distances = (each[meets].cpu().numpy() for each in (hits.queries, hits.rows, found))
            pieces.append(Found(queries.astype(np.uint32), rows.astype(np.uint32), distances))
            if (total := total + len(rows)) > most:
                raise TooManyPairsError
        return pieces

    @_on_its_device
    def forest(self, left: Any, right: Any, limit: float, formula: Formula) -> Ids:
        own, shift = self._scan(left, right, formula), 0 if right is None else len(left)
        parents = np.arange(shift + len(own.rows.ids))
        labels, links_since = self._tensor(parents), 0
        for hits in self._near(own, range(len(left)), limit, right is None):
            hits = hits.where(labels[hits.queries] != labels[hits.rows + shift])
            links = torch.stack([hits.queries, hits.rows + shift])[:, own.distances(hits) <= limit]
            groups.join(parents, np.array(links.cpu().numpy(), order="C"))
            if (links_since := links_since + links.shape[1]) > len(parents):  # so that a crowd is not scored again
                groups.number_groups(numbers := parents.copy())
                labels, links_since = self._tensor(numbers), 0
        return parents

    @_on_its_device
    def gaps(self, leaders: Array, formula: Formula, rows: Any, labels: Ids) -> Array:
        pairs = self._tensor(labels).expand(len(rows)).contiguous(), torch.arange(len(rows), device=self.device)
        return scan.distances(self.placed(leaders), self.placed(rows), formula, *pairs).cpu().numpy()

    @_on_its_device
    def assign(
        self, rows: Any, centres: Array, formula: Formula, factors: Array | None
    ) -> tuple[Array, Array, Array | None]:
        rows, (clusters, dims), settings = self.placed(rows), centres.shape, kernels.SETTINGS["add_up"]
        found = self._nearest(centres, rows, 1, formula, EVERY_ROW, None)
        labels, distances = (torch.cat(each).ravel() for each in zip(*found, strict=True))
        if factors is None:
            return labels.cpu().numpy(), distances.cpu().numpy(), None
        ordered, members = labels.sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(clusters + 1, device=self.device))
        sums, weights = distances.new_empty((clusters, dims)), self._tensor(factors).expand(len(rows)).contiguous()
        with np.errstate(all="ignore"):
            kernels.add_up[(clusters, math.ceil(dims / settings["COLUMNS"]))](
                rows.tensor, *rows.tensor.stride(), dims, members, starts, weights, sums, **settings
            )
        return labels.cpu().numpy(), distances.cpu().numpy(), sums.cpu().numpy()
