"""Heaps and selection, in place, on keys that carry ids."""

from gougu.kernels.jit import helper, kernel, subroutine
from gougu.kernels.rows import Array

LONG = 200_000


@helper
def is_after(key: float, id: int, other_key: float, other_id: int) -> bool:
    """Equal keys are ordered by id. No short circuit: that branch would often be mispredicted."""
    return (key > other_key) | ((key == other_key) & (id > other_id))


@subroutine
def sink(keys: Array, ids: Array, size: int, at: int, key: float, id: int) -> None:
    """Overwrite position `at` of a heap that has its largest on top, and let the new entry sink to its place."""
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + is_after(keys[right], ids[right], keys[left], ids[left])
        if not is_after(keys[child], ids[child], key, id):
            break
        keys[at], ids[at] = keys[child], ids[child]
        at = child
    keys[at], ids[at] = key, id


@helper
def heapify(keys: Array, ids: Array) -> None:
    for at in range(len(keys) // 2 - 1, -1, -1):
        sink(keys, ids, len(keys), at, keys[at], ids[at])


@helper
def _pop_down_to(keys: Array, ids: Array, size: int, smaller_size: int) -> None:
    for last in range(size - 1, max(smaller_size - 1, 0), -1):
        key, id = keys[0], ids[0]
        sink(keys, ids, last, 0, keys[last], ids[last])
        keys[last], ids[last] = key, id


@helper
def sort_heap(keys: Array, ids: Array) -> None:
    """Unless it is longer than `LONG`: that is for `sort_long_heap`."""
    if len(keys) <= LONG:
        _pop_down_to(keys, ids, len(keys), 0)


@kernel
def _sort_part(keys: Array, ids: Array, size: int) -> None:
    _pop_down_to(keys, ids, size, size - LONG)


def sort_long_heap(keys: Array, ids: Array) -> None:
    """In parts, between which Ctrl-C is heard."""
    for size in range(len(keys), 0, -LONG):
        _sort_part(keys, ids, size)


@helper
def _partition(keys: Array, ids: Array | None, start: int, stop: int, pivot: float, or_equal: bool) -> int:
    """Move the keys below the pivot to the front, with no branch to mispredict. Returns where they end."""
    end = start
    for at in range(start, stop):
        key = keys[at]
        keys[at], keys[end] = keys[end], key
        if ids is not None:
            ids[at], ids[end] = ids[end], ids[at]
        end += (key < pivot) | (or_equal & (key == pivot))
    return end


@subroutine
def select(keys: Array, ids: Array | None, size: int, k: int) -> None:
    """Move the k smallest of the first `size` keys to the front, with the largest of those last."""
    start, stop = 0, size
    while stop - start > 1:
        a, b, c = keys[start], keys[(start + stop) // 2], keys[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        split = _partition(keys, ids, start, stop, pivot, False)
        if split == start:  # the pivot is the smallest, so split off its equals
            split = _partition(keys, ids, start, stop, pivot, True)
            if split >= k:
                return
        if split < k:
            start = split
        else:
            stop = split
