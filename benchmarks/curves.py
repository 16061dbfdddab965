"""Draws each index's speed against its recall, into docs/speed-against-recall.png."""

import time
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import blas, indexes

_PICTURE = Path(__file__).parents[1] / "docs" / "speed-against-recall.png"
_ENTRANTS = {"auto": "gougu, auto (ivf)", "hnsw": "gougu, hnsw"} | {
    each: each for each in ("SymphonyQG", "FAISS IVF-PQ", "ScaNN", "hnswlib", "USearch")
}
_ENOUGH_RECALL, _TOO_SLOW = 0.997, 1.0  # seconds for the batch


def _curve(name: str, who: str) -> list[tuple[float, float]]:
    built, queries, points = indexes._build(name, who), indexes._set(name)[1], []
    setting = built.least
    while setting <= built.most:
        times = []
        for _ in range(2):
            start, ids = time.perf_counter(), built.search(queries, setting, indexes.THREADS)
            times.append(time.perf_counter() - start)
        points.append((indexes._recall(name, ids), len(queries) / min(times)))
        if points[-1][0] > _ENOUGH_RECALL or min(times) > _TOO_SLOW:
            break
        setting = max(setting + 1, round(1.6 * setting))
    return points


def main() -> None:
    blas.check()
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("wordnet", "fashion"), strict=True):
        for who, label in _ENTRANTS.items():
            axes.plot(
                *zip(*_curve(name, who), strict=True), marker=".", label=label, linewidth=2.5 if "gougu" in label else 1
            )
        axes.set(title=name, xlabel="recall at k=10", xlim=(0.85, 1), yscale="log", ylim=(3e3, 3e5))
        axes.grid(alpha=0.25, which="both")
    figure.axes[0].set_ylabel("queries a second")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(_PICTURE, dpi=100)


main()
