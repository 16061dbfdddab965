"""Where tasks run: in this process, or on Dask, which schedules, retries and transports them."""

import itertools
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gougu.backends.blocks import Block, Shard, is_lazy
from gougu.kernels import pool

Tag = TypeVar("Tag")
Result = TypeVar("Result")
Task: TypeAlias = tuple[Tag, tuple[Any, ...]]  # what the caller knows it by, and the arguments

_TASKS_AHEAD = 3  # for each of the cluster's threads
_TIMEOUT = 30  # seconds, for connecting


def _being_read(tasks: Iterable[Task[Tag]], reader: Executor) -> Iterator[Any]:
    """Each task with its blocks' future rows. A block that the last task had is not read again."""
    rows: dict[Block, Future[Any]] = {}
    for tag, arguments in tasks:
        rows = {each: rows.get(each) or reader.submit(each.read) for each in arguments if isinstance(each, Block)}
        yield tag, arguments, rows


class Runner:
    """Runs one task at a time, on all threads."""

    width = 1  # how many tasks run at once

    def map(self, work: Callable[..., Result], tasks: Iterable[Task[Tag]]) -> Iterator[tuple[Tag, Result]]:
        """Each task's result, in order. `work` gets rows in place of each `Block`. Tasks are drawn as they are due."""
        with ThreadPoolExecutor(1, "gougu-reader") as reader:
            # The next task's blocks are read while this one runs.
            due: Iterator[Any] = itertools.chain(_being_read(tasks, reader), [None])
            for (tag, arguments, rows), _ in itertools.pairwise(due):
                yield tag, work(*(rows[each].result() if isinstance(each, Block) else each for each in arguments))


@dataclass(frozen=True, eq=False)
class _Awaited:
    """Stands for a shard's source, which Dask brings to the worker."""

    place: int


class _Parcel:
    """Dask looks inside lists and dataclasses, and would take ours apart."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unpack(parcel: _Parcel) -> Any:
    return parcel.content


def _run_on_worker(work: Callable[..., Result], parcel: _Parcel, *sources: Any) -> Result:
    def delivered(part: Shard) -> Shard:
        return replace(part, source=sources[part.source.place]) if isinstance(part.source, _Awaited) else part

    with pool.alone():  # Dask runs a task on each of the worker's threads
        return work(
            *(
                replace(each, parts=tuple(map(delivered, each.parts))).read() if isinstance(each, Block) else each
                for each in parcel.content
            )
        )


class DaskRunner(Runner):
    def __init__(self, client: Any) -> None:
        self._client = client
        self.width = max(sum(client.nthreads().values()), 1)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        from dask.delayed import delayed

        with warnings.catch_warnings():
            # Queries and centres go through the scheduler on purpose: scattered data would die with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            if any(is_lazy(each) for each in arguments):
                return self._client.compute(delayed(function)(*arguments))
            return self._client.submit(function, *arguments, pure=False)

    def _submit_task(self, work: Any, arguments: tuple[Any, ...], sent: dict[Shard, Any]) -> Any:
        """`sent` holds the rows in this process's memory that the last task needed, so that they travel once."""
        sources: list[Any] = []
        earlier = dict(sent)
        sent.clear()

        def awaited(part: Shard) -> Shard:
            if isinstance(part.source, np.ndarray):
                sent[part] = earlier.get(part) or self._submit(_unpack, _Parcel(part.source[part.start : part.stop]))
                sources.append(sent[part])
                return Shard(part.name, _Awaited(len(sources) - 1), 0, len(part))
            if is_lazy(part.source):
                sources.append(part.source)
                return replace(part, source=_Awaited(len(sources) - 1))
            return part

        own = [
            replace(each, parts=tuple(map(awaited, each.parts))) if isinstance(each, Block) else each
            for each in arguments
        ]
        return self._submit(_run_on_worker, work, _Parcel(own), *sources)

    def map(self, work: Callable[..., Result], tasks: Iterable[Task[Tag]]) -> Iterator[tuple[Tag, Result]]:
        shared, sent = self._submit(_unpack, _Parcel(work)), dict[Shard, Any]()
        running: deque[tuple[Tag, Any]] = deque()
        try:
            for tag, arguments in tasks:
                running.append((tag, self._submit_task(shared, arguments, sent)))
                if len(running) >= _TASKS_AHEAD * self.width:
                    yield running[0][0], running.popleft()[1].result()
            while running:
                yield running[0][0], running.popleft()[1].result()
        finally:
            for _, future in running:
                future.release()


def connect(scheduler: Any) -> Any:
    """A Dask client, from an address, a cluster or a client."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs the dask extra; in gougu's folder, run: pip install '.[dask]'") from None
    if isinstance(scheduler, Client):
        return scheduler
    if not (scheduler and isinstance(scheduler, str)) and not hasattr(scheduler, "scheduler_address"):
        raise ValueError(f"scheduler must be an address such as 'tcp://HOST:8786', or a Dask client, not {scheduler!r}")
    try:
        return Client(scheduler, timeout=_TIMEOUT, set_as_default=False)
    except (OSError, RuntimeError) as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None


def current_client() -> Any:
    """The one that Dask itself would use, if any."""
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


def runner_for(client: Any) -> Runner:
    return Runner() if client is None else DaskRunner(client)
