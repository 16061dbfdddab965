"""`gougu dedupe`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gougu.cli import console, options


def dedupe(
    data: options.Data,
    *,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the kept rows to this table, or their vectors to .npy or .npz."),
    ] = None,
    dropped: Annotated[Path | None, typer.Option(help="Write each dropped row, and the row that it repeats.")] = None,
    threshold: options.Threshold,
    measuring: options.Measuring,
    reading: options.Reading,
) -> None:
    """Drop each row that is within a threshold of an earlier row which is kept."""
    import numpy as np

    from gougu.api.search import repeats
    from gougu.cli.job import load
    from gougu.cli.output import columns_of, deliver, ids_of, measures, side_by_side
    from gougu.files import saving
    from gougu.files.tables import WRITERS
    from gougu.storage.atomic import replacing

    job = load(data, None, reading, measuring, [(output, [*WRITERS, *saving.WRITERS]), (dropped, WRITERS)])
    rows = job.data
    with console.progress_bar("Searching") as progress:
        found = repeats(rows.vectors, job.metric, job.limit(threshold), progress)
    kept = np.delete(np.arange(len(rows)), found.right)

    with ExitStack() as files:  # neither file takes its place until both are written
        if dropped:
            reasons = side_by_side(
                ids_of(rows, found.right, "id"),
                ids_of(rows, found.left, "duplicate_of"),
                *measures(found.distances, found.similarities),
                *columns_of(rows, found.right),
                *columns_of(rows, found.left, "kept_"),
            )
            WRITERS[dropped.suffix.lower()]([reasons], files.enter_context(replacing(dropped)))
        if output:
            saving.write(rows, kept, output.suffix.lower(), files.enter_context(replacing(output)))
        else:
            deliver([saving.as_table(rows, kept)], None)
    console.note(f"Kept {len(kept):,} of {len(rows):,} rows, and dropped {len(found):,}.")
