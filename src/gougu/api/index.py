"""`Index`."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from gougu.api import space_file
from gougu.api.device import engine_for
from gougu.api.ids import UnknownIdError, as_ids, filter_mask, is_one_id, require_distinct, settled
from gougu.api.index_inputs import as_queries, as_samples, as_wishes, preprocesses
from gougu.api.index_mirror import Mirror, require_fit
from gougu.api.index_rehearsals import Rehearsals
from gougu.api.inputs import (
    MOST_SPARSE_DIMS,
    Input,
    aligned,
    as_collection,
    as_input,
    check_shape,
    require_count,
    require_finite,
    require_representable,
)
from gougu.api.results import Neighbors, Pairs
from gougu.api.space import AnyMetric, Space, base_metric, fitted, prepared
from gougu.backends.engine import CPU
from gougu.kernels.rows import AnyRows, Array, Ids, NotFiniteError, in_form_of
from gougu.kernels.sparse import Sparse
from gougu.kinds.choice import KINDS
from gougu.kinds.collection import Collection
from gougu.kinds.kind import MOST_APPROXIMATE_DIMS
from gougu.kinds.searching import Eligible, find_nearest, find_within
from gougu.kinds.shortlist import MOST_SLOTS
from gougu.search.scorer import EVERY_ROW
from gougu.space.metrics import Metric
from gougu.storage import container
from gougu.storage.container import Stored, prefixed
from gougu.storage.ids import ABSENT
from gougu.storage.lock import ReadWriteLock
from gougu.storage.shelf import Shelf


class Index:
    """Rows to search again and again, under ids of your own, with the metric kept beside them.

    It is exact unless you name a `recall` under 1, or an approximate `kind`: "ivf", "hnsw" or "lsh", whose recall is
    0.95 by default. The search effort is then set by measuring against exact search, on your sample `queries` or
    else on rows held out in turn, and again as the rows change. "flat" and "kdtree" are exact, and "auto" chooses.

    With `device="cuda"`, a flat index is searched on a GPU.

    Any number of threads may search and write. `metadata` is a dict of your own, which is saved as JSON.

    >>> index = Index([[1, 0], [0, 1], [3, 4]], ["east", "north", "between"], metric="cosine")
    >>> index.search([1, 2], k=2).ids.tolist()
    ['between', 'north']
    >>> index.remove("between")
    >>> index.search([1, 2], k=2).ids.tolist()
    ['north', 'east']
    """

    def __init__(
        self,
        data: Any = None,
        ids: Any = None,
        *,
        metric: AnyMetric,
        recall: float | None = None,
        kind: str = "auto",
        queries: Any = None,
        seed: int = 0,
        device: Any = None,
    ) -> None:
        self._base = base_metric(metric)
        may_be_flat = kind in ("auto", "flat") and recall in (None, 1)
        self._engine = engine_for(device, self._base, data if may_be_flat else None)
        self._mirror: Mirror | None = None
        kind = "flat" if may_be_flat and self._engine is not CPU else kind
        self._metric = copy.copy(metric) if isinstance(metric, Space) else self._base
        self._wishes = as_wishes(kind, recall, seed, self._base)
        require_fit(self._engine, self._wishes)
        self._collection: Collection | None = None  # until the first row
        self._dims: int | None = None
        self._names: tuple[Any, ...] = ()
        self._next_id, self._lock = 0, ReadWriteLock()
        self._rehearsals = Rehearsals()
        self.metadata: dict[str, Any] = {}
        if isinstance(data, int):
            raise ValueError("an Index learns its dimensions from its rows; for an empty one, give the metric alone")
        given = None if data is None else as_collection("data", data)
        if given and len(given.rows):
            self._write(given, ids, replacing=False, samples=queries)
            return
        if isinstance(metric, Space) and metric.needs_fitting:
            raise ValueError("an empty Index cannot fit its Space; give it data, or fit the Space on a sample first")
        if queries is not None or (ids is not None and len(as_ids("ids", ids, None))):
            raise ValueError("an empty Index takes no ids or queries; add rows, and then call calibrate(queries)")
        self._dims, self._names = (given.rows.shape[1], given.names) if given else (None, ())

    def __len__(self) -> int:
        return self._collection.shelf.live if self._collection else 0

    def __contains__(self, id: Any) -> bool:
        with self._lock, suppress(ValueError):
            return is_one_id(id) and bool(self._slots("id", id)[1][0] != ABSENT)
        return False

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} rows: metric={self._metric!r}, kind={self.kind!r}, recall={self.recall:.3f}>"

    @property
    def metric(self) -> Metric | Space:
        return copy.copy(self._metric)

    @property
    def dimensions(self) -> int | None:
        return self._dims

    @property
    def kind(self) -> str:
        """The kind in use. Under "auto" it may change as the rows do."""
        with self._lock:
            built, wished = self._collection and self._collection.kind, self._wishes.kind
        return built.name if built else "flat" if wished == "auto" else wished

    @property
    def recall(self) -> float:
        """As measured at k=10. It is 1 if searches are exact."""
        with self._lock:
            return self._collection.recall if self._collection else 1.0

    @property
    def target_recall(self) -> float:
        return self._wishes.recall

    @property
    def ids(self) -> Array:
        """In the order in which their rows were written."""
        with self._lock:
            return (
                self._collection.shelf.ids[self._collection.shelf.alive] if self._collection else np.empty(0, np.int64)
            )

    def add(self, vectors: Any, ids: Any = None) -> Array:
        """Add rows (n, d), or one (d,), and return their ids. By default those count on from the largest so far."""
        return self._write(as_input("vectors", vectors), ids, replacing=False)

    def upsert(self, vectors: Any, ids: Any) -> None:
        """Add rows, in place of any that have these ids."""
        if ids is None:
            raise ValueError("upsert needs the ids; to have new ones made, use add")
        self._write(as_input("vectors", vectors), ids, replacing=True)

    def remove(self, ids: Any) -> None:
        """Remove one id or many. If any is unknown, that is a `KeyError`, and none is removed."""
        ids = settled(ids)
        with self._changing():
            slots = np.unique(self._known_slots(ids))
            if self._collection and len(slots):
                self._collection.change([], EVERY_ROW, slots)

    def get(self, ids: Any) -> Any:
        """A copy of the rows before any preprocessing, as floats: (n, d), or (d,) for one id."""
        ids = settled(ids)
        with self._lock:
            slots = self._known_slots(ids)
            rows = self._collection.shelf.originals[slots] if self._collection else np.empty((0, self._dims or 0))
        return Input("ids", rows, is_one_id(ids)).shaped_like_it(rows)

    def calibrate(self, queries: Any = None, *, recall: float | None = None) -> float:
        """Set the effort anew, for sample queries or another target, both of which are kept. Returns the recall."""
        with self._changing():
            target = self._wishes.recall if recall is None else recall
            wishes = as_wishes(self._wishes.kind, target, self._wishes.seed, self._base)
            require_fit(self._engine, wishes)
            if collection := self._collection:
                samples = collection.samples
                if queries is not None:
                    samples = as_samples(queries, self._metric, collection.shelf.rows, self._names)
                collection.recalibrate(wishes, samples)
            elif queries is not None:
                raise ValueError("an empty Index has nothing to measure; add rows first")
            self._wishes = wishes
        return self.recall

    def search(self, queries: Any, k: int = 10, *, only: Any = None, exclude: Any = None) -> Neighbors:
        """The `k` nearest rows to each of `queries` (m, d) or (d,), among the ids in `only` and not in `exclude`.

        There are always min(k, eligible rows) results, with true distances. Filters may hold unknown ids.
        """
        if only is not None or exclude is not None:
            only, exclude = settled(only), settled(exclude)
        if self._engine is not CPU and (found := self._search_mirror(queries, require_count("k", k), only, exclude)):
            return found
        may_rehearse = only is None is exclude and type(queries) is np.ndarray and type(k) is int
        if may_rehearse:
            with self._lock:
                if self._collection and (found := self._rehearsals.run(self._collection, k, queries)):
                    return found
        k, given = require_count("k", k), as_input("queries", queries)
        with self._lock:
            collection, (asked, eligible) = self._collection, self._question(given, only, exclude)
            if collection and may_rehearse and len(asked) == 1 and not preprocesses(self._metric):
                self._rehearsals.notice(collection, k, queries)
            if collection and eligible.rows and len(asked):
                try:
                    slots, distances = find_nearest(collection, asked, min(k, eligible.rows), eligible)
                except NotFiniteError:
                    raise self._fault(given) from None
            else:
                require_finite(given)
                shape = len(given.rows), min(k, eligible.rows)
                slots, distances = np.empty(shape, np.int64), np.empty(shape)
            ids = collection.shelf.ids[slots] if collection else slots
        return self._neighbours(ids, distances, given.is_single)

    def _mirrored(self, queries: Any, only: Any, exclude: Any) -> tuple[Mirror, Input[Any], Eligible, Array] | None:
        """None if there is nothing to search, which needs no GPU. The caller holds the lock."""
        if not self._collection:
            return None
        shelf = self._collection.shelf
        assert isinstance(shelf.rows, np.ndarray)
        mirror = self._mirror = self._mirror or Mirror(shelf.rows, self._metric, self._names, self._engine)
        asked, eligible = mirror.queries(queries), self._eligible(shelf, only, exclude)
        return (mirror, asked, eligible, shelf.ids) if len(asked.rows) and eligible.rows else None

    def _search_mirror(self, queries: Any, k: int, only: Any, exclude: Any) -> Neighbors | None:
        with self._lock:
            if not (job := self._mirrored(queries, only, exclude)):
                return None
            mirror, asked, eligible, ids = job
            slots, distances = mirror.nearest(asked, min(k, eligible.rows), eligible)
            return self._neighbours(ids[slots], distances, asked.is_single)

    def _neighbours(self, ids: Array, distances: Array, is_single: bool) -> Neighbors:
        ids, distances = (ids[0], distances[0]) if is_single else (ids, distances)
        return Neighbors(ids, require_representable(distances), self._base.similarities(distances))

    def within(
        self,
        queries: Any,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        only: Any = None,
        exclude: Any = None,
    ) -> Pairs:
        """The pairs that meet the threshold. `left` counts the queries, and `right` holds ids."""
        limit, only, exclude = self._base.max_distance(max_distance, min_similarity), settled(only), settled(exclude)
        if self._engine is not CPU:
            with self._lock:
                if job := self._mirrored(queries, only, exclude):
                    left, slots, distances = job[0].within(job[1], limit, job[2])
                    return self._pairs(left, job[3][slots], distances)
        require_finite(given := as_input("queries", queries))
        with self._lock:
            collection, (asked, eligible) = self._collection, self._question(given, only, exclude)
            if not (collection and eligible.rows and len(asked)):
                return replace(Pairs.none(), right=collection.shelf.ids[:0].copy()) if collection else Pairs.none()
            left, slots, distances = find_within(collection, asked, limit, eligible)
            return self._pairs(left, collection.shelf.ids[slots], distances)

    def _pairs(self, left: Ids, ids: Array, distances: Array) -> Pairs:
        return Pairs(left, ids, require_representable(distances), self._base.similarities(distances))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which takes the place of any old one only once it is whole and on disk."""
        with self._lock:
            container.save(Path(path), "index", *self._stored_form())

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, device: Any = None) -> Self:
        """Map a saved index into memory, once its checksums hold. Changes reach the file only through `save`."""
        with container.opened(Path(path), "index") as stored:
            index = cls._restore(stored)
        index._engine = engine_for(device, index._base)
        require_fit(index._engine, index._wishes, index._collection.shelf.rows if index._collection else None)
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            facts, arrays = self._stored_form()
            return type(self)._restore, (Stored(facts, {name: array.copy() for name, array in arrays.items()}),)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock.writing():
            self._rehearsals, self._mirror = Rehearsals(), None
            yield

    def _stored_form(self) -> tuple[dict[str, Any], dict[str, Array]]:
        if not isinstance(self.metadata, dict):
            raise ValueError(f"metadata must be a dict, not {type(self.metadata).__name__}")
        metric, steps = space_file.stored_form(self._metric)
        facts: dict[str, Any] = {
            "metric": metric,
            "wishes": asdict(self._wishes),
            "dimensions": self._dims,
            "next_id": self._next_id,
        }
        facts |= {"columns": space_file.plain_names(self._names), "metadata": self.metadata}
        if not self._collection:
            return facts, prefixed("space", steps)
        return facts | self._collection.facts(), prefixed("space", steps) | self._collection.arrays()

    @classmethod
    def _restore(cls, stored: Stored) -> Self:
        facts = stored.facts
        index = cls(metric=space_file.restore(facts["metric"], stored.part("space")), **facts["wishes"])
        index._dims = facts["dimensions"] and require_count("dimensions", facts["dimensions"])
        check_shape("the index", (0, index._dims or 1), MOST_SPARSE_DIMS)
        index._names = space_file.names_from(facts["columns"])
        index._next_id = int(facts["next_id"])
        index.metadata = dict(facts["metadata"])
        if "alive" in stored:
            shelf = Shelf.restore(stored, require_count("dimensions", index._dims), preprocesses(index._metric))
            index._collection = Collection.restore(stored, shelf, index._base.formula, index._wishes)
        return index

    @staticmethod
    def _fault(given: Input) -> Exception:
        require_finite(given)
        return RuntimeError("the queries or the index's file changed while they were being read")

    def _slots(self, name: str, ids: Any) -> tuple[Array, Ids]:
        shelf = self._collection.shelf if self._collection else None
        wanted = as_ids(name, ids, shelf.ids if shelf else None)
        return wanted, shelf.slots_of(wanted) if shelf else np.full(len(wanted), ABSENT)

    def _known_slots(self, ids: Any) -> Ids:
        wanted, slots = self._slots("ids", ids)
        if unknown := wanted[slots == ABSENT].tolist():
            others = f" or {len(unknown) - 1:,} more of these" if unknown[1:] else ""
            raise UnknownIdError(f"the index has no row with the id {unknown[0]!r}{others}")
        return slots

    def _eligible(self, shelf: Shelf, only: Any, exclude: Any) -> Eligible:
        if only is None and exclude is None:
            return Eligible(shelf.alive, shelf.live)
        mask = shelf.alive & filter_mask(len(shelf.alive), only, exclude, lambda name, ids: self._slots(name, ids)[1])
        return Eligible(mask, int(np.count_nonzero(mask)))

    def _question(self, given: Input, only: Any, exclude: Any) -> tuple[AnyRows, Eligible]:
        if self._dims:
            given = aligned(given, "the index", self._dims, self._names)
        if not self._collection:
            return given.rows, Eligible(EVERY_ROW, 0)
        shelf = self._collection.shelf
        return as_queries(given, self._metric, shelf.rows), self._eligible(shelf, only, exclude)

    def _check_room(self, given: Input) -> None:
        kind, is_first = self._wishes.kind, not self._collection
        require_fit(self._engine, self._wishes, given.rows if is_first else None)
        if is_first and isinstance(given.rows, Sparse) and kind not in ("auto", "flat"):
            raise ValueError(f"kind {kind!r} cannot hold sparse rows; the kind that can is 'flat'")
        if kind != "auto" and not KINDS[kind].is_exact and given.rows.shape[1] > MOST_APPROXIMATE_DIMS:
            raise ValueError(f"kind {kind!r} holds at most {MOST_APPROXIMATE_DIMS:,} dimensions; use 'flat'")
        if 1.1 * len(self) + len(given.rows) > MOST_SLOTS:
            raise ValueError(f"an index holds at most {int(MOST_SLOTS / 1.1):,} rows")

    def _ids_for(self, count: int, ids: Any, replacing: bool) -> tuple[Array, Ids]:
        """The new rows' ids, and the slots that they replace."""
        if ids is None and self._collection and self._collection.shelf.ids.dtype.hasobject:
            raise ValueError("this index's ids are texts, which cannot be made up; pass ids")
        wanted, slots = self._slots("ids", range(self._next_id, self._next_id + count) if ids is None else ids)
        if len(wanted) != count:
            raise ValueError(f"there are {len(wanted):,} ids for {count:,} rows; give one for each")
        require_distinct("ids", wanted)
        taken = slots != ABSENT
        if not replacing and taken.any():
            raise ValueError(
                f"the index already has the id {wanted[taken].tolist()[0]!r}; to replace its row, use upsert"
            )
        return wanted, slots[taken]

    def _write(self, given: Input, ids: Any, *, replacing: bool, samples: Any = None) -> Array:
        ids = settled(ids)
        with self._changing():
            collection = self._collection
            if self._dims:
                given = aligned(given, "the index", self._dims, self._names)
            self._check_room(given)
            require_finite(given)
            wanted, replaced = self._ids_for(len(given.rows), ids, replacing)
            if not len(wanted):
                return wanted
            if collection:
                given = replace(given, rows=in_form_of(collection.shelf.rows, given.rows))
            metric = fitted(self._metric, given)
            forms = [prepared(metric, given)[0].rows, given.rows] if preprocesses(metric) else [given.rows]
            if not collection:
                collection = Collection(Shelf.like(forms, wanted), self._base.formula, self._wishes)
                names = self._names or given.names
                collection.samples = (
                    None if samples is None else as_samples(samples, metric, collection.shelf.rows, names)
                )
                self._collection, self._metric, self._dims, self._names = collection, metric, given.rows.shape[1], names
            if not wanted.dtype.hasobject:
                self._next_id = max(self._next_id, int(wanted.max()) + 1)
            collection.change(forms, wanted, replaced)
        return wanted.copy()
