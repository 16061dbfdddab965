"""`gougu pairs`."""

from collections.abc import Iterator

import gougu as gg
from gougu.cli import console, options


def pairs(
    data: options.Data,
    queries: options.Queries = None,
    *,
    output: options.Output = None,
    threshold: options.Threshold,
    measuring: options.Measuring,
    reading: options.Reading,
    scaling: options.Scaling,
    device: options.Device = None,
) -> None:
    """List every pair that meets a threshold. The pairs are streamed, so there may be any number."""
    import polars as pl

    from gougu.cli.job import load
    from gougu.cli.output import deliver, described, measures, side_by_side
    from gougu.files.tables import WRITERS

    job = load(data, queries, reading, measuring, [(output, WRITERS)], scaling, device)

    def as_table(found: gg.Pairs) -> pl.DataFrame:
        left, left_columns = described(job.asked, found.left, "left", "left_")
        right, right_columns = described(job.data, found.right, "right", "right_")
        return side_by_side(left, right, *measures(found.distances, found.similarities), *left_columns, *right_columns)

    def pieces() -> Iterator[pl.DataFrame]:
        with console.progress_bar("Searching") as progress:
            found = filter(
                len,
                gg.stream_within(
                    *job.sides, metric=job.metric, device=device, max_distance=job.limit(threshold), progress=progress
                ),
            )
            yield as_table(next(found, gg.Pairs.none()))
            yield from map(as_table, found)

    deliver(pieces(), output)
