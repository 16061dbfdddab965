"""Writes tables, a piece at a time, in the format that the file's extension names."""

import io
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

Pieces = Iterable[pl.DataFrame]  # at least one, and all with the same columns

_CSV_ROWS_AT_ONCE = 100_000
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_LARGEST_SHEET_INTEGER = 10**15 - 1  # a spreadsheet keeps fifteen digits
_FORMULA, _NUMBER = r"^(\s*[=+\-@]|[\t\r])", r"^[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$"


def _in_base64(values: pl.Expr, dtype: Any) -> pl.Expr:
    """JSON has no bytes, and Polars panics on them."""
    if isinstance(dtype, pl.Struct) and "Binary" in str(dtype):
        return pl.struct(
            _in_base64(values.struct[at], each.dtype).alias(each.name) for at, each in enumerate(dtype.fields)
        )
    if isinstance(dtype, pl.List | pl.Array) and "Binary" in str(dtype):
        return values.cast(pl.List(dtype.inner)).list.eval(_in_base64(pl.element(), dtype.inner))
    return values.bin.encode("base64") if dtype == pl.Binary else values


def _without_bytes(table: pl.DataFrame) -> pl.DataFrame:
    return table.select(
        _in_base64(pl.nth(at), dtype).alias(name) for at, (name, dtype) in enumerate(table.schema.items())
    )


def flattened(table: pl.DataFrame) -> pl.DataFrame:
    """With lists and records as JSON, and anything else that a cell cannot hold as text."""

    def flatten(name: str, dtype: pl.DataType) -> pl.Expr:
        column = pl.nth(table.get_column_index(name))
        if dtype.is_nested():
            record = pl.struct(value=column).struct.json_encode()
            return record.str.strip_prefix('{"value":').str.strip_suffix("}").alias(name)
        if dtype == pl.Duration:
            return column.dt.to_string()
        return column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else column

    table = _without_bytes(table)
    return table.select(flatten(*each) for each in table.schema.items())


def _defused(texts: pl.Series) -> pl.Series:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    risky = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
    return ("'" + texts).zip_with(risky.fill_null(False), texts).alias(texts.name) if risky.any() else texts


def write_csv(pieces: Pieces, file: BinaryIO, separator: str = ",") -> None:
    for number, piece in enumerate(pieces):
        for start in range(0, len(piece) or 1, _CSV_ROWS_AT_ONCE):
            flat = flattened(piece.slice(start, _CSV_ROWS_AT_ONCE))
            safe = pl.DataFrame([_defused(column) if column.dtype == pl.String else column for column in flat])
            safe.columns = _defused(pl.Series(safe.columns)).to_list()
            # Python does the writing, so that a reader which leaves a pipe early ends the command quietly.
            file.write(safe.write_csv(separator=separator, include_header=number == start == 0).encode())


def _write_json_lines(pieces: Pieces, file: BinaryIO) -> None:
    for piece in pieces:
        file.write(_without_bytes(piece).write_ndjson().encode())


@contextmanager
def _plain_disk_errors() -> Iterator[None]:
    """Polars reports a full disk as a fault of the format."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        if not (match := re.search(r"os error (\d+)", str(error))):
            raise
        raise OSError(int(match[1]), os.strerror(int(match[1]))) from None


def _write_columnar(sink: Callable[[pl.LazyFrame, BinaryIO], object], pieces: Pieces, file: BinaryIO) -> None:
    """These formats cannot be appended to, so all pieces but the last wait on the same disk."""
    with tempfile.TemporaryDirectory(prefix=".gougu", dir=Path(file.name).parent) as folder, _plain_disk_errors():
        parts: list[pl.LazyFrame] = []
        for piece in pieces:
            if parts:
                with (Path(folder) / str(len(parts))).open("wb") as waiting:
                    parts[-1].sink_ipc(waiting)
                parts[-1] = pl.scan_ipc(waiting.name, glob=False)
            parts.append(piece.lazy())
        sink(pl.concat(parts), file)


def _write_sheet(pieces: Pieces, file: BinaryIO) -> None:
    from xlsxwriter import Workbook

    table = pl.DataFrame()
    for piece in pieces:
        table = table.vstack(flattened(piece))
        if len(table) > _SHEET_ROWS or table.width > _SHEET_COLUMNS:
            raise ValueError(f"a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns; use .parquet or .csv")
    for column in table:
        if column.dtype == pl.String and (column.str.len_chars() > _CELL_CHARACTERS).any():
            raise ValueError(f"column {column.name!r} has text too long for a sheet's cell; use .parquet or .csv")
        too_long = column.dtype.is_integer() and (column.cast(pl.Float64).abs() > _LARGEST_SHEET_INTEGER).any()
        if too_long or column.dtype.is_temporal():
            table = table.with_columns(column.cast(pl.String))
    options = {"strings_to_formulas": False, "strings_to_urls": False, "nan_inf_to_errors": True, "in_memory": True}
    with Workbook(content := io.BytesIO(), options) as book:
        sheet = book.add_worksheet()
        # Left to itself, the writer takes "{=...}" for an array formula.
        sheet.add_write_handler(str, lambda own, *cell: own.write_string(*cell))
        sheet.write_row(0, 0, table.columns)
        for at, column in enumerate(table):
            sheet.write_column(1, at, column.to_list())
    file.write(content.getbuffer())


WRITERS: dict[str, Callable[[Pieces, BinaryIO], None]] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, separator="\t"),
    ".xlsx": _write_sheet,
    ".parquet": partial(_write_columnar, pl.LazyFrame.sink_parquet),
    ".arrow": partial(_write_columnar, pl.LazyFrame.sink_ipc),
    ".jsonl": _write_json_lines,
}
