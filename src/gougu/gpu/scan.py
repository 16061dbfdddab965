"""Screens queries against rows, and gives the pairs that survive their exact distance."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gougu.backends.resident import Resident
from gougu.gpu import kernels
from gougu.gpu.packing import Packed, pack
from gougu.kernels import isa
from gougu.kernels.formulas import Formula
from gougu.kernels.layout import Tile
from gougu.kernels.rows import working_type
from gougu.search.bound import Geometry, place
from gougu.search.scorer import paired

MOST_QUERIES = 1 << 18  # in a batch
_MOST_MARKS = 1 << 31  # bits
_WORDS_AT_ONCE = 1 << 19
_BYTES_PER_WORD = 32 * 100  # if all its pairs are marked, and are then scored and merged
_VALUES_FOR_THE_HOST = 1 << 24


class Hits(NamedTuple):
    """Pairs, by query and then by row."""

    places: Tensor  # in the batch of queries
    queries: Tensor
    rows: Tensor

    def where(self, mask: Tensor) -> "Hits":
        kept = mask.nonzero().squeeze(1)
        return Hits(*(each[kept] for each in self))


@np.errstate(all="ignore")
def distances(queries: Resident, rows: Resident, formula: Formula, left: Tensor, right: Tensor) -> Tensor:
    """For these pairs, the CPU's distances to the last bit."""
    found, settings, dims = left.new_empty(len(left), dtype=torch.float64), kernels.SETTINGS["score"], rows.shape[1]
    if not len(left):
        return found
    sides = (each for side in (queries, rows) for each in (side.tensor, *side.tensor.stride()))
    is_narrow = working_type(queries.like, rows.like) == np.float32
    kernels.score[(math.ceil(len(left) / settings["PAIRS"]),)](
        *sides, dims, left, right, len(left), found, formula.family, is_narrow, **settings
    )
    # float64 rows that are huge, tiny, zero or equal need rescaling, which is left to the routine that knows how.
    for own in found.isnan().nonzero().squeeze(1).split(_VALUES_FOR_THE_HOST // dims + 1):
        if len(own):
            found[own] = torch.from_numpy(paired(queries[left[own]], rows[right[own]], formula)).to(found.device)
    return found


class Scan:
    """Packs both sides. Rows that are kept on the device keep their codes too."""

    def __init__(self, queries: Resident, rows: Resident, formula: Formula) -> None:
        self._sides, self._formula, tile = (queries, rows), formula, Tile(isa.in_use(), formula, "int8", "bounds")
        asked: Any = queries
        data: Any = rows
        kept = {} if rows.kept is None else rows.kept.setdefault((formula, working_type(queries.like)), {})
        if rows.kept is not None and not kept:
            kept["placement"] = place(
                data, tile, np.dtype(np.float32) if queries.like.itemsize < 8 else working_type(data)
            )
        geometry = Geometry(asked, data, tile, kept.get("placement"))
        if "rows" not in kept:
            kept["rows"] = pack(rows, geometry.frame(tile, data, for_queries=False), formula)
        self.rows: Packed = kept["rows"]
        is_alike = queries is rows and formula.family != "dot"
        self.queries = self.rows if is_alike else pack(queries, geometry.frame(tile, asked, for_queries=True), formula)
        self._keys = geometry.keys

    def cutoffs(self, limits: Tensor) -> Tensor:
        ceiling: Any = self._keys.ceiling
        return ceiling(limits).float()

    def distances(self, hits: Hits) -> Tensor:
        return distances(*self._sides, self._formula, hits.queries, hits.rows)


def slab_rows(queries: int, room: int) -> int:
    """How many rows may be screened at once. Listing a word of marks takes sixteen bytes."""
    return max(min(_MOST_MARKS, room) // queries, kernels.SETTINGS["screen"]["ROWS"])


def survivors(queries: Packed, rows: Packed, cutoffs: Tensor, room: int) -> Iterator[Hits]:
    """The pairs that the bound cannot put above their query's cut-off, in pieces that fit in `room` bytes."""
    settings, (count, width) = kernels.SETTINGS["screen"], queries.codes.shape
    tiles = math.ceil(count / settings["QUERIES"]), math.ceil(len(rows.ids) / settings["ROWS"])
    marks = cutoffs.new_empty((count, tiles[1] * settings["ROWS"] // 32), dtype=torch.int32)
    with np.errstate(all="ignore"):
        kernels.screen[(math.prod(tiles),)](
            queries.codes,
            queries.terms,
            cutoffs,
            count,
            rows.codes,
            rows.terms,
            len(rows.ids),
            width,
            marks,
            **settings,
        )
    shifts = torch.arange(32, dtype=torch.int32, device=marks.device)
    for marked in marks.nonzero().split(min(_WORDS_AT_ONCE, room // _BYTES_PER_WORD + 1)):
        places, words = marked.unbind(1)
        at, bits = (marks[places, words, None] >> shifts & 1).nonzero().unbind(1)
        yield Hits(places[at], queries.ids[places[at]], rows.ids[32 * words[at] + bits])
