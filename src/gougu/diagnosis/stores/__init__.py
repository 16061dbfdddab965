"""An adapter for each store. None ever writes to it, or imports its client before it is needed.

connect(address)            a context that yields a client
read(client, choice, name)  its declared metric, its vectors and its search, as a `Source`
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gougu.files.choice import listed

# Each store, and its client's package.
PACKAGES = {
    "faiss": "faiss",
    "chroma": "chromadb",
    "qdrant": "qdrant_client",
    "milvus": "pymilvus",
    "pgvector": "psycopg",
}
PAGE_ROWS = 2000
TIMEOUT = 10  # seconds, for connecting


class Choice(NamedTuple):
    """What the user has said about which rows are meant."""

    collection: str | None = None
    vector: str | Sequence[str] | None = None
    id: str | None = None
    metric: str | None = None  # for a store that takes it with each query


def one_of(what: str, wanted: object, names: Iterable[str]) -> str:
    """The one that was named, or else the only one."""
    names = sorted(names)
    if wanted in names or (wanted is None and len(names) == 1):
        return str(wanted or names[0])
    problem = f"it has no {what} {wanted!r}" if wanted else f"name the {what}" if names else f"it has no {what}"
    raise ValueError(f"{problem}; it has: {listed(names)}" if names else problem)
