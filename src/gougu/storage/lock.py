"""Many readers or one writer, in turn. A read must cost far less than one search, so it is the writer that polls."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class ReadWriteLock:
    """`with lock:` reads."""

    def __init__(self) -> None:
        self._reset()
        with _registering:
            _locks.add(self)

    def _reset(self) -> None:
        # Whoever waits at the gate holds the turnstile, so that a busy writer cannot get in twice running.
        self._turnstile, self._gate = threading.Lock(), threading.Lock()
        self._readers: set[int] = set()

    def __enter__(self) -> None:
        with self._turnstile, self._gate:
            self._readers.add(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        self._readers.discard(threading.get_ident())

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._readers.discard(threading.get_ident())  # left there if Ctrl-C struck just as a read began
        with ExitStack() as held:
            with self._turnstile:
                held.enter_context(self._gate)
            while self._readers:
                time.sleep(1e-4)
            yield


_locks: weakref.WeakSet[ReadWriteLock] = weakref.WeakSet()
_registering, _held_for_fork = threading.RLock(), ExitStack()


def _before_fork() -> None:
    """A child must not inherit a change that is half made, or readers that it does not have."""
    _registering.acquire()
    for lock in list(_locks):
        _held_for_fork.enter_context(lock.writing())


def _after_fork_in_parent() -> None:
    _held_for_fork.close()
    _registering.release()


def _after_fork_in_child() -> None:
    _after_fork_in_parent()
    for lock in _locks:
        lock._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
