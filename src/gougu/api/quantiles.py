"""The data's own distribution of distances, from which to read a threshold."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gougu.api.inputs import require_count, require_finite, require_representable
from gougu.api.search import knn
from gougu.api.sharded import as_streamable
from gougu.api.space import AnyMetric, base_metric, prepared
from gougu.backends.shards import Shards
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array
from gougu.kernels.sparse import Sparse
from gougu.search.scan import Progress
from gougu.search.scorer import paired

PAIRS = 100_000


def _two_or_more(name: str, X: Any, metric: AnyMetric) -> Any:
    given = as_streamable(name, X)
    if len(given.rows) < 2:
        raise ValueError(f"{name} has {len(given.rows)} rows, and a distance needs two")
    require_finite(given)  # a sample could miss the bad row
    return prepared(metric, given)[0].rows


def _random_distances(rows: AnyRows | Shards, formula: Formula, pairs: int, random_state: Any) -> Array:
    """Between `pairs` random pairs of different rows, or all pairs if there are no more than that."""
    if isinstance(rows, Shards):  # the pairs are drawn from as many random rows as a block holds
        size = min(len(rows), max(rows.block_rows(), 2))
        picked = np.sort(np.random.default_rng(random_state).choice(len(rows), size, replace=False))
        return _random_distances(rows[picked], formula, pairs, random_state)
    count = len(rows)
    if count * (count - 1) // 2 <= pairs:
        left, right = np.triu_indices(count, 1)
    else:
        random = np.random.default_rng(random_state)
        left = np.sort(random.integers(count, size=pairs))
        right = (left + random.integers(1, count, size=pairs)) % count
    return require_representable(paired(rows, rows, formula, (left, right)))


def distributions(data: Any, metric: AnyMetric, sample: int, seed: int, progress: Progress) -> tuple[Array, Array]:
    """The distances from `sample` random rows to their nearest other rows, and between random pairs."""
    formula, rows = base_metric(metric).formula, _two_or_more("data", data, metric)
    picked = np.sort(np.random.default_rng(seed).choice(len(rows), min(sample, len(rows)), replace=False))
    searched = rows.to_scipy() if isinstance(rows, Sparse) else rows
    found = knn(searched, searched[picked], k=2, metric=base_metric(metric), progress=progress)
    to_another = np.where(found.ids[:, 0] == picked, found.distances[:, 1], found.distances[:, 0])
    return to_another, _random_distances(rows, formula, PAIRS, seed)


def distance_quantiles(X: Any, q: ArrayLike, *, metric: AnyMetric, pairs: int = PAIRS, random_state: Any = 0) -> Any:
    """The distances below which the shares `q` of all pairs of rows of `X` (n, d) lie, in the shape of `q`.

    They are read from a seeded sample of `pairs` pairs, or from all pairs if there are no more than that. A share
    under about 100 / `pairs` needs a larger sample.

    >>> distance_quantiles([[0], [1], [3]], [0, 0.5, 1], metric="euclidean").tolist()
    [1.0, 2.0, 3.0]
    """
    shares = np.asarray(q)
    if shares.dtype.kind not in "iuf" or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"q must be shares from 0 to 1, such as 0.01 for the nearest 1% of pairs, not {q!r}")
    formula, pairs = base_metric(metric).formula, require_count("pairs", pairs)
    found = np.quantile(
        _random_distances(_two_or_more("X", X, metric), formula, pairs, random_state), shares.astype(float)
    )
    return found if found.ndim else float(found)
