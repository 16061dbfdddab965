"""`gougu doctor` and `gougu fix`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gougu.cli import console, options

if TYPE_CHECKING:
    from gougu.diagnosis.doctor import Brief
    from gougu.diagnosis.report import Report
    from gougu.diagnosis.source import Source

_FOUND_FAULTS, _COULD_NOT_CHECK = 1, 2

Origin = Annotated[
    str, typer.Argument(help="A file of vectors, a gougu or FAISS index, or an address such as 'chroma:./db#docs'.")
]


@contextmanager
def _as_a_gate() -> Iterator[None]:
    """A check that could not be run must not look like one that found faults."""
    try:
        yield
    except (ValueError, OSError, MemoryError) as error:
        console.note(f"error: {console.describe(error)}")
        raise typer.Exit(_COULD_NOT_CHECK) from None


def _brief(given: options.Diagnosing) -> "Brief":
    from gougu.cli.job import named_metric
    from gougu.diagnosis.doctor import Brief
    from gougu.files.contents import Hints

    metric = named_metric(options.Measuring(given.metric, given.p))
    hints = Hints(given.decimal, given.header, allows_gaps=True)
    return Brief(
        metric, model=given.model, trained_for=given.trained_for, text=given.text, sample=given.sample, hints=hints
    )


@contextmanager
def _opened(source: str, given: options.Diagnosing, brief: "Brief", scaling: options.Scaling) -> Iterator["Source"]:
    from gougu.diagnosis.opening import opened
    from gougu.diagnosis.stores import Choice

    with opened(
        source, Choice(None, given.vector, given.id, brief.metric_name), brief.hints, scaling.resources()
    ) as found:
        yield found


def _files_read(source: str, *others: Path | None) -> list[Path]:
    from gougu.diagnosis.opening import address_of
    from gougu.files.formats import shards

    patterns = [*filter(None, others), *([] if address_of(source) else [Path(source)])]
    return [path for pattern in patterns for path in shards(pattern)]


def _conclude(report: "Report", fail_on: str) -> None:
    from gougu.diagnosis.report import SEVERITIES

    failing = SEVERITIES[: SEVERITIES.index(fail_on) + 1] if fail_on in SEVERITIES else ()
    if any(finding.severity in failing for finding in report.findings):
        raise typer.Exit(_FOUND_FAULTS)
    if report.unreachable:
        raise typer.Exit(_COULD_NOT_CHECK)


def _show(report: "Report") -> None:
    from rich.console import Console

    from gougu.diagnosis.summary import summary

    Console().print(summary(report))


def doctor(
    source: Origin,
    *,
    queries: Annotated[Path | None, typer.Option(help="A file of real queries.")] = None,
    log: Annotated[
        Path | None, typer.Option(help="The application's results, with columns query, id and score.")
    ] = None,
    scores: Annotated[
        Literal["similarity", "distance"] | None, typer.Option(help="What you take those scores for.")
    ] = None,
    embed: Annotated[bool, typer.Option("--embed", help="Embed some texts again with --model, and compare.")] = False,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="Write the report to .html or .json. It may be repeated."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")] = False,
    fail_on: Annotated[
        Literal["error", "warning", "never"], typer.Option(help="What makes the exit status 1.")
    ] = "warning",
    diagnosing: options.Diagnosing,
    scaling: options.Scaling,
) -> None:
    """Find out why a similarity search is wrong. Exits with 0 if it is healthy, 1 if not, and 2 if it cannot tell."""
    import polars as pl

    from gougu.diagnosis.doctor import examine
    from gougu.diagnosis.report import FORMATS
    from gougu.files.destination import check_destinations

    with _as_a_gate():
        check_destinations([(path, FORMATS) for path in output or []], _files_read(source, queries, log))
        brief = replace(_brief(diagnosing), queries=queries, search=log, scores=scores)
        if embed:
            from gougu.text.model import Model

            if not diagnosing.model:
                raise ValueError("--embed needs the --model that made the vectors")
            documents = Model(diagnosing.model).documents
            brief = replace(brief, embed=lambda texts: documents(pl.Series(texts)))
        with console.waiting("Examining"), _opened(source, diagnosing, brief, scaling) as found:
            report = examine(found, brief)
        for path in output or []:
            report.save(path)
    if json:
        print(report.to_json())
    else:
        _show(report)
    _conclude(report, fail_on)


def fix(
    source: Origin,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The copy: a table, or .npy or .npz.")],
    rejects: Annotated[
        Path | None, typer.Option(help="A table for the rows set aside. By default, beside the copy.")
    ] = None,
    normalize: Annotated[bool | None, typer.Option(help="By default yes, unless lengths carry meaning.")] = None,
    dtype: Annotated[
        Literal["float16", "float32", "float64"] | None, typer.Option(help="By default, as it is.")
    ] = None,
    diagnosing: options.Diagnosing,
    scaling: options.Scaling,
) -> None:
    """Write a normalised copy without its zero and non-finite rows, and run the doctor on it."""
    from gougu.diagnosis.doctor import examine
    from gougu.diagnosis.model import intent_of
    from gougu.diagnosis.repair import Repair
    from gougu.files import saving
    from gougu.files.destination import check_destinations
    from gougu.files.tables import WRITERS
    from gougu.storage.atomic import replacing

    suffix = output.suffix.lower()
    beside = output.with_name(f"{output.stem}.rejects{suffix if suffix in WRITERS else '.parquet'}")
    with _as_a_gate(), console.waiting("Repairing"):
        check_destinations([(output, [*WRITERS, *saving.WRITERS]), (rejects or beside, WRITERS)], _files_read(source))
        brief = _brief(diagnosing)
        intent = intent_of(brief.model, brief.trained_for)
        if intent.failure and normalize is None:
            raise ValueError(f"{intent.failure}. Say --normalize or --no-normalize")
        with _opened(source, diagnosing, brief, scaling) as found:
            saving.require_whole(found.contents, suffix)
            repair = Repair(found)
        # Between pixels or measurements, a distance is meant to see length.
        are_measurements = brief.metric_name not in (None, "cosine", "dot") and not (
            repair.survey.looks_embedded or repair.survey.is_mixed
        )
        normalises = (
            not (intent.length_matters if intent.metric else are_measurements) if normalize is None else normalize
        )
        with ExitStack() as files:  # neither file takes its place until both are written
            if rejects or len(repair.rejected) or beside.exists():
                rejects = rejects or beside
                WRITERS[rejects.suffix.lower()](repair.rejects(), files.enter_context(replacing(rejects)))
            saving.write(
                repair.copy(normalises, dtype), len(repair.kept), suffix, files.enter_context(replacing(output))
            )
        done = f"Wrote {len(repair.kept):,} {'normalised ' * normalises}rows to {output}"
        console.note(
            f"{done}, and set {len(repair.rejected):,} aside in {rejects}." if len(repair.rejected) else f"{done}."
        )

        if found.search:
            console.note(f"{found.name} is unchanged. Load the copy into a new one, and run the doctor on that.")

        contents, metric = found.contents, found.metric if brief.metric is None else brief.metric
        reading = replace(diagnosing, vector=None, id=None, decimal=None, header=None)
        if suffix in WRITERS:
            reading = replace(reading, vector=contents.vector_names, id=contents.id_name, header=True)  # type: ignore[arg-type]
        brief = replace(_brief(reading), metric=metric)
        with _opened(str(output), reading, brief, scaling) as copy:
            report = examine(copy, brief)
    _show(report)
    _conclude(report, "warning")
