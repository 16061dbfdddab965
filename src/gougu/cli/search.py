"""`gougu search`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gougu as gg
from gougu.cli import console, options

if TYPE_CHECKING:
    import polars as pl


def _as_table(found: "gg.Neighbors") -> "pl.DataFrame":
    import numpy as np
    import polars as pl

    queries, k = np.atleast_2d(found.ids).shape
    return pl.DataFrame(
        {
            "query": np.repeat(np.arange(queries), k),
            "rank": np.tile(np.arange(1, k + 1), queries),
            "id": found.ids.ravel(),
            "distance": found.distances.ravel(),
            "similarity": found.similarities.ravel(),
        }
    )


def search(
    data: Annotated[Path, typer.Argument(help="A .npy file with one vector to a row.")],
    queries: Annotated[
        Path | None, typer.Argument(help="Another. Without it, each row of the data is a query.")
    ] = None,
    *,
    metric: options.MetricName,
    p: options.Exponent = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many neighbours.")] = 10,
    output: options.Output = None,
    verbose: options.Verbose = False,
) -> None:
    """Find the true nearest neighbours of each query."""
    from gougu.files.tables import check_destination
    from gougu.files.vectors import read_array

    chosen = options.chosen_metric(metric, p)
    inputs = [data, queries] if queries else [data]
    if output:
        check_destination(output, inputs)
    if verbose:
        console.be_verbose()
    with console.progress_bar("Searching") as progress:
        found = gg.knn(*map(read_array, inputs), k=k, metric=chosen, progress=progress)
    console.deliver(_as_table(found), output)
