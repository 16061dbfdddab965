"""Binary heaps with the largest on top, in the caller's arrays. Equal keys are ordered by id, if there are ids."""

from gougu.kernels.jit import helper, subroutine
from gougu.search.scorer import Array


@helper
def _is_after(keys: Array, ids: Array | None, at: int, key: float, id: int) -> bool:
    # No short circuit: the branch would be mispredicted half the time.
    if ids is None:
        return keys[at] > key  # type: ignore[no-any-return]
    return (keys[at] > key) | ((keys[at] == key) & (ids[at] > id))  # type: ignore[no-any-return]


@helper
def _id(ids: Array | None, at: int) -> int:
    return 0 if ids is None else ids[at]


@helper
def _put(keys: Array, ids: Array | None, at: int, key: float, id: int) -> None:
    keys[at] = key
    if ids is not None:
        ids[at] = id


@subroutine
def sink(keys: Array, ids: Array | None, size: int, at: int, key: float, id: int) -> None:
    """Overwrite position `at` of a heap of `size`, and let the new entry sink to its place."""
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + _is_after(keys, ids, right, keys[left], _id(ids, left))
        if not _is_after(keys, ids, child, key, id):
            break
        _put(keys, ids, at, keys[child], _id(ids, child))
        at = child
    _put(keys, ids, at, key, id)


@helper
def heapify(keys: Array, ids: Array, size: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        sink(keys, ids, size, at, keys[at], ids[at])


@helper
def pop(keys: Array, ids: Array, size: int) -> None:
    """Move the top of a heap of `size` to position `size - 1`, and leave a heap before it."""
    key, id = keys[0], ids[0]
    sink(keys, ids, size - 1, 0, keys[size - 1], ids[size - 1])
    keys[size - 1], ids[size - 1] = key, id


@helper
def sort_heap(keys: Array, ids: Array) -> None:
    for size in range(len(keys), 1, -1):
        pop(keys, ids, size)
