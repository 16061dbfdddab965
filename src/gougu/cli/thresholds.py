"""`gougu thresholds`."""

from pathlib import Path
from typing import Annotated

import typer

from gougu.cli import console, options

_SHARES = (0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 0.95, 1)


def thresholds(
    data: options.Data,
    *,
    plot: Annotated[Path | None, typer.Option(help="Draw the histogram into this .png, .svg or .pdf file.")] = None,
    sample: Annotated[int, typer.Option(min=1, help="How many rows' nearest neighbours to find.")] = 5000,
    seed: Annotated[int, typer.Option(min=0, help="For the samples.")] = 0,
    output: options.Output = None,
    measuring: options.Measuring,
    reading: options.Reading,
    scaling: options.Scaling,
) -> None:
    """Show how far apart random pairs and nearest neighbours are, so that a threshold can be read from the data."""
    import numpy as np
    import polars as pl

    from gougu.api.quantiles import distributions
    from gougu.api.space import base_metric
    from gougu.cli import histogram, pictures
    from gougu.cli.job import load
    from gougu.cli.output import deliver
    from gougu.files.tables import WRITERS

    output, plot = pictures.sort_out(output, plot)
    job = load(data, None, reading, measuring, [(output, WRITERS), (plot, pictures.IMAGES)], scaling)
    with console.progress_bar("Sampling") as progress:
        nearest, random = distributions(job.data.vectors, job.metric, sample, seed, progress)

    metric = base_metric(job.metric)
    table = {"quantile": np.array(_SHARES)}
    for name, distances in (("nearest", nearest), ("random", random)):
        # Each is a distance that occurs, so as a threshold it admits at least its share.
        table[f"{name}_distance"] = np.quantile(distances, _SHARES, method="inverted_cdf")
        table[f"{name}_similarity"] = metric.similarities(table[f"{name}_distance"])
    deliver([pl.DataFrame(table)], output)
    series = {"nearest neighbours": nearest, "random pairs": random}
    if plot:
        pictures.draw_histograms(series, f"{metric} distance", plot)
    else:
        histogram.show(series, f"{metric} distance")
