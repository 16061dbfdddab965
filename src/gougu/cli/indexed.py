"""What the commands need in order to work on an index file.

`Index.metadata` records how the rows were read and embedded, so that later rows and queries are treated alike.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from filelock import FileLock

from gougu.api.index import Index
from gougu.api.results import Neighbors
from gougu.api.space import base_metric
from gougu.cli import console
from gougu.cli.job import Job, embed_queries, embedder_for, hints_of, named_metric
from gougu.cli.options import Measuring, Reading
from gougu.cli.output import neighbours
from gougu.files import cells, choice, formats, textual
from gougu.files.contents import Hints
from gougu.files.destination import check_destinations
from gougu.files.tables import WRITERS
from gougu.files.vectors import Vectors, read_ids, read_queries, read_texts, read_vectors
from gougu.storage.container import is_container
from gougu.text.tfidf import TfIdf

if TYPE_CHECKING:
    from gougu.text.model import Model

_QUERIES_AT_ONCE = 1 << 14


def summary(index: Index) -> str:
    recall = "exact" if index.recall == 1 else f"measured recall {index.recall:.3f}"
    return f"{len(index):,} rows under {index.metric}, {index.kind}, {recall}."


def check_destination(path: Path) -> None:
    if path.suffix.lower() in WRITERS:
        raise ValueError(f"an index is not a {path.suffix} file; name it {path.stem}.gougu")
    if path.is_file() and path.stat().st_size and path.suffix != ".gougu" and not is_container(path):
        raise ValueError(f"{path} exists and is not an index; name another file, such as {path.stem}.gougu")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The lock is a file of its own, since saving puts a new file in the index's place."""
    path = path.resolve()
    with FileLock(path.with_name(f".{path.name}.lock")):
        yield


@contextmanager
def changing(path: Path) -> Iterator[Index]:
    """Other commands that would change the file wait until this one has saved it."""
    if not is_container(path):
        Index.open(path)  # says what is wrong, before a lock file is made
    with locked(path):
        index = Index.open(path)
        yield index
        index.save(path)


def origin_of(job: Job, reading: Reading) -> dict[str, Any]:
    origin: dict[str, Any] = {
        "vector": job.data.vector_names,
        "id": job.data.id_name,
        "text": reading.text,
        "model": reading.model,
    }
    origin |= {"decimal": reading.decimal, "header": reading.header}
    return origin | ({"tfidf": job.embedder.learned()} if isinstance(job.embedder, TfIdf) else {})


def as_own_ids(index: Index | None, column: pl.Series) -> list[Any]:
    """A file cannot say whether 7 is a number or a text, so the index's own ids decide."""
    if column.has_nulls():
        raise ValueError(f"row {column.is_null().arg_true()[0]} has no id; give every row one")
    column = cells.whole_ids(column)
    texts, numbers = column.cast(pl.String), column.cast(pl.String).cast(pl.Int64, strict=False)
    are_numbers = numbers.cast(pl.String).eq_missing(texts)
    holds_texts = (
        index.ids.dtype.hasobject if index is not None else not (column.dtype.is_integer() and are_numbers.all())
    )
    if holds_texts or are_numbers.all():
        return (texts if holds_texts else numbers).to_list()
    raise ValueError(f"the index's ids are whole numbers, and {texts.filter(~are_numbers)[0]!r} is not one")


def ids_for(index: Index | None, rows: Vectors) -> list[Any] | None:
    return None if rows.id_name is None else as_own_ids(index, rows.table[rows.id_name])


def listed_ids(path: Path, id: str | None) -> pl.Series:
    if path.suffix.lower() == ".txt":
        return pl.Series([line.strip() for line in textual.decoded(path).split("\n") if line.strip()], dtype=pl.String)
    return read_ids(path, id, Hints())


def _embedder(index: Index, reading: Reading) -> "Model | TfIdf":
    own = index.metadata.get("model")
    if reading.model and index.metadata.get("text") and reading.model != own:
        raise ValueError(f"the index's texts were embedded with {own or 'TF-IDF'}; leave out --model")
    if "tfidf" in index.metadata:
        return TfIdf.having_learned(index.metadata["tfidf"])
    if not (own or reading.model):
        raise ValueError("the index was built from vectors; to use texts, name the --model that made them")
    return embedder_for(own or reading.model)


