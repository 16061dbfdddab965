"""A flat index's rows on a GPU. The index keeps its own, with the ids, so this is made anew after each change."""

from dataclasses import replace
from typing import Any

import numpy as np

from gougu.api.inputs import Input, aligned, check_shape, naming_bad_rows
from gougu.api.search import joined, while_they_fit
from gougu.api.sharded import alike, as_streamable
from gougu.api.space import AnyMetric, base_metric, prepared
from gougu.backends import nearest, threshold
from gougu.backends.budget import budget
from gougu.backends.engine import CPU, Engine
from gougu.backends.shards import Shards
from gougu.kernels.layout import MOST_CODED_DIMS
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.kinds.collection import Wishes
from gougu.kinds.searching import Eligible


def require_fit(engine: Engine, wishes: Wishes, rows: AnyRows | None = None) -> None:
    if engine is CPU:
        return
    if wishes.kind not in ("auto", "flat") or wishes.recall < 1:
        raise ValueError(f"a GPU serves the exact kind 'flat', and not {wishes.kind!r} at recall {wishes.recall:g}")
    if isinstance(rows, Sparse):
        raise ValueError("these rows are sparse, and a GPU serves dense ones; use device='cpu'")
    if rows is not None:
        check_shape("the index", rows.shape, MOST_CODED_DIMS)


class Mirror:
    def __init__(self, rows: Array, metric: AnyMetric, names: tuple[Any, ...], engine: Engine) -> None:
        shards = replace(Shards.of(rows, budget()), engine=engine).settled(is_ours=True)
        self._rows, self._metric, self._engine = Input("the index", shards, False, names), metric, engine

    def queries(self, value: Any) -> Input[Any]:
        asked = as_streamable("queries", value, may_be_single=True, engine=self._engine)
        asked = alike(self._rows, aligned(asked, "the index", self._rows.rows.dims, self._rows.names))[1] or asked
        return prepared(self._metric, asked)[0]

    def nearest(self, asked: Input[Any], k: int, eligible: Eligible) -> list[Array]:
        formula = base_metric(self._metric).formula
        with naming_bad_rows(asked):
            return joined(nearest.nearest(self._rows.rows, asked.rows, k, formula, None, eligible.mask))

    def within(self, asked: Input[Any], limit: float, eligible: Eligible) -> tuple[Ids, Ids, Array]:
        pieces = threshold.stream(self._rows.rows, asked.rows, limit, base_metric(self._metric).formula, None)
        with naming_bad_rows(asked):
            left, slots, distances = joined(while_they_fit(pieces))
        kept = np.flatnonzero(eligible.mask[slots])
        return left[kept], slots[kept], distances[kept]
