"""`gougu doctor`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from gougu.cli import console, options
from gougu.cli.diagnosing import Origin, as_a_gate, brief_of, conclude, files_read, show, source_named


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

    from gougu.diagnosis.examination import examine
    from gougu.diagnosis.report import FORMATS
    from gougu.files.destination import check_destinations

    with as_a_gate():
        check_destinations([(path, FORMATS) for path in output or []], files_read(source, queries, log))
        brief = replace(brief_of(diagnosing), queries=queries, search=log, scores=scores)
        if embed:
            from gougu.text.model import Model

            if not diagnosing.model:
                raise ValueError("--embed needs the --model that made the vectors")
            documents = Model(diagnosing.model).documents
            brief = replace(brief, embed=lambda texts: documents(pl.Series(texts)))
        with console.waiting("Examining"), source_named(source, diagnosing, brief, scaling) as found:
            report = examine(found, brief)
        for path in output or []:
            report.save(path)
    if json:
        print(report.to_json())
    else:
        show(report)
    conclude(report, fail_on)
