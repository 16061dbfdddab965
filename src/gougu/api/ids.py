"""The caller's ids: whole numbers as int64, or texts as an array of `str`."""

import numbers
from collections.abc import Callable, Iterable, Sized
from typing import Any

import numpy as np

from gougu.kernels.rows import Array, Ids
from gougu.storage.ids import ABSENT


class UnknownIdError(KeyError, ValueError):
    """An index has no row with this id."""

    def __str__(self) -> str:
        return str(self.args[0])


def is_one_id(value: Any) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0


def settled(ids: Any) -> Any:
    """A generator is run before the index is locked, since it may itself ask the index."""
    return ids if ids is None or is_one_id(ids) or isinstance(ids, Sized) or callable(ids) else list(ids)


def as_ids(name: str, value: Any, like: Array | None) -> Array:
    """One id, or any collection of them. They must be of the same sort as those in `like`."""
    if isinstance(value, range) and max(abs(value.start), abs(value.stop)) < 2**62:
        value = np.arange(value.start, value.stop, value.step)
    listed = (
        np.asarray(value)
        if hasattr(value, "__array__")
        else [value]
        if is_one_id(value) or callable(value)
        else list(value)
    )
    if isinstance(listed, np.ndarray) and listed.ndim > 1:
        raise ValueError(f"{name} must be a flat list of ids, but has shape {listed.shape}; use ravel()")
    if isinstance(listed, np.ndarray) and listed.dtype.kind in "iu" and np.can_cast(listed.dtype, np.int64):
        ids = listed.astype(np.int64, copy=False).reshape(-1)
    else:
        ids = _from_objects(name, listed.reshape(-1).tolist() if isinstance(listed, np.ndarray) else listed)
    if like is None or ids.dtype == like.dtype:
        return ids
    if not len(ids):
        return like[:0]
    held, given = ("texts", "the number") if like.dtype.hasobject else ("whole numbers", "the text")
    [first] = ids[:1].tolist()
    remedy = f"write it as {str(first)!r}" if like.dtype.hasobject else "convert it with int"
    raise ValueError(f"the known ids are {held}, but {name} holds {given} {first!r}; {remedy}")


def _from_objects(name: str, listed: list[Any]) -> Array:
    kinds = set(map(type, listed))
    if listed and all(issubclass(kind, str) for kind in kinds):
        return np.array(listed if kinds == {str} else list(map(str.__str__, listed)), object)
    if all(issubclass(kind, numbers.Integral) and not issubclass(kind, bool) for kind in kinds):
        try:
            return np.array([int(each) for each in listed] if kinds != {int} else listed, np.int64)
        except OverflowError:
            raise ValueError(
                f"{name} holds a number that does not fit in 64 signed bits; give the ids as texts"
            ) from None
    first = str if isinstance(listed[0], str) else numbers.Integral
    at = next(at for at, each in enumerate(listed) if isinstance(each, bool) or not isinstance(each, first))
    if isinstance(listed[at], bool | np.bool_) or callable(listed[at]):
        raise ValueError(f"{name} takes ids, and not a mask or a function; pick them out, as in ids[mask]")
    raise ValueError(f"{name} holds {listed[at]!r} at position {at}; ids must be all int or all str, so convert them")


def require_distinct(name: str, ids: Array) -> None:
    if len(ids) < 2 or (len(set(ids)) == len(ids) if ids.dtype.hasobject else np.diff(np.sort(ids)).all()):
        return
    seen: dict[Any, int] = {}
    for at, each in enumerate(ids.tolist()):
        if seen.setdefault(each, at) != at:
            raise ValueError(
                f"{name} holds {each!r} twice, at positions {seen[each]} and {at}; give each row its own id"
            )


def filter_mask(count: int, only: Any, exclude: Any, find: Callable[[str, Any], Ids]) -> Array:
    """Which of `count` places pass. `find` gives the places of an argument's ids, and `ABSENT` for unknown ones."""
    mask = np.full(count, only is None)
    for name, ids, admits in ("only", only, True), ("exclude", exclude, False):
        if ids is not None:
            places = find(name, ids)
            mask[places[places != ABSENT]] = admits
    return mask
