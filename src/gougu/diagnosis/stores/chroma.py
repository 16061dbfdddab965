"""Chroma."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

from gougu.diagnosis.address import Address
from gougu.diagnosis.source import Page, Remedies, Source, collected
from gougu.diagnosis.stores import PAGE_ROWS, Choice, one_of
from gougu.kernels.rows import Array

_METRICS = {"l2": "euclidean", "ip": "dot", "cosine": "cosine"}
_CLOUD_PAGE_ROWS = 300
_REMEDIES = Remedies(
    remove="Drop them with collection.delete(ids=ids).",
    normalize="Write normalised rows back with collection.update(ids=ids, embeddings=rows), and normalise every query. "
    "`gougu fix` makes those rows.",
    change_metric="Copy the rows into a new collection with configuration={'hnsw': {'space': '{metric}'}}. "
    "get_or_create_collection ignores that for a collection that exists.",
    try_harder=(
        "Raise ef_search, with collection.modify(configuration={'hnsw': {'ef_search': ...}}), "
        "and start the client again. If that does not help, copy the rows into a new collection."
    ),
    metric_names={metric: word for word, metric in _METRICS.items()},
)


@contextmanager
def connect(address: Address) -> Iterator[Any]:
    os.environ["ANONYMIZED_TELEMETRY"] = "False"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import chromadb

    settings = chromadb.Settings(anonymized_telemetry=False)
    with ExitStack() as stack:
        if address.is_server:
            url, headers = urlsplit(address.place), {"x-chroma-token": address.key} if address.key else None
            is_secure = url.scheme == "https"
            names = {name: address.options[name] for name in ("tenant", "database") if name in address.options}
            port = url.port or (443 if is_secure else 8000)
            client = chromadb.HttpClient(url.hostname, port, is_secure, headers, settings, **names)
        else:
            client = chromadb.PersistentClient(stack.enter_context(address.private_copy("chroma.sqlite3")), settings)
        yield stack.enter_context(closing(client))


def _pages(collection: Any) -> Iterator[Page]:
    offset, size = 0, max(PAGE_ROWS, collection.count() // 100)  # an offset costs as much as the rows it skips
    size = min(size, 16 * PAGE_ROWS)  # SQLite limits a statement's variables
    while True:
        try:
            page = collection.get(include=["embeddings", "documents", "metadatas"], limit=size, offset=offset)
        except Exception:
            if size == _CLOUD_PAGE_ROWS:
                raise
            size = _CLOUD_PAGE_ROWS
            continue
        if not page["ids"]:
            return
        both = zip(page["documents"], page["metadatas"], strict=True)
        yield Page(page["ids"], page["embeddings"], [{"document": text, "metadata": facts} for text, facts in both])
        offset += len(page["ids"])


def read(client: Any, choice: Choice, name: str | None) -> Source:
    collection = client
    if hasattr(client, "list_collections"):
        chosen = one_of("collection", choice.collection, (each.name for each in client.list_collections()))
        collection = client.get_collection(chosen, embedding_function=None)
    settings = collection.configuration_json
    metric = _METRICS[(settings.get("hnsw") or settings["spann"])["space"]]

    def search(query: Array, k: int) -> tuple[Any, Any]:
        found = collection.query(query_embeddings=query[None], n_results=k, include=["distances"])
        return found["ids"][0], found["distances"][0]

    name = name or f"the Chroma collection {collection.name}"
    return Source(name, collected(_pages(collection)), metric, search, _REMEDIES, reports_one_minus_dot=True)
