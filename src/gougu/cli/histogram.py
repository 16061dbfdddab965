"""Histograms of distances."""

import sys

import numpy as np
from rich.console import Console
from rich.table import Table

from gougu.kernels.rows import Array

_BAR = 20  # characters


def binned(series: dict[str, Array], bins: int) -> tuple[Array, list[Array]]:
    """The bins' edges, and each series' shares. The last bin also takes the far tail, which would squash the rest."""
    low = min(values.min() for values in series.values())
    high = max(np.quantile(values, 0.995) for values in series.values())
    edges = np.linspace(low, high, bins + 1) if high > low else np.array([low, low + max(abs(low), 1)])
    places = [np.searchsorted(edges[1:-1], values, side="right") for values in series.values()]
    return edges, [np.bincount(each, minlength=len(edges) - 1) / len(each) for each in places]


def show(series: dict[str, Array], label: str) -> None:
    edges, shares = binned(series, 20)
    console = Console(stderr=not sys.stdout.isatty())  # a pipe gets the table alone
    block = "█" if console.encoding.startswith("utf") else "#"
    table = Table(f"{label} from", *series, box=None)
    for at, edge in enumerate(edges[:-1]):
        bars = [f"{own[at]:6.1%} {block * round(_BAR * own[at] / own.max())}" if own[at] else "" for own in shares]
        table.add_row(f"{edge:.4g}", *bars)
    console.print("", table)
