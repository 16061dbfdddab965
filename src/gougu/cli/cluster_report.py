"""What `gougu cluster` shows: one clustering, or several side by side."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gougu.api import cluster_quality
from gougu.api.clustering import Clusters
from gougu.api.measure import distances, normalize
from gougu.api.space import Space, base_metric
from gougu.cli import console, pictures
from gougu.cli.job import Job
from gougu.cli.output import deliver, side_by_side
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Ids

_SHOWN_CLUSTERS, _TYPICAL_ROWS, _TOP_TERMS = 50, 3, 8
_SAMPLE_ROWS = 3000
_LONGEST_NAME = 60


def _sample(job: Job, found: Clusters, seed: int) -> tuple[Ids, Any]:
    """Some rows, and their vectors as they were clustered."""
    rows = np.sort(np.random.default_rng(seed).choice(len(job.data), min(len(job.data), _SAMPLE_ROWS), replace=False))
    vectors = job.data.vectors[rows]
    return rows, found.metric.transform(vectors) if isinstance(found.metric, Space) else vectors


def _labelled(data: Vectors, found: Clusters) -> Iterator[pl.DataFrame]:
    """Columns of single numbers are kept even if they were clustered on, since they explain the clusters."""
    whole_vectors = {name for name, width in zip(data.vector_names, data.widths, strict=False) if width > 1}
    for start, piece in data.pieces():
        own = slice(start, start + len(piece))
        ids = piece.table[data.id_name].alias("id") if data.id_name else pl.Series("id", np.arange(own.start, own.stop))
        others = [column for column in piece.table if column.name not in {data.id_name, *whole_vectors}]
        yield side_by_side(
            ids, pl.Series("cluster", found.labels[own]), pl.Series("distance", found.distances[own]), *others
        )


def _names(data: Vectors, text: str | None, groups: list[Ids]) -> list[str]:
    """What a reader would know each group's rows by."""
    texts = [column.name for column in data.columns if column.dtype == pl.String]
    named = [name for name in data.table.columns if name == text] or ([data.id_name] if data.id_name else texts)
    rows = np.concatenate(groups)
    labels = data.labels(rows, named[:1]).to_series() if named else rows
    cells = ("" if cell is None else str(cell) for cell in labels)
    short = (cell if len(cell) <= _LONGEST_NAME else cell[:_LONGEST_NAME] + "…" for cell in cells)
    return [" | ".join(itertools.islice(short, len(group))) for group in groups]


def _summarise(job: Job, found: Clusters, text: str | None, *, beside_results: bool) -> None:
    shown = np.argsort(-found.sizes, kind="stable")[:_SHOWN_CLUSTERS]
    typical = cluster_quality.typical_rows(found, _TYPICAL_ROWS if job.terms is None else 1)
    columns: dict[str, list[Any]] = {
        "cluster": shown.tolist(),
        "rows": found.sizes[shown].astype(int).tolist(),
        "mean distance": found.mean_distances[shown].tolist(),
    }
    numeric = list(columns)
    if job.terms is not None and len(job.terms):
        telling = cluster_quality.telling_columns(found, _TOP_TERMS)
        columns["top terms"] = [", ".join(job.terms.gather(telling[cluster])) for cluster in shown]
    columns["most typical"] = _names(job.data, text, [typical[cluster] for cluster in shown])
    console.show(list(columns), zip(*columns.values(), strict=True), numeric, stderr=beside_results)
    cut = f" These are the {len(shown)} largest." if len(shown) < len(found.centres) else ""
    console.note(
        f"{len(job.data):,} rows in {len(found.centres):,} clusters under {base_metric(found.metric)}, "
        f"with inertia {found.inertia:.6g}.{cut}"
    )
    if found.is_short_of_rows:
        console.note("There are fewer distinct rows than clusters, so some clusters are empty.")


def describe(job: Job, found: Clusters, text: str | None, seed: int, output: Path | None, plot: Path | None) -> None:
    is_piped = not output and not sys.stdout.isatty()
    if output or is_piped:
        deliver(_labelled(job.data, found), output)
    _summarise(job, found, text, beside_results=is_piped)
    if not (output or is_piped):
        console.note("For each row's cluster, add -o FILE or a pipe.")
    if plot:
        rows, vectors = _sample(job, found, seed)
        is_spherical = base_metric(found.metric).formula.family == "cosine"
        pictures.draw_clusters(normalize(vectors) if is_spherical else vectors, found.labels[rows], plot)


def compare(job: Job, results: Iterable[Clusters], seed: int, output: Path | None, plot: Path | None) -> None:
    lines, apart = [], None
    for found in results:
        if apart is None:
            rows, vectors = _sample(job, found, seed)
            apart = distances(vectors, metric=base_metric(found.metric))
        lines.append(
            {
                "clusters": len(found.centres),
                "inertia": found.inertia,
                "mean_distance": found.distances.mean(),
                "silhouette": cluster_quality.silhouette(apart, found.labels[rows]),
                "smallest": int(found.sizes.min()),
                "largest": int(found.sizes.max()),
            }
        )
    table = pl.DataFrame(lines)
    deliver([table], output)
    best = max(lines, key=lambda line: line["silhouette"])["clusters"]
    console.note(f"The silhouette is highest for {best:,} clusters. For each row's cluster, run again with -k {best}.")
    if plot:
        pictures.draw_curves(table.select("clusters", "inertia", "silhouette"), plot)
