"""`gougu cluster`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gougu.cli import console, options

_MOST_COUNTS = 200


def _counts(text: str) -> Sequence[int]:
    counts: Sequence[int] = ()
    if span := re.fullmatch(r"(\d{1,9})(?::|-|\.\.)(\d{1,9})(?::([1-9]\d{0,8}))?", text.strip()):
        counts = range(int(span[1]), int(span[2]) + 1, int(span[3] or 1))
    elif re.fullmatch(r"\d{1,9}(,\d{1,9})*", text.replace(" ", "")) and not re.search(r",0\d", text):
        counts = sorted({int(each) for each in text.split(",")})
    if not 0 < len(counts) <= _MOST_COUNTS or counts[0] < 1:
        raise ValueError(f"-k {text} must be a count, or up to {_MOST_COUNTS} of them, as in 2:10, 10:50:10 or 4,8,16")
    return counts


def cluster(
    data: options.Data,
    *,
    clusters: Annotated[str, typer.Option("--clusters", "-k", help="How many; or counts to compare, such as 2:10.")],
    output: options.Output = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the result into this .png, .svg or .pdf file.")] = None,
    restarts: Annotated[int, typer.Option(min=1, help="Keep the best of this many runs.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="For the starts and the samples.")] = 0,
    measuring: options.Measuring,
    reading: options.Reading,
    scaling: options.Scaling,
    device: options.Device = None,
) -> None:
    """Group the rows by k-means, under euclidean (the default, except for text) or cosine."""
    import numpy as np

    from gougu.api import clustering
    from gougu.api.device import engine_for
    from gougu.api.sharded import as_streamable
    from gougu.api.space import base_metric
    from gougu.cli import cluster_report, pictures
    from gougu.cli.job import load, named_metric
    from gougu.files.tables import WRITERS

    counts = _counts(clusters)
    if not (measuring.metric or reading.text):
        measuring = replace(measuring, metric="euclidean")
    if metric := named_metric(measuring):
        clustering.formula_for_means(metric)
    output, plot = pictures.sort_out(output, plot)
    job = load(data, None, reading, measuring, [(output, WRITERS), (plot, pictures.IMAGES)], scaling, device)
    rows = as_streamable(str(data), job.data.vectors, engine=engine_for(device, base_metric(job.metric)))
    if counts[-1] > len(rows.rows):
        raise ValueError(f"{data} has {len(rows.rows):,} rows, too few for {counts[-1]:,} clusters; lower -k")

    def fit(count: int) -> clustering.Clusters:
        with console.progress_bar(f"Finding {count:,} clusters") as progress:
            random = np.random.default_rng(seed)
            return clustering.cluster(rows, count, job.metric, random=random, n_init=restarts, progress=progress)

    if len(counts) == 1:
        cluster_report.describe(job, fit(counts[0]), reading.text, seed, output, plot)
    else:
        cluster_report.compare(job, map(fit, counts), seed, output, plot)
