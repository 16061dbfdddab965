"""What the command shows. Results go to standard output, and all else to standard error."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from gougu.text.terminal import plain

_LONGEST_CELL = 200
# An address may have been given where a file belongs.
_PASSWORD = re.compile(r"(?<=:/)/?[^\s/:]*:\S*(?=@)|(?:(?<=password=)|(?<=key=)|(?<=token=))[^\s&#]+")


def note(message: str) -> None:
    Console(stderr=True, soft_wrap=True).print(plain(message))


def describe(error: Exception) -> str:
    is_about_a_file = isinstance(error, OSError) and error.filename
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and is_about_a_file else str(error)
    return _PASSWORD.sub("***", text) or type(error).__name__


class _Notes(logging.Handler):
    def __init__(self, only_once: str = "") -> None:
        super().__init__()
        self._only_once = only_once

    def emit(self, record: logging.LogRecord) -> None:
        note(self._only_once or record.getMessage())
        if self._only_once:
            self.setLevel(logging.CRITICAL)


def _listen(name: str, handler: logging.Handler) -> None:
    logger = logging.getLogger(name)
    logger.setLevel(logging.DEBUG)
    logger.handlers = [handler]


def announce() -> None:
    """Say when the compiler is at work, and how a file was understood."""
    _listen("gougu.files", _Notes())
    _listen("gougu.compile", _Notes("Compiling for this CPU. It takes a few seconds, and later runs reuse it."))


def be_verbose() -> None:
    _listen("gougu.search", _Notes())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, redirect_stdout=False, disable=not errors.is_terminal) as bar:
        task = bar.add_task(title, total=1)
        yield lambda share: bar.update(task, completed=share)


@contextmanager
def waiting(title: str) -> Iterator[None]:
    """For work that cannot say how far it is."""
    errors = Console(stderr=True)
    with errors.status(title) if errors.is_terminal else nullcontext():
        yield


def list_facts(facts: Mapping[str, object]) -> None:
    for name, fact in facts.items():
        print(f"{name + ':':17}{plain(fact)}")


def _shortened(cell: object) -> str:
    text = "" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"


def show(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = (), stderr: bool = False
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in columns:
        table.add_column(plain(name), justify="right" if name in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain(_shortened(cell)) for cell in row))
    Console(stderr=stderr).print(table)
