"""`gougu fix`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from gougu.cli import console, options
from gougu.cli.diagnosing import Origin, as_a_gate, brief_of, conclude, files_read, show, source_named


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
    from gougu.diagnosis.examination import examine
    from gougu.diagnosis.model import intent_of
    from gougu.diagnosis.repair import Repair
    from gougu.files import saving
    from gougu.files.destination import check_destinations
    from gougu.files.tables import WRITERS
    from gougu.storage.atomic import replacing

    suffix = output.suffix.lower()
    beside = output.with_name(f"{output.stem}.rejects{suffix if suffix in WRITERS else '.parquet'}")
    with as_a_gate(), console.waiting("Repairing"):
        check_destinations([(output, [*WRITERS, *saving.WRITERS]), (rejects or beside, WRITERS)], files_read(source))
        brief = brief_of(diagnosing)
        intent = intent_of(brief.model, brief.trained_for)
        if intent.failure and normalize is None:
            raise ValueError(f"{intent.failure}. Say --normalize or --no-normalize")
        with source_named(source, diagnosing, brief, scaling) as found:
            saving.require_whole(found.contents, suffix)
            repair = Repair(found)
        normalises = not intent.length_matters if normalize is None else normalize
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

        if normalises and normalize is None and not (intent.metric or repair.survey.looks_embedded):
            console.note("These rows do not look like embeddings. If their lengths carry meaning, add --no-normalize.")
        if found.search:
            console.note(f"{found.name} is unchanged. Load the copy into a new one, and run the doctor on that.")

        contents, metric = found.contents, found.metric if brief.metric is None else brief.metric
        reading = replace(diagnosing, vector=None, id=None, decimal=None, header=None)
        if suffix in WRITERS:
            reading = replace(reading, vector=contents.vector_names, id=contents.id_name, header=True)  # type: ignore[arg-type]
        brief = replace(brief_of(reading), metric=metric)
        with source_named(str(output), reading, brief, scaling) as copy:
            report = examine(copy, brief)
    show(report)
    conclude(report, "warning")
