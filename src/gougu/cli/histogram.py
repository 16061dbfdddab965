"""Histograms of distances, in the terminal or as an image."""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from gougu.files.destination import replacing
from gougu.kernels.rows import Array

IMAGES = (".png", ".svg", ".pdf")
_BAR = 20  # characters


def _binned(series: dict[str, Array], bins: int) -> tuple[Array, list[Array]]:
    """The bins' edges, and each series' shares. The last bin also takes the far tail, which would squash the rest."""
    low = min(values.min() for values in series.values())
    high = max(np.quantile(values, 0.995) for values in series.values())
    edges = np.linspace(low, high, bins + 1) if high > low else np.array([low, low + max(abs(low), 1)])
    places = [np.searchsorted(edges[1:-1], values, side="right") for values in series.values()]
    return edges, [np.bincount(each, minlength=len(edges) - 1) / len(each) for each in places]


def show(series: dict[str, Array], label: str) -> None:
    edges, shares = _binned(series, 20)
    console = Console(stderr=not sys.stdout.isatty())  # a pipe gets the table alone
    block = "█" if console.encoding.startswith("utf") else "#"
    table = Table(f"{label} from", *series, box=None)
    for at, edge in enumerate(edges[:-1]):
        bars = [
            f"{own[at]:6.1%} {block * int(np.ceil(_BAR * own[at] / own.max()))}" if own[at] else "" for own in shares
        ]
        table.add_row(f"{edge:.4g}", *bars)
    console.print("", table)


def require_matplotlib() -> None:
    if not find_spec("matplotlib"):
        raise ValueError("an image needs the plot extra; in gougu's folder, run: pip install '.[plot]'")


def draw(series: dict[str, Array], label: str, path: Path) -> None:
    from matplotlib.figure import Figure

    edges, shares = _binned(series, 60)
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel=label, ylabel="share (%)")
    for name, own in zip(series, shares, strict=True):
        axes.stairs(100 * own, edges, fill=True, alpha=0.6, label=name)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
