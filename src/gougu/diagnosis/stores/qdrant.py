"""Qdrant."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from qdrant_client import QdrantClient

from gougu.diagnosis.address import Address
from gougu.diagnosis.source import Page, Remedies, Source, collected
from gougu.diagnosis.stores import PAGE_ROWS, TIMEOUT, Choice, one_of
from gougu.kernels.rows import Array

_METRICS = {"Cosine": "cosine", "Dot": "dot", "Euclid": "euclidean", "Manhattan": "manhattan"}
_REMEDIES = Remedies(
    remove="Drop them with client.delete(collection, points_selector=ids).",
    normalize="Copy the points into a new collection with Distance.COSINE, which normalises rows and queries itself.",
    change_metric="Copy the original vectors into a new collection with VectorParams(distance=Distance.{metric}).",
    try_harder="Pass search_params=SearchParams(hnsw_ef=256), and under quantisation turn rescoring on.",
    metric_names={metric: word.upper() for word, metric in _METRICS.items()},
)


@contextmanager
def connect(address: Address) -> Iterator[Any]:
    with ExitStack() as stack:
        if address.is_server:
            client = QdrantClient(address.place, api_key=address.key, timeout=6 * TIMEOUT, check_compatibility=False)
        else:
            client = QdrantClient(path=stack.enter_context(address.private_copy("meta.json")))
        yield stack.enter_context(closing(client))


def _pages(client: Any, collection: str, vector: str | None) -> Iterator[Page]:
    # The embedded client sorts every point for every page.
    offset, size = None, max(PAGE_ROWS, min(client.count(collection, exact=False).count // 10, 5 * PAGE_ROWS))
    while True:
        points, offset = client.scroll(collection, limit=size, offset=offset, with_vectors=True)
        held = [dict(point.vector) if isinstance(point.vector, dict) else {"": point.vector} for point in points]
        vectors = [each.pop(vector or "", None) for each in held]
        others = (
            {f"vector_{name}": each if isinstance(each, list) else dict(each) for name, each in own.items()}
            for own in held
        )
        yield Page(
            [point.id for point in points],
            vectors,
            [own | (point.payload or {}) for own, point in zip(others, points, strict=True)],
        )
        if offset is None:
            return


def read(client: Any, choice: Choice, name: str | None) -> Source:
    names = [each.name for each in client.get_collections().collections]
    names += [each.alias_name for each in client.get_aliases().aliases if each.alias_name == choice.collection]
    collection = one_of("collection", choice.collection, names)
    settings, vector = client.get_collection(collection).config.params.vectors, None
    if isinstance(settings, dict):
        vector = one_of("vector", choice.vector, settings)
        settings = settings[vector]
    if settings.multivector_config:
        raise ValueError("its points hold several vectors each, and the doctor examines one to a row")

    def search(query: Array, k: int) -> list[tuple[Any, float]]:
        found = client.query_points(collection, query.tolist(), using=vector or None, limit=k, with_payload=False)
        return [(point.id, point.score) for point in found.points]

    contents, metric = collected(_pages(client, collection, vector)), _METRICS[settings.distance.value]
    return Source(name or f"the Qdrant collection {collection}", contents, metric, search, _REMEDIES)
