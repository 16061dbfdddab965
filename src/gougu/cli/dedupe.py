"""`gougu dedupe`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gougu.cli import console, options

_REASONS_AT_ONCE = 1 << 18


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
    scaling: options.Scaling,
    device: options.Device = None,
) -> None:
    """Drop each row that is within a threshold of an earlier row which is kept."""
    import numpy as np
    import polars as pl

    from gougu.api.search import repeats
    from gougu.cli.job import load
    from gougu.cli.output import deliver, described, measures, side_by_side
    from gougu.files import saving
    from gougu.files.tables import WRITERS
    from gougu.storage.atomic import replacing

    job = load(
        data, None, reading, measuring, [(output, [*WRITERS, *saving.WRITERS]), (dropped, WRITERS)], scaling, device
    )
    rows = job.data
    saving.require_writable(rows, output.suffix.lower() if output else "")
    with console.progress_bar("Searching") as progress:
        found = repeats(rows.vectors, job.metric, job.limit(threshold), progress, device)
    kept = np.delete(np.arange(len(rows)), found.right)

    def reasons() -> Iterator[pl.DataFrame]:
        for start in range(0, len(found) or 1, _REASONS_AT_ONCE):
            own = slice(start, start + _REASONS_AT_ONCE)
            ids, columns = described(rows, found.right[own], "id")
            originals, kept_columns = described(rows, found.left[own], "duplicate_of", "kept_")
            yield side_by_side(
                ids, originals, *measures(found.distances[own], found.similarities[own]), *columns, *kept_columns
            )

    with ExitStack() as files:  # neither file takes its place until both are written
        if dropped:
            WRITERS[dropped.suffix.lower()](reasons(), files.enter_context(replacing(dropped)))
        if output:
            saving.write(
                saving.selected(rows, kept), len(kept), output.suffix.lower(), files.enter_context(replacing(output))
            )
        else:
            deliver(saving.as_tables(saving.selected(rows, kept)), None)
    console.note(f"Kept {len(kept):,} of {len(rows):,} rows, and dropped {len(found):,}.")
