"""The images that commands draw on request."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gougu.cli.histogram import binned
from gougu.kernels.rows import Array, Ids
from gougu.storage.atomic import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMAGES = (".png", ".svg", ".pdf")
_MOST_NUMBERED = 40  # clusters


def sort_out(output: Path | None, plot: Path | None) -> tuple[Path | None, Path | None]:
    """An image that is given as the output is the plot."""
    if output and not plot and output.suffix.lower() in IMAGES:
        output, plot = None, output
    if plot and not find_spec("matplotlib"):
        raise ValueError("an image needs the plot extra; in gougu's folder, run: pip install '.[plot]'")
    return output, plot


@contextmanager
def _drawing(path: Path, height: float = 4.5) -> Iterator["Figure"]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, height), layout="constrained")
    yield figure
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def draw_histograms(series: dict[str, Array], label: str, path: Path) -> None:
    edges, shares = binned(series, 60)
    with _drawing(path) as figure:
        axes = figure.add_subplot(xlabel=label, ylabel="share (%)")
        for name, own in zip(series, shares, strict=True):
            axes.stairs(100 * own, edges, fill=True, alpha=0.6, label=name)
        axes.legend(frameon=False)


def draw_curves(table: pl.DataFrame, path: Path) -> None:
    """Each other column against the first, which holds whole numbers."""
    across, *others = table
    with _drawing(path, 3.5) as figure:
        for at, column in enumerate(others):
            axes = figure.add_subplot(1, len(others), at + 1, xlabel=across.name, ylabel=column.name)
            axes.plot(across, column, marker="o")
            axes.locator_params(axis="x", integer=True)


@np.errstate(all="ignore")
def _flattened(vectors: Any) -> tuple[Array, str]:
    """Two coordinates for each row, and what they are."""
    from sklearn.decomposition import PCA

    if min(vectors.shape) <= 2 and not isinstance(vectors, np.ndarray):
        vectors = vectors.toarray()
    if vectors.shape[1] <= 2 or vectors.shape[0] < 2 or (vectors.max(axis=0) - vectors.min(axis=0)).max() == 0:
        corner = vectors[:, :2] if isinstance(vectors, np.ndarray) else vectors[:, :2].toarray()
        return np.pad(corner, ((0, 0), (0, 2 - corner.shape[1]))), "dimension"
    vectors = vectors.astype(np.float64)
    return PCA(2, random_state=0).fit_transform(vectors), "principal component"


def draw_clusters(vectors: Any, labels: Ids, path: Path) -> None:
    places, axis = _flattened(vectors)
    present, sizes = np.unique(labels, return_counts=True)
    with _drawing(path, 6) as figure:
        axes = figure.add_subplot(xlabel=f"{axis} 1", ylabel=f"{axis} 2")
        shades = labels % 10 * 2 + labels // 10 % 2  # the dark ones first
        axes.scatter(places[:, 0], places[:, 1], c=shades, cmap="tab20", vmin=0, vmax=19, s=10, alpha=0.7, linewidths=0)
        for label in present[np.argsort(-sizes)[:_MOST_NUMBERED]]:
            x, y = np.median(places[labels == label], axis=0)
            box = {"boxstyle": "round", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
            axes.text(x, y, str(label), ha="center", va="center", bbox=box)
