"""Searches for one query that are set up already, since that takes longer than running them."""

from typing import Any

from gougu.api.results import Neighbors
from gougu.kernels.rows import Array
from gougu.kinds.collection import Collection
from gougu.kinds.searching import Rehearsal

_MOST_FORMS = 8


class Rehearsals:
    """They hold until the collection changes. Each is lent to one thread at a time."""

    def __init__(self) -> None:
        self._idle: dict[tuple[Any, ...], list[Rehearsal]] = {}

    def notice(self, collection: Collection, k: int, query: Array) -> None:
        """Set up a form of query when it comes for the second time."""
        if len(self._idle) > _MOST_FORMS:
            self._idle = {}
        if (form := (k, query.dtype, query.shape)) not in self._idle:
            self._idle[form] = []
        elif not self._idle.get(form) and query.dtype.kind in "fiu" and query.itemsize <= 8:
            self._idle.setdefault(form, []).append(Rehearsal(collection, k, query.dtype))

    def run(self, collection: Collection, k: int, query: Array) -> Neighbors | None:
        try:
            idle = self._idle[k, query.dtype, query.shape]
            rehearsal = idle.pop()
        except LookupError:
            return None
        found = None
        if rehearsal.run(query):
            ids, distances = collection.shelf.ids[rehearsal.slots], rehearsal.distances.copy()
            ids, distances = (ids, distances) if query.ndim == 1 else (ids[None], distances[None])
            found = Neighbors(ids, distances, collection.formula.similarity(distances))
        idle.append(rehearsal)
        return found