def read_like(index: Index, path: Path, reading: Reading, *, are_queries: bool) -> Vectors:
    origin = index.metadata
    header = origin.get("header") if reading.header is None else reading.header
    reading = replace(reading, decimal=reading.decimal or origin.get("decimal"), header=header)
    hints = hints_of(reading)
    model = Vectors(None, pl.DataFrame(), tuple(origin.get("vector", ())), reading.id or origin.get("id"))
    if text := None if reading.vector else reading.text or origin.get("text"):
        rows, texts = read_texts(path, text, reading.id, hints, None if reading.id else model)
        embedder = _embedder(index, reading)
        if are_queries:
            return replace(rows, vectors=embed_queries(embedder, texts, are_typed=False))
        if isinstance(embedder, TfIdf):
            console.note("Words that the index was not built with are ignored. To learn them, build it again.")
        return replace(
            rows, vectors=embedder.queries(texts) if isinstance(embedder, TfIdf) else embedder.documents(texts)
        )
    if reading.vector or reading.id:
        vector = reading.vector or (model.vector_names if len(model.vector_names) > 1 else None)
        return read_vectors(path, vector=vector, id=reading.id, decimal=reading.decimal, header=reading.header)
    rows = read_queries(path, model, hints)
    if _are_named(rows) and _are_named(model) and not choice.matching(model.vector_names[0], rows.vector_names):
        raise ValueError(
            f"{path} lacks the index's columns, {choice.listed(model.vector_names)}; name others with --vector"
        )
    return rows


def _are_named(rows: Vectors) -> bool:
    return len(rows.vector_names) > 1 and not rows.vector_names[0].startswith("column_")


def require_ids(index: Index, rows: Vectors, path: Path, reading: Reading, upsert: bool) -> None:
    """Ids from any column but the index's own would replace the wrong rows."""
    own = index.metadata.get("id")
    if rows.id_name is None and (upsert or own):
        raise ValueError(f"{path} has no ids; add the rows from a table, and name its column of ids with --id")
    if own and not reading.id and not choice.matching(own, [rows.id_name or ""]):
        raise ValueError(f"{path} has no column {own!r}, which holds the index's ids; name another with --id")


def _check_measuring(index: Index, measuring: Measuring) -> None:
    named = named_metric(measuring)
    if (named and named != base_metric(index.metric)) or any(
        dataclasses.astuple(replace(measuring, metric=None, p=None))
    ):
        raise ValueError(f"the index measures by {index.metric}, which cannot be changed; leave that option out")


def _among_themselves(index: Index, ids: Any, k: int) -> Neighbors:
    """A row is left out of its own results. Among many copies it may not be there, and the last then goes."""
    found = index.search(index.get(ids), k + 1)
    is_own = found.ids == ids[:, None]
    is_own[~is_own.any(axis=1), -1] = True
    return Neighbors(
        *(each[~is_own].reshape(len(ids), -1) for each in (found.ids, found.distances, found.similarities))
    )


def search(
    path: Path,
    queries: Path | Sequence[str] | None,
    k: int,
    reading: Reading,
    measuring: Measuring,
    output: Path | None,
    device: str | None,
) -> pl.DataFrame:
    check_destinations([(output, WRITERS)], [path, *(formats.shards(queries) if isinstance(queries, Path) else [])])
    index = Index.open(path, device=device)
    _check_measuring(index, measuring)
    own_ids = index.ids
    id_type = pl.String if own_ids.dtype.hasobject else pl.Int64
    if isinstance(queries, Path):
        asked = read_like(index, queries, reading, are_queries=True)
    elif queries:
        texts = pl.Series("query", queries, pl.String)
        asked = Vectors(embed_queries(_embedder(index, reading), texts, are_typed=True), texts.to_frame(), (), "query")
    else:
        asked = Vectors(None, pl.Series("id", own_ids.tolist(), id_type).to_frame(), (), "id")
    if not len(index):
        raise ValueError(f"{path} has no rows; add some with `gougu index add`")

    parts = []
    with console.progress_bar("Searching") as progress:
        for start in range(0, max(len(asked), 1), _QUERIES_AT_ONCE):
            own = slice(start, start + _QUERIES_AT_ONCE)
            parts.append(index.search(asked.vectors[own], k) if queries else _among_themselves(index, own_ids[own], k))
            progress(min(own.stop / max(len(asked), 1), 1))
    ids, distances, similarities = (
        np.concatenate(each) for each in zip(*(vars(part).values() for part in parts), strict=True)
    )
    named = pl.Series("id", ids.ravel().tolist() if id_type == pl.String else ids.ravel(), id_type)
    return neighbours(asked, 0, Neighbors(ids, distances, similarities), named, [])
