"""Writes tables, in the format that the file's extension names."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import polars as pl

_WRITERS: dict[str, Callable[[pl.DataFrame, BinaryIO], object]] = {
    ".csv": pl.DataFrame.write_csv,
    ".tsv": partial(pl.DataFrame.write_csv, separator="\t"),
    ".parquet": pl.DataFrame.write_parquet,
    ".arrow": pl.DataFrame.write_ipc,
    ".jsonl": pl.DataFrame.write_ndjson,
}


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse before the work starts whatever would be refused after it."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is also an input; name another output file")
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"cannot tell a format from the name {path}; end it with {', '.join(_WRITERS)}")
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {path}; name a file in a folder that exists and can be written to")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole, and otherwise leaves no trace."""
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.gougu")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_table(table: pl.DataFrame, path: Path) -> None:
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](table, file)
