"""What `gougu doctor` and `gougu fix` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gougu.cli import console, options

if TYPE_CHECKING:
    from gougu.diagnosis.examination import Brief
    from gougu.diagnosis.report import Report
    from gougu.diagnosis.source import Source

_FOUND_FAULTS, _COULD_NOT_CHECK = 1, 2

Origin = Annotated[
    str, typer.Argument(help="A file of vectors, a gougu or FAISS index, or an address such as 'chroma:./db#docs'.")
]


@contextmanager
def as_a_gate() -> Iterator[None]:
    """A check that could not be run must not look like one that found faults."""
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        console.note(f"error: {console.describe(error)}")
        raise typer.Exit(_COULD_NOT_CHECK) from None


def brief_of(given: options.Diagnosing) -> "Brief":
    from gougu.cli.job import named_metric
    from gougu.diagnosis.examination import Brief
    from gougu.files.contents import Hints

    metric = named_metric(options.Measuring(given.metric, given.p))
    hints = Hints(given.decimal, given.header, allows_gaps=True)
    return Brief(
        metric, model=given.model, trained_for=given.trained_for, text=given.text, sample=given.sample, hints=hints
    )


@contextmanager
def source_named(
    source: str, given: options.Diagnosing, brief: "Brief", scaling: options.Scaling
) -> Iterator["Source"]:
    from gougu.diagnosis.opening import opened
    from gougu.diagnosis.stores import Choice

    with opened(
        source, Choice(None, given.vector, given.id, brief.metric_name), brief.hints, scaling.resources()
    ) as found:
        yield found


def files_read(source: str, *others: Path | None) -> list[Path]:
    from gougu.diagnosis.opening import address_of
    from gougu.files.formats import shards

    patterns = [*filter(None, others), *([] if address_of(source) else [Path(source)])]
    return [path for pattern in patterns for path in shards(pattern)]


def conclude(report: "Report", fail_on: str) -> None:
    from gougu.diagnosis.report import SEVERITIES

    failing = SEVERITIES[: SEVERITIES.index(fail_on) + 1] if fail_on in SEVERITIES else ()
    if any(finding.severity in failing for finding in report.findings):
        raise typer.Exit(_FOUND_FAULTS)
    if report.unreachable:
        raise typer.Exit(_COULD_NOT_CHECK)


def show(report: "Report") -> None:
    from rich.console import Console

    from gougu.diagnosis.summary import summary

    Console().print(summary(report))
