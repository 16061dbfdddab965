"""`gougu search`."""

from collections.abc import Iterator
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
    scaling: options.Scaling,
    device: options.Device = None,
) -> None:
    """Find the nearest neighbours of each query, in a file of vectors or in an index."""
    import polars as pl

    from gougu.cli.job import load
    from gougu.cli.output import deliver, described, neighbours
    from gougu.files.tables import WRITERS
    from gougu.storage.container import is_container

    if queries and query:
        raise ValueError("give a file of queries or --query, not both")
    if is_container(data) or data.suffix == ".gougu":
        from gougu.cli import indexed

        if scaling != options.Scaling():
            raise ValueError("--memory and --scheduler are for files of vectors; an index is mapped, and searched here")
        deliver([indexed.search(data, queries or query or None, k, reading, measuring, output, device)], output)
        return
    job = load(data, queries or query or None, reading, measuring, [(output, WRITERS)], scaling, device)

    def pieces() -> Iterator[pl.DataFrame]:
        first = 0
        with console.progress_bar("Searching") as progress:
            for found in gg.stream_knn(*job.sides, k=k, metric=job.metric, device=device, progress=progress):
                yield neighbours(job.asked, first, found, *described(job.data, found.ids.ravel(), "id"))
                first += len(found.ids)

    deliver(pieces(), output)
