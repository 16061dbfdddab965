"""From whatever the caller names or holds to a `Source`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from gougu.api.index import Index
from gougu.api.inputs import as_collection, as_unchecked_input
from gougu.api.sharded import as_streamable, is_streamed
from gougu.diagnosis.address import Address, parse
from gougu.diagnosis.source import Source
from gougu.diagnosis.stores import PACKAGES, Choice, own
from gougu.files.contents import Hints
from gougu.files.streaming import read_as_needed
from gougu.files.vectors import Vectors, by_name
from gougu.storage.container import is_container

_FAISS_SUFFIXES = ".faiss", ".index", ".faissindex"


def _store_of(client: Any) -> str | None:
    """By where its class comes from, so that no client is imported to find out."""
    homes = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    return next((store for store, package in PACKAGES.items() if package in homes), None)


def address_of(source: Any) -> Address | None:
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fspath(source)
    if os.path.exists(name) or not (address := parse(name)):  # noqa: PTH110
        return Address("faiss", name) if name.lower().endswith(_FAISS_SUFFIXES) else None
    if address.store not in PACKAGES:
        raise ValueError(f"that is neither a file nor an address that begins with {':, '.join(PACKAGES)}:")
    return address


@contextmanager
def _naming_failures(address: Address) -> Iterator[None]:
    """Each client has errors of its own, which may quote what it was given."""
    try:
        yield
        return
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except ImportError:
        extra = address.store
        raise ValueError(f"this needs the {extra} extra; in gougu's folder, run: pip install '.[{extra}]'") from None
    except Exception as error:
        cause = address.scrubbed(" ".join(str(error).split()))[:400] or type(error).__name__
    # Raised out here, so that the client's error is not kept as its context.
    raise (ConnectionError if address.is_server else ValueError)(f"cannot read {address}: {cause}")


def _from_array(source: Any) -> Source:
    if is_streamed(source):
        shards = as_streamable("source", source).rows
        return Source(f"{len(shards.shards):,} shards", Vectors(shards, pl.DataFrame(), ("vector",), None))
    given = as_unchecked_input("source", source)
    if given.is_single:
        as_collection("source", source)  # says what is wrong
    names = tuple(map(str, given.names)) or ("vector",)
    rows = source if hasattr(type(source), "tocsr") else given.rows
    return Source("an array", Vectors(rows, pl.DataFrame(), names, None), column_names=given.names)


@contextmanager
def opened(
    source: Any, choice: Choice, hints: Hints, resources: tuple[int | None, Any] = (None, None)
) -> Iterator[Source]:
    if isinstance(source, tuple) and len(source) == 2 and _store_of(source[0]):
        source, choice = source[0], choice._replace(collection=source[1])
    if address := address_of(source):
        choice = choice._replace(collection=address.collection or choice.collection)
        with ExitStack() as connections:
            with _naming_failures(address):
                adapter = import_module(f"gougu.diagnosis.stores.{address.store}")
                found = adapter.read(connections.enter_context(adapter.connect(address)), choice, str(address))
            yield found
    elif store := _store_of(source):
        yield import_module(f"gougu.diagnosis.stores.{store}").read(source, choice, None)
    elif isinstance(source, Index):
        yield own.read(source, "a gougu index")
    elif isinstance(source, Vectors):
        yield Source("a file's vectors", source)
    elif not isinstance(source, str | os.PathLike):
        yield _from_array(source)
    elif is_container(path := Path(source)) or path.suffix == ".gougu":
        yield own.read(Index.open(path), str(path))
    else:
        yield Source(str(path), read_as_needed(path, *by_name(choice.vector, choice.id, hints), *resources))
