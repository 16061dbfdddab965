"""The caller's ids in a file, and the way from them to slots."""

import json
import threading
from itertools import count, repeat

import numpy as np

from gougu.kernels.rows import Array, Ids
from gougu.storage.container import Stored, require

ABSENT = -1


def ids_as_arrays(ids: Array) -> dict[str, Array]:
    if not ids.dtype.hasobject:
        return {"ids": ids}
    return {"text_ids": np.frombuffer(json.dumps(ids.tolist(), separators=(",", ":")).encode(), np.uint8)}


def restore_ids(stored: Stored) -> Array:
    if "ids" in stored:
        return stored.array("ids", np.int64, None)
    texts = json.loads(stored.array("text_ids", np.uint8, None).tobytes())
    require(set(map(type, texts)) <= {str}, "its ids are broken")
    return np.array(texts, object)


class Directory:
    """Finds the latest slot that has each id. It reads the ids when it is asked, and only those that are new to it.

    Whole numbers are found by bisection, which takes no memory if they rise. The newest, and all texts, are in a dict.
    """

    def __init__(self) -> None:
        self._sorted: tuple[Array, Ids | None] = np.empty(0, np.int64), None  # the first ids in order, and their slots
        self._recent: dict[int | str, int] = {}  # slots as they would be if no gap had been closed
        self._closed: Ids = np.empty(0, np.int64)  # those gaps, in order
        self._known = 0
        self._lock = threading.Lock()

    def _catch_up(self, ids: Array) -> None:
        if not ids.dtype.hasobject and len(ids) > 1.02 * len(self._sorted[0]) + 64:
            order = None if (ids[1:] > ids[:-1]).all() else np.argsort(ids, kind="stable")
            self._sorted, self._recent = (ids if order is None else ids[order], order), {}
        else:
            self._recent.update(zip(ids[self._known :].tolist(), count(self._known + len(self._closed))))
        self._known = len(ids)

    def kept(self, ids: Array, slots: Ids) -> "Directory":
        """For the listed slots alone. Texts are slow to list anew, so their dict serves until much of it is stale."""
        copy = Directory()
        if ids.dtype.hasobject and 0 < len(self._recent) < 1.25 * len(slots) and len(self._closed) < len(slots):
            self._catch_up(ids)
            every = np.arange(len(ids) + len(self._closed))
            copy._closed = np.delete(every, np.delete(every, self._closed)[slots])
            copy._recent, copy._known = self._recent, len(slots)
        return copy

    def slots(self, ids: Array, wanted: Array) -> Ids:
        with self._lock:
            if self._known < len(ids):
                self._catch_up(ids)
        (rising, order), slots = self._sorted, np.full(len(wanted), ABSENT)
        if len(rising):
            places = np.searchsorted(rising, wanted, side="right") - 1
            slots = np.where(rising[places] == wanted, places if order is None else order[places], ABSENT)
        if self._recent:
            recent = np.fromiter(map(self._recent.get, wanted.tolist(), repeat(ABSENT)), np.int64, len(wanted))
            if len(self._closed):
                before = np.searchsorted(self._closed, recent)
                recent = np.where(self._closed.take(before, mode="clip") == recent, ABSENT, recent - before)
            slots = np.maximum(slots, recent)
        return slots
