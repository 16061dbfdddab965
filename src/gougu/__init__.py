"""Vector similarity: measure, search, index, find duplicates, cluster and recommend.

>>> import gougu as gg
>>> gg.knn([[1, 0], [0, 1], [3, 4]], [0, 2], k=2, metric="cosine").ids.tolist()
[1, 2]
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gougu.api.exploration import add_exploration
    from gougu.api.index import Index
    from gougu.api.kmeans import KMeans
    from gougu.api.measure import (
        cosine_to_euclidean,
        distances,
        euclidean_to_cosine,
        normalize,
        paired_distances,
        similarities,
    )
    from gougu.api.quantiles import distance_quantiles
    from gougu.api.rating_predictor import RatingPredictor
    from gougu.api.recommender import Recommender
    from gougu.api.results import Neighbors, Pairs
    from gougu.api.search import duplicate_groups, knn, stream_knn, stream_within, within
    from gougu.api.space import Space
    from gougu.backends.shards import Shards
    from gougu.diagnosis.doctor import doctor
    from gougu.diagnosis.report import Finding, Report
    from gougu.files.sharded import open_shards
    from gougu.files.vectors import Vectors, read_vectors
    from gougu.space.metrics import Metric, minkowski

__all__ = [
    "Finding",
    "Index",
    "KMeans",
    "Metric",
    "Neighbors",
    "Pairs",
    "RatingPredictor",
    "Recommender",
    "Report",
    "Shards",
    "Space",
    "Vectors",
    "add_exploration",
    "cosine_to_euclidean",
    "distance_quantiles",
    "distances",
    "doctor",
    "duplicate_groups",
    "euclidean_to_cosine",
    "knn",
    "minkowski",
    "normalize",
    "open_shards",
    "paired_distances",
    "read_vectors",
    "similarities",
    "stream_knn",
    "stream_within",
    "within",
]

# Importing the compiler takes half a second, so each name is imported when it is first used.
_HOMES = {
    "api.exploration": ["add_exploration"],
    "api.index": ["Index"],
    "api.kmeans": ["KMeans"],
    "api.measure": [
        "cosine_to_euclidean",
        "distances",
        "euclidean_to_cosine",
        "normalize",
        "paired_distances",
        "similarities",
    ],
    "api.quantiles": ["distance_quantiles"],
    "api.rating_predictor": ["RatingPredictor"],
    "api.recommender": ["Recommender"],
    "api.results": ["Neighbors", "Pairs"],
    "api.search": ["duplicate_groups", "knn", "stream_knn", "stream_within", "within"],
    "api.space": ["Space"],
    "backends.shards": ["Shards"],
    "files.sharded": ["open_shards"],
    "diagnosis.doctor": ["doctor"],
    "diagnosis.report": ["Finding", "Report"],
    "files.vectors": ["Vectors", "read_vectors"],
    "space.metrics": ["Metric", "minkowski"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'gougu' has no attribute {name!r}")
        home = next(home for home, names in _HOMES.items() if name in names)
        globals()[name] = getattr(import_module(f"gougu.{home}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
