"""`gougu index`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gougu.cli import console, options

IndexFile = Annotated[Path, typer.Argument(help="An index file.")]


def build(
    data: options.Data,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The index file to write, such as docs.gougu.")],
    recall: Annotated[float | None, typer.Option(help="Such as 0.95. Without it, the index is exact.")] = None,
    kind: Annotated[
        Literal["auto", "flat", "kdtree", "ivf", "hnsw", "lsh"], typer.Option(help="The structure.")
    ] = "auto",
    queries: Annotated[Path | None, typer.Option(help="Sample queries to measure the recall on.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For training and sampling.")] = 0,
    measuring: options.Measuring,
    reading: options.Reading,
) -> None:
    """Build an index, which keeps the rows, their ids, the metric and the preprocessing in one file."""
    from gougu.api.index import Index
    from gougu.cli import indexed
    from gougu.cli.job import load, named_metric

    indexed.check_destination(output)
    if metric := named_metric(measuring):
        Index(metric=metric, recall=recall, kind=kind)  # refuses what it can before the data is read
    job = load(data, queries, reading, measuring, [(output, [output.suffix.lower()])], None)
    rows, samples = job.sides
    with console.waiting("Building"):
        index = Index(
            rows,
            indexed.ids_for(None, job.data),
            metric=job.metric,
            recall=recall,
            kind=kind,
            queries=samples,
            seed=seed,
        )
    index.metadata = indexed.origin_of(job, reading)
    with indexed.locked(output):
        index.save(output)
    console.note(f"{output}: {indexed.summary(index)}")


def add(
    index: IndexFile,
    data: options.Data,
    *,
    upsert: Annotated[bool, typer.Option("--upsert", help="Replace the rows whose ids are there already.")] = False,
    reading: options.Reading,
) -> None:
    """Add rows to an index. They are read as those that it was built from were."""
    from gougu.cli import indexed

    with indexed.changing(index) as opened:
        rows, before = indexed.read_like(opened, data, reading, are_queries=False), len(opened)
        indexed.require_ids(opened, rows, data, reading, upsert)
        ids = indexed.ids_for(opened, rows)
        if not upsert and (taken := next((each for each in ids or () if each in opened), None)) is not None:
            raise ValueError(f"{index} already has the id {taken!r}; to replace such rows, add --upsert")
        (opened.upsert if upsert else opened.add)(rows.vectors, ids)
    added = len(opened) - before
    console.note(f"Added {added:,} rows and replaced {len(rows) - added:,}. {index}: {indexed.summary(opened)}")


def remove(
    index: IndexFile,
    ids: Annotated[list[str] | None, typer.Argument(help="The ids to remove.")] = None,
    *,
    sources: Annotated[
        list[Path] | None, typer.Option("--from", help="A table of more ids, or a .txt file of one a line.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="That table's column of ids, if it is not the index's own.")] = None,
) -> None:
    """Remove rows from an index, and from its file. If any id is unknown, none is removed."""
    import polars as pl

    from gougu.cli import indexed

    if not (ids or sources):
        raise ValueError("name the ids to remove, or a file of them with --from")
    with indexed.changing(index) as opened:
        before, listed = len(opened), [pl.Series(ids or [], dtype=pl.String)]
        listed += [indexed.listed_ids(path, id or opened.metadata.get("id")) for path in sources or []]
        opened.remove([each for column in listed for each in indexed.as_own_ids(opened, column)])
    console.note(f"Removed {before - len(opened):,} rows. {index}: {indexed.summary(opened)}")


def info(index: IndexFile) -> None:
    """Check an index file, and say what it holds."""
    from gougu.api.index import Index
    from gougu.files.choice import listed

    opened = Index.open(index)
    facts = {
        "rows": f"{len(opened):,}",
        "dimensions": opened.dimensions,
        "metric": opened.metric,
        "kind": opened.kind,
        "target recall": f"{opened.target_recall:g}",
        "measured recall": f"{opened.recall:.3f}",
        "ids": "texts" if opened.ids.dtype.hasobject else "whole numbers",
        "id column": opened.metadata.get("id"),
        "vector columns": listed(opened.metadata.get("vector", [])),
        "texts": opened.metadata.get("text") and (opened.metadata.get("model") or "TF-IDF"),
        "file": f"{index.stat().st_size:,} bytes",
    }
    console.list_facts({name: fact for name, fact in facts.items() if fact})
