"""gougu's own index."""

import polars as pl

from gougu.api.index import Index
from gougu.diagnosis.source import Remedies, Source
from gougu.files.vectors import Vectors

_REMEDIES = Remedies(
    remove="Drop them with index.remove(ids), or `gougu index remove`.",
    normalize="Build the index again under cosine, which needs no normalising.",
    change_metric="Build the index again with metric='{metric}'.",
    try_harder="Call index.calibrate(queries, recall=0.99) with real queries.",
)


def read(index: Index, name: str) -> Source:
    ids = index.ids
    if not len(ids):
        raise ValueError(f"{name} has no rows")
    contents = Vectors(index.get(ids), pl.DataFrame({"id": ids.tolist()}), ("vector",), "id")
    return Source(name, contents, index.metric, index.search, _REMEDIES)
