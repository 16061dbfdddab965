"""Options that the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gougu.space.metrics import Metric

MetricName = Annotated[
    str,
    typer.Option("--metric", "-m", help="cosine, dot, euclidean, manhattan, chebyshev, or minkowski with --p."),
]
Exponent = Annotated[float | None, typer.Option("--p", help="The exponent, for --metric minkowski.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write to this .csv, .tsv, .parquet, .arrow or .jsonl file."),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Say how the search is run.")]


def chosen_metric(name: str, p: float | None) -> "Metric":
    from gougu.space.metrics import as_metric, minkowski

    if (name.lower() == "minkowski") != (p is not None):
        raise ValueError("--metric minkowski and --p go together, as in: --metric minkowski --p 3")
    return as_metric(name) if p is None else minkowski(p)
