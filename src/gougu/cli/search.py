"""`gougu search`."""

from typing import Annotated

import typer

import gougu as gg
from gougu.cli import console, options


def search(
    data: options.Data,
    queries: options.Queries = None,
    *,
    k: Annotated[int, typer.Option("-k", min=1, help="How many neighbours.")] = 10,
    query: Annotated[list[str] | None, typer.Option(help="Search for these words. It may be repeated.")] = None,
    output: options.Output = None,
    measuring: options.Measuring,
    reading: options.Reading,
) -> None:
    """Find the nearest neighbours of each query, in a file of vectors or in an index."""
    import numpy as np
    import polars as pl

    from gougu.cli.job import load
    from gougu.cli.output import columns_of, deliver, ids_of, measures, side_by_side
    from gougu.files.tables import WRITERS
    from gougu.storage.container import is_container

    if queries and query:
        raise ValueError("give a file of queries or --query, not both")
    if is_container(data) or data.suffix == ".gougu":
        from gougu.cli import indexed

        deliver([indexed.search(data, queries or query or None, k, reading, measuring, output)], output)
        return
    job = load(data, queries or query or None, reading, measuring, [(output, WRITERS)])
    with console.progress_bar("Searching") as progress:
        found = gg.knn(*job.sides, k=k, metric=job.metric, progress=progress)
    count, k = found.ids.shape
    asking, rows = np.repeat(np.arange(count), k), found.ids.ravel()
    table = side_by_side(
        ids_of(job.asked, asking, "query"),
        pl.Series("rank", np.tile(np.arange(1, k + 1), count)),
        ids_of(job.data, rows, "id"),
        *measures(found.distances, found.similarities),
        *columns_of(job.data, rows),
        *columns_of(job.asked, asking, "query_"),
    )
    deliver([table], output)
