"""Milvus."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
from pymilvus import DataType, MilvusClient

from gougu.diagnosis.address import Address
from gougu.diagnosis.source import Page, Remedies, Source, collected
from gougu.diagnosis.stores import PAGE_ROWS, TIMEOUT, Choice, one_of
from gougu.kernels.rows import Array

_METRICS = {"COSINE": "cosine", "IP": "dot", "L2": "euclidean"}
_REMEDIES = Remedies(
    remove="Drop them with client.delete(collection, ids=ids).",
    normalize="Upsert normalised rows, which `gougu fix` makes, and normalise every query; or index them under COSINE.",
    change_metric="Release the collection, drop its index, and create one with metric_type='{metric}'.",
    try_harder="Raise nprobe or ef in search_params.",
    metric_names={metric: word for word, metric in _METRICS.items()},
)


@contextmanager
def connect(address: Address) -> Iterator[Any]:
    with ExitStack() as stack:
        place, token = address.place, address.key or ""
        if address.user and address.password:
            token = f"{address.user}:{address.password}"
        if not address.is_server:
            from milvus_lite.server_manager import server_manager_instance

            place = stack.enter_context(address.private_copy("collections"))
            stack.callback(server_manager_instance.release_server, place)  # closing the client leaves it running
        yield stack.enter_context(closing(MilvusClient(place, token=token, timeout=TIMEOUT)))


def _pages(client: Any, collection: str, key: str, vector: str) -> Iterator[Page]:
    with closing(client.query_iterator(collection, batch_size=PAGE_ROWS, output_fields=["*"])) as pages:
        while records := [dict(record) for record in pages.next()]:
            yield Page([each.pop(key) for each in records], [each.pop(vector) for each in records], records)


def _declared_metric(client: Any, collection: str, vector: str) -> str | None:
    indexes = [client.describe_index(collection, each) for each in client.list_indexes(collection)]
    return next((_METRICS.get(each["metric_type"]) for each in indexes if each["field_name"] == vector), None)


def read(client: Any, choice: Choice, name: str | None) -> Source:
    collection = one_of("collection", choice.collection, client.list_collections())
    fields = client.describe_collection(collection)["fields"]
    key = next(field["name"] for field in fields if field.get("is_primary"))
    floats = (field["name"] for field in fields if field["type"] == DataType.FLOAT_VECTOR)
    vector = one_of("FLOAT_VECTOR field", choice.vector, floats)
    client.load_collection(collection)  # into the server's memory, without which nothing can be read

    def search(query: Array, k: int) -> list[tuple[Any, float]]:
        found = client.search(collection, [np.asarray(query).tolist()], limit=k, anns_field=vector)
        return [(hit[key], hit["distance"]) for hit in found[0]]

    contents = collected(_pages(client, collection, key, vector), own_names=(key, vector))
    metric = _declared_metric(client, collection, vector)
    return Source(name or f"the Milvus collection {collection}", contents, metric, search, _REMEDIES)
