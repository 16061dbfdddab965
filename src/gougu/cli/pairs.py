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
) -> None:
    """List every pair that meets a threshold. The pairs are streamed, so there may be any number."""
    import polars as pl

    from gougu.api.search import stream_pairs
    from gougu.cli.job import load
    from gougu.cli.output import columns_of, deliver, ids_of, measures, side_by_side
    from gougu.files.tables import WRITERS

    job = load(data, queries, reading, measuring, [(output, WRITERS)])

    def as_table(found: gg.Pairs) -> pl.DataFrame:
        return side_by_side(
            ids_of(job.asked, found.left, "left"),
            ids_of(job.data, found.right, "right"),
            *measures(found.distances, found.similarities),
            *columns_of(job.asked, found.left, "left_"),
            *columns_of(job.data, found.right, "right_"),
        )

    def pieces() -> Iterator[pl.DataFrame]:
        with console.progress_bar("Searching") as progress:
            found = filter(len, stream_pairs(*job.sides, job.metric, job.limit(threshold), progress))
            yield as_table(next(found, gg.Pairs.none()))
            yield from map(as_table, found)

    deliver(pieces(), output)
