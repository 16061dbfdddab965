"""The threads that kernels run on. None of Numba's threading layers survives both threads and `fork`."""

import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from queue import SimpleQueue
from typing import TypeVar

Task = TypeVar("Task")


# Work is cut into pieces of about this many nanoseconds: long beside the interpreter's share of each, and
# short enough to share out evenly and to heed Ctrl-C.
STEP = 4e6
SHORTEST_STEP = 2e5


_is_alone = ContextVar("is_alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """This thread's work gets no helpers, since something else is sharing out the cores."""
    before = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(before)


def thread_count() -> int:
    """The cores that this process may use, or `OMP_NUM_THREADS` if that is fewer."""
    if _is_alone.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


def step_size(count: int, cost: float) -> int:
    """How many of `count` items, at `cost` nanoseconds each, make a piece of work."""
    total = count * cost
    even_share = total / (4 * thread_count()) if total > SHORTEST_STEP else 0
    return math.ceil(min(max(even_share, SHORTEST_STEP), STEP) / cost)


class _Helpers:
    """Daemon threads. An executor would refuse work from threads that outlive the main one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._requests: SimpleQueue[tuple[Future[None], Callable[[], None]]] = SimpleQueue()
        self._started = 0

    def ask(self, count: int, work: Callable[[], None]) -> list[Future[None]]:
        with suppress(RuntimeError):  # no thread can be started, so the caller works alone
            while self._started < count:
                threading.Thread(target=self._serve, name="gougu", daemon=True).start()
                self._started += 1
        futures: list[Future[None]] = [Future() for _ in range(min(count, self._started))]
        for future in futures:
            self._requests.put((future, work))
        return futures

    def _serve(self) -> None:
        while True:
            self._answer(*self._requests.get())

    @staticmethod
    def _answer(future: Future[None], work: Callable[[], None]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                work()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(None)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)


def run(work: Callable[[Task], Sequence[Task] | None], *queues: Iterable[Task]) -> None:
    """Do the tasks, in about the order given, on the calling thread and its helpers.

    Threads are shared out among the queues, and each moves on to the next queue when its own is empty.
    `work` may return tasks for what it left undone. It must return within a fraction of a second: between
    calls, Ctrl-C or an error on any thread stops them all.
    """
    waiting, lent = [deque(queue) for queue in queues], [work]
    arrivals, failed = itertools.count(), threading.Event()

    def drain() -> None:
        own = next(arrivals) % len(waiting)
        try:
            for queue in waiting[own:] + waiting[:own]:
                while not failed.is_set() and (task := _take(queue)) is not None:
                    queue.extendleft(reversed(lent[0](task) or ()))
        except BaseException:
            failed.set()
            raise

    helpers = _helpers.ask(min(thread_count(), sum(map(len, waiting))) - 1, drain)
    try:
        drain()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        failed.set()
        # Kernels hold bare addresses, so the caller's arrays must outlive every helper.
        wait([helper for helper in helpers if not helper.cancel()])
        raise
    finally:
        lent.clear()  # a helper that wakes late still holds `drain`, and would keep the caller's arrays alive


def _take(queue: deque[Task]) -> Task | None:
    try:
        return queue.popleft()
    except IndexError:
        return None


def run_in_slices(work: Callable[[int, int], None], count: int, size: int) -> None:
    """Call `work(start, stop)` on slices of `range(count)`."""
    if count <= size:
        work(0, count)
    else:
        run(lambda start: work(start, min(start + size, count)), range(0, count, size))
