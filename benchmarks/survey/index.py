"""`Index`, with ids that are strings, which beside FAISS take a list and a dict."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np
import polars as pl

import gougu as gg
from benchmarks.race import Entrants, Race
from benchmarks.survey.inputs import MODELS, Shape, floats, path, race, rows_of

_WRITES = 10  # so that the upkeep which some of them set off is counted


class _Faiss:
    """As much of `Index` as the races use."""

    def __init__(self, rows: np.ndarray, ids: list[str]) -> None:
        self._index, self._ids = faiss.IndexIDMap2(faiss.IndexFlatL2(rows.shape[1])), ids
        self._index.add_with_ids(floats(rows), np.arange(len(rows)))
        self._numbers = {id: row for row, id in enumerate(ids)}

    def _numbered(self, ids: list[str]) -> np.ndarray:
        return np.array([self._numbers[id] for id in ids])

    def search(self, queries: np.ndarray, only: list[str] | None = None) -> Any:
        chosen = only and faiss.SearchParameters(sel=faiss.IDSelectorBatch(self._numbered(only)))
        return [[self._ids[row] for row in line] for line in self._index.search(floats(queries), 10, params=chosen)[1]]

    def within(self, queries: np.ndarray, max_distance: float) -> Any:
        return [self._ids[row] for row in self._index.range_search(floats(queries), max_distance**2)[2]]

    def get(self, ids: list[str]) -> np.ndarray:
        return self._index.reconstruct_batch(self._numbered(ids))

    def upsert(self, rows: np.ndarray, ids: list[str]) -> None:
        self._index.remove_ids(numbers := self._numbered(ids))
        self._index.add_with_ids(floats(rows), numbers)

    def save(self, name: str) -> None:
        faiss.write_index(self._index, name)
        pl.DataFrame({"id": self._ids}).write_ipc(f"{name}.ids")

    @staticmethod
    def open(name: str) -> Any:
        return faiss.read_index(name), {id: row for row, id in enumerate(pl.read_ipc(f"{name}.ids")["id"])}


def _exact(shape: Shape, step: str) -> Entrants:
    rows, queries, ids = rows_of(shape), rows_of(shape, 200, 1), [f"doc-{row}" for row in range(shape[0])]
    limit = float(np.median(gg.knn(rows, queries, metric="euclidean").distances))

    def runner(build: Callable[..., Any], file: str) -> Callable[[], object]:
        index, turns = build(rows, ids), itertools.count()
        index.save(file)

        def upsert(every: int) -> None:
            for start in itertools.islice(turns, _WRITES):
                index.upsert(rows[start % every :: every], ids[start % every :: every])

        return {
            "build": lambda: build(rows, ids),
            "search": lambda: index.search(queries),
            "search among a tenth": lambda: index.search(queries, only=ids[::10]),
            "`within`": lambda: index.within(queries, max_distance=limit),
            "get a tenth": lambda: index.get(ids[::10]),
            "upsert one row": lambda: upsert(len(rows)),
            "upsert a hundredth": lambda: upsert(100),
            "upsert a tenth": lambda: upsert(10),
            "save": lambda: index.save(file),
            "open": lambda: type(index).open(file),
        }[step]

    ours = runner(partial(gg.Index, metric="euclidean"), path("index.gougu"))
    return Entrants(ours, {"FAISS": runner(_Faiss, path("index.faiss"))}, calls=_WRITES if "upsert" in step else 1)


def _approximate(shape: Shape) -> Entrants:
    """FAISS's lists, with the fewest probes that reach the recall which gougu's own calibration does."""
    rows, queries = gg.normalize(rows_of(shape)), gg.normalize(rows_of(shape, 2000, 1))
    truth, ours = gg.knn(rows, queries, metric="cosine").ids, gg.Index(rows, metric="cosine", recall=0.95)
    lists = 2 ** round(math.log2(2 * math.sqrt(len(rows))))
    theirs = faiss.index_factory(shape[1], f"IVF{lists},PQ{shape[1] // 2}x4fs,RFlat")
    theirs.train(rows)
    theirs.add(rows)
    theirs.k_factor = 4

    def recall(ids: np.ndarray) -> float:
        return float((ids[:, :, None] == truth[:, None]).any(axis=2).mean())

    wanted, probed = recall(ours.search(queries).ids), faiss.extract_index_ivf(theirs)
    while recall(theirs.search(queries, 10)[1]) < wanted and probed.nprobe < lists:
        probed.nprobe += 1 + probed.nprobe // 10
    return Entrants(partial(ours.search, queries), {"FAISS IVF-PQ": partial(theirs.search, queries, 10)})


def races() -> Iterator[Race]:
    reading = "search", "search among a tenth", "`within`", "get a tenth"
    for step in "build", *reading, "upsert one row", "upsert a hundredth", "upsert a tenth", "save", "open":
        for shape in (300_000, 97, "float32"), (20_000, 1536, "float16"):
            yield race(f"`Index`, {step}", _exact, shape, step)
    for shape in MODELS:
        yield race("`Index`, search at recall 0.95", _approximate, shape)
