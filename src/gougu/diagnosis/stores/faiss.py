"""FAISS."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import polars as pl

from gougu.diagnosis.address import Address
from gougu.diagnosis.source import Remedies, Source
from gougu.diagnosis.stores import Choice
from gougu.files.vectors import Vectors
from gougu.kernels.rows import Array, Ids
from gougu.space.metrics import METRICS, minkowski

_METRICS = {
    faiss.METRIC_INNER_PRODUCT: "dot",
    faiss.METRIC_L2: "euclidean",
    faiss.METRIC_L1: "manhattan",
    faiss.METRIC_Linf: "chebyshev",
}
_REMEDIES = Remedies(
    remove="Drop them with index.remove_ids(ids), or build the index again without them.",
    normalize="Build the index again, with faiss.normalize_L2 on the rows and on every query.",
    change_metric=(
        "Build the index again with {metric}. An IVF index needs the metric itself: its quantizer's is not used."
    ),
    try_harder="Raise index.nprobe or index.hnsw.efSearch, or wrap a compressed index in IndexRefineFlat.",
    metric_names={
        "cosine": "faiss.METRIC_INNER_PRODUCT, and faiss.normalize_L2 on rows and queries",
        "dot": "faiss.METRIC_INNER_PRODUCT",
        "euclidean": "faiss.METRIC_L2",
    },
)


@contextmanager
def connect(address: Address) -> Iterator[Any]:
    path = Path(address.place).expanduser()
    path.stat()  # raises the usual error for a missing file
    yield faiss.read_index(str(path))


def _layers(index: Any) -> list[Any]:
    """From the outermost wrapper to the index that holds the best copy of the vectors."""
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap | faiss.IndexIDMap2 | faiss.IndexPreTransform):
        return [index, *_layers(index.index)]
    return [index, *_layers(index.refine_index)] if isinstance(index, faiss.IndexRefine) else [index]


def _from_lists(index: Any) -> tuple[Ids, Array]:
    """By place in the lists, since `reconstruct_n` silently returns garbage where ids are the user's own."""
    ids, vectors, row = np.empty(index.ntotal, np.int64), np.empty((index.ntotal, index.d), np.float32), 0
    for number in range(index.nlist):
        if size := index.invlists.list_size(number):
            ids[row : row + size] = faiss.rev_swig_ptr(index.invlists.get_ids(number), size)
        for place in range(size):
            index.reconstruct_from_offset(number, place, faiss.swig_ptr(vectors[row + place]))
        row += size
    order = np.argsort(ids, kind="stable")
    return ids[order], vectors[order]


def _transforms(layer: Any) -> list[Any]:
    count = layer.chain.size() if isinstance(layer, faiss.IndexPreTransform) else 0
    return [faiss.downcast_VectorTransform(layer.chain.at(at)) for at in range(count)]


def _is_lossless(core: Any) -> bool:
    storage = faiss.downcast_index(core.storage) if hasattr(core, "storage") else core
    return isinstance(storage, faiss.IndexFlat | faiss.IndexIVFFlat)


def read(index: Any, choice: Choice, name: str | None) -> Source:
    if not isinstance(index, faiss.Index) or not index.ntotal:
        raise ValueError("the FAISS index holds no vectors of floats")
    *wrappers, core = _layers(index)
    try:
        is_listed = isinstance(core, faiss.IndexIVF)
        ids, vectors = _from_lists(core) if is_listed else (np.arange(core.ntotal), core.reconstruct_n(0, core.ntotal))
        for layer in reversed(wrappers):
            ids = faiss.vector_to_array(layer.id_map)[ids] if hasattr(layer, "id_map") else ids
            for transform in reversed(_transforms(layer)):
                vectors = transform.reverse_transform(vectors)
    except RuntimeError:
        raise ValueError("this kind of FAISS index cannot give its vectors back; pass them, with search=") from None

    transforms = [transform for layer in wrappers for transform in _transforms(layer)]
    if any(isinstance(each, faiss.NormalizationTransform) for each in transforms):
        metric = METRICS["cosine"]
    elif index.metric_type == faiss.METRIC_Lp:
        metric = minkowski(index.metric_arg)
    elif index.metric_type in _METRICS:
        metric = METRICS[_METRICS[index.metric_type]]
    else:
        raise ValueError(f"the FAISS index's metric_type is {index.metric_type}, which gougu cannot measure")

    def search(query: Array, k: int) -> tuple[Ids, Array]:
        scores, found = index.search(query[None], k)
        return found[0], scores[0]

    contents = Vectors(vectors, pl.DataFrame({"id": ids}), ("vector",), "id")
    is_lossy = not _is_lossless(core) or any(each.d_out < each.d_in for each in transforms)
    return Source(name or f"a FAISS {type(index).__name__}", contents, metric, search, _REMEDIES, is_lossy=is_lossy)
