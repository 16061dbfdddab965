"""From the shared options to the rows and the metric that a command works on."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gougu.api.device import engine_for
from gougu.api.space import AnyMetric, Space, base_metric
from gougu.cli import console
from gougu.cli.options import Measuring, Reading, Scaling, Threshold
from gougu.files import choice, formats
from gougu.files.contents import Hints
from gougu.files.destination import check_destinations
from gougu.files.sharded import has_windows
from gougu.files.streaming import read_as_needed
from gougu.files.vectors import Vectors, as_queries_for, by_name, read, read_texts
from gougu.space.metrics import Metric, as_metric, minkowski
from gougu.storage.container import is_container

if TYPE_CHECKING:
    from gougu.text.model import Model
    from gougu.text.tfidf import TfIdf


@dataclass(frozen=True)
class Job:
    data: Vectors
    queries: Vectors | None
    metric: AnyMetric
    embedder: "Model | TfIdf | None" = None

    @property
    def terms(self) -> pl.Series | None:
        """Under TF-IDF, what each dimension counts."""
        return self.embedder.terms if self.embedder else None

    @property
    def sides(self) -> tuple[Any, Any]:
        return self.data.vectors, None if self.queries is None else self.queries.vectors

    @property
    def asked(self) -> Vectors:
        return self.data if self.queries is None else self.queries

    def limit(self, threshold: Threshold) -> float:
        return base_metric(self.metric).max_distance(threshold.max_distance, threshold.min_similarity)


def load(
    data: Path,
    queries: Path | Sequence[str] | None,
    reading: Reading,
    measuring: Measuring,
    outputs: Sequence[tuple[Path | None, Collection[str]]],
    scaling: Scaling | None,
    device: str | None = None,
) -> Job:
    """`queries` is a file, or typed texts. Without `scaling`, nothing is streamed.

    Whatever can be refused without reading the data is refused first.
    """
    metric = named_metric(measuring)
    is_typed = not isinstance(queries, Path | None)
    if is_typed and not (reading.text or reading.model):
        raise ValueError("--query needs --text COLUMN, or the --model that made the vectors")
    if metric is None and not (reading.text or reading.model):
        raise ValueError("name the metric, as in --metric cosine; a wrong guess would give wrong neighbours")
    if reading.text and reading.vector:
        raise ValueError("give --text or --vector, not both")
    if reading.model and not (reading.text or is_typed):
        raise ValueError("--model needs texts to embed; add --text COLUMN")
    if reading.text and scaling and scaling != Scaling():
        raise ValueError("--memory and --scheduler stream stored vectors, and not --text; embed the texts first")
    engine_for(device, metric or as_metric("cosine"))
    inputs = [shard for path in (data, queries) if isinstance(path, Path) for shard in formats.shards(path)]
    check_destinations(outputs, inputs)
    if indexes := [path for path in inputs if is_container(path)]:
        raise ValueError(f"{indexes[0]} is an index, which only `gougu search` reads; name a file of vectors")
    if reading.verbose:
        console.be_verbose()

    embedder, (memory, client) = None, (scaling or Scaling()).resources()
    read_file: Any = partial(read_as_needed, memory=memory, client=client) if scaling else read
    read_data = partial(read_file, data, *by_name(reading.vector, reading.id, hints_of(reading)))
    if reading.text or reading.model:
        rows, asked, embedder = _embedded(data, queries, reading, read_data)
        metric = metric or as_metric(embedder.metric)
    else:
        rows, asked = read_data(), None
        if isinstance(queries, Path):
            # Queries that cannot be read in part are read once, and not for every block.
            read_file = read_file if all(map(has_windows, formats.shards(queries))) else read
            asked = read_file(queries, *as_queries_for(rows, hints_of(reading)))
    assert metric
    return Job(rows, asked, _with_preprocessing(metric, measuring, rows), embedder)


def hints_of(reading: Reading) -> Hints:
    return Hints(reading.decimal, reading.header)


def named_metric(measuring: Measuring) -> Metric | None:
    name, p = measuring.metric, measuring.p
    if ((name or "").lower() == "minkowski") != (p is not None):
        raise ValueError("--metric minkowski and --p go together, as in: --metric minkowski --p 3")
    return minkowski(p) if p is not None else None if name is None else as_metric(name)


def embedder_for(model: str | None) -> "Model | TfIdf":
    if model:
        from gougu.text.model import Model

        return Model(model)
    from gougu.text.tfidf import TfIdf

    return TfIdf()


def _embedded(
    data: Path, queries: Path | Sequence[str] | None, reading: Reading, read_data: Callable[[], Vectors]
) -> tuple[Vectors, Vectors | None, "Model | TfIdf"]:
    """The data, the queries and what made their vectors."""
    if reading.text:
        rows, texts = read_texts(data, reading.text, reading.id, hints_of(reading))
    else:
        rows = read_data()
    asked, questions = None, pl.Series("query", queries if isinstance(queries, Sequence) else [], pl.String)
    if isinstance(queries, Path):
        assert reading.text
        asked, questions = read_texts(queries, reading.text, None, hints_of(reading), rows)
    elif queries:
        asked = Vectors(None, questions.to_frame(), (), "query")

    embedder = embedder_for(reading.model)
    if reading.text:
        rows = replace(rows, vectors=embedder.documents(texts))
    if asked is not None:
        asked = replace(asked, vectors=embed_queries(embedder, questions, are_typed=not isinstance(queries, Path)))
    return rows, asked, embedder


def embed_queries(embedder: "Model | TfIdf", questions: pl.Series, *, are_typed: bool) -> Any:
    vectors = embedder.queries(questions)
    unknown = np.flatnonzero([] if embedder.terms is None else np.diff(vectors.indptr) == 0)
    if are_typed and len(unknown) == len(questions):
        raise ValueError(f"TF-IDF has learned no word of {questions[int(unknown[0])]!r}; try other words, or --model")
    if len(unknown):
        some = f"{len(unknown):,} queries, such as {questions[int(unknown[0])]!r},"
        console.note(f"{some} share no word with the data, so their neighbours mean nothing.")
    return vectors


def _with_preprocessing(metric: Metric, measuring: Measuring, data: Vectors) -> AnyMetric:
    if not (measuring.clip or measuring.center or measuring.scale or measuring.group):
        return metric
    groups = [_group(option, data) for option in measuring.group or []]
    return Space(metric, clip=measuring.clip, center=measuring.center, scale=measuring.scale, groups=groups or None)


def _group(option: str, data: Vectors) -> tuple[list[int], float]:
    """Columns go by their names in the file, each of which may hold a whole vector, or by position."""
    wanted, _, weight = option.rpartition("=")
    names, dims = data.vector_names, data.vectors.shape[1]
    ends = np.cumsum(data.widths)
    if named := choice.matching(wanted, names):
        columns = [at for name in map(names.index, named) for at in range(ends[name] - data.widths[name], ends[name])]
    else:
        columns = [int(at) for at in choice.matching(wanted, [str(at) for at in range(dims)])]
    try:
        share = float(weight)
    except ValueError:
        columns = []
    if not columns:
        raise ValueError(
            f"--group {option} must be COLUMNS=WEIGHT, with positions such as 0:{dims - 1}, "
            f"or names among: {choice.listed(names)}"
        )
    return columns, share
