"""Reads numbers and vectors from a table's columns. Text is parsed, never evaluated."""

import math
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from gougu.kernels import pool
from gougu.kernels.rows import Array

Decimal: TypeAlias = Literal[".", ","]

_CELLS_AT_ONCE = 1 << 22
_SAMPLE = 200
NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+|\d{1,3}((,\d{3})+(\.\d*)?|(\.\d{3})+(,\d*)?))([eE][+-]?\d+)?$"
# A long cell may have lost its closing bracket, which is then reported.
BRACKETED = r"^(array\(|tensor\()?[\[{(]+\s*(np\.\w+\()?[+-]?(\d|\.\d|nan|inf)([\s\S]*[\]})]|[\d\s.,;eE+-]*)$"
BARE = r"^[+-]?[\d.]+([eE][+-]?\d+)?((\s*[,;]\s*|\s+)[+-]?[\d.]+([eE][+-]?\d+)?)+$"
GAP = r"nan|#?n/?a|null|none|\?|#.*[!?]"  # the last is a spreadsheet's error, such as #DIV/0!
# Reads as a decimal under one convention, and as thousands under the other.
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_WRAPPING = r"np\.\w+\(|array\(|tensor\(|,\s*(dtype|device)=[^)]*|[\[\]{}()'\"]"


def _tidied(texts: pl.Expr) -> pl.Expr:
    """Full-width digits and the typographic minus become plain ones, and spaces between thousands go."""
    plain = texts.str.replace_all(r"[\u00a0\u202f](\d{3})", "$1").str.normalize("NFKC").str.strip_chars()
    plain = plain.str.replace("\u2212", "-", literal=True)
    # Without decimals, numbers with plain spaces between could as well be a vector.
    grouped = plain.str.contains(r"^[+-]?\d{1,3}( \d{3})+[.,]\d+$")
    return pl.when(grouped).then(plain.str.replace_all(" ", "")).otherwise(plain)


def _mostly(column: pl.Series, test: pl.Expr) -> bool:
    sample = column.gather_every(len(column) // _SAMPLE + 1).rename("cell").to_frame()
    passes = sample.filter(pl.col("cell").str.strip_chars() != "").select(test).to_series()
    return len(passes) > 0 and 2 * passes.sum() >= len(passes)


def holds_numbers(column: pl.Series, is_text: bool) -> bool:
    """One mistyped cell does not make a column text. It is named when the column is read."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype == pl.Boolean
    if is_text and column.head(_SAMPLE).cast(pl.Float64, strict=False).null_count() == 0 < len(column):
        return True
    return is_text and _mostly(column, _tidied(pl.col("cell")).str.strip_suffix("-").str.contains(NUMBER))


def holds_codes(column: pl.Series) -> bool:
    """Digits with leading zeros, such as 007, are labels and not quantities."""
    return column.dtype == pl.String and column.head(_SAMPLE).str.contains(r"^0\d+$").any()


def holds_vectors(column: pl.Series, surely: bool = False) -> bool:
    """A few bare whole numbers may be a vector, but not surely: a telephone number looks the same."""
    if isinstance(column.dtype, pl.List | pl.Array):
        inner = column.dtype.inner
        if inner == pl.String:  # as JSON is read if one number is mistyped or quoted
            return holds_numbers(column.head(_SAMPLE).explode(), True) and not surely
        return inner.is_numeric() or inner == pl.Boolean
    cell = pl.col("cell").str.strip_chars()
    telling = cell.str.contains(r"\.|([\s,;]+\d+){5}") | (not surely)
    return column.dtype == pl.String and _mostly(
        column, cell.str.contains(BRACKETED) | (cell.str.contains(BARE) & telling)
    )


def _shown(cell: object) -> str:
    return "nothing" if cell is None or not str(cell).strip() else repr(str(cell)[:40])


def _decimal_mark(texts: pl.DataFrame) -> Decimal:
    """From the cells that can be read only one way."""
    cell = pl.col("cell")
    cells = texts.select(pl.concat([pl.nth(at) for at in range(texts.width)]).alias("cell"))
    with_commas = cells.filter(cell.str.contains(",", literal=True) & cell.str.contains(NUMBER))
    if with_commas.is_empty():
        return "."
    clear = cells.filter(cell.str.contains(NUMBER) & ~cell.str.contains(_EITHER)).to_series()
    says_comma = (clear.str.contains(r"^[^,]*,[^,.]*$") | clear.str.contains(r"\.\d{3}\.")).sum()
    says_point = (clear.str.contains(r"^[^.]*\.[^,.]*$") | (clear.str.contains(r",\d{3},") & (texts.width > 1))).sum()
    if says_comma == says_point == 0:
        raise ValueError(
            f"{with_commas.item(0, 0)!r} may hold a decimal comma or thousands; give the decimal mark with --decimal, "
            "or put vectors in brackets"
        )
    return "," if says_comma > says_point else "."


def numbers(columns: pl.DataFrame, decimal: Decimal | None, first_row: int = 0) -> pl.DataFrame:
    """The columns, with text read as float64."""
    parsed = columns.with_columns(pl.col(pl.String).cast(pl.Float64, strict=False))
    has_faults = any(column.has_nulls() for column in parsed)
    if (texts := columns.select(pl.col(pl.String))).width and (has_faults or decimal == ","):
        texts = texts.select(_tidied(pl.all()))
        mark = decimal or _decimal_mark(texts)
        other, cell = "," if mark == "." else ".", pl.all()
        grouped = cell.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?$")
        ungrouped = (
            pl.when(grouped)
            .then(cell.str.replace_all(other, "", literal=True))
            .when(~cell.str.contains(other, literal=True))
            .then(cell)
        )
        parsed = columns.with_columns(
            texts.select(ungrouped.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False))
        )
    faults = [(column.is_null().arg_true()[0], column.name) for column in parsed if column.has_nulls()]
    if faults:
        row, name = min(faults, key=lambda fault: fault[0])
        raise ValueError(
            f"row {first_row + row} holds {_shown(columns[name][row])} in column {name!r}, where a number belongs"
        )
    return parsed


def _parsed(texts: pl.Series, first_row: int) -> pl.Series:
    for row in texts.str.contains_any(["...", "…"]).arg_true()[:1]:
        raise ValueError(
            f"row {first_row + row} of column {texts.name!r} has '...' in it: the array was shortened when it was "
            "saved, and its numbers are lost; save it again from the source, with tolist() or as Parquet"
        )
    opens, closes = texts.str.contains(r"[\[{(]"), texts.str.contains(r"[\]})]\s*$")
    for row in (opens != closes).arg_true()[:1]:
        raise ValueError(f"row {first_row + row} of column {texts.name!r} is cut off, as a spreadsheet cuts long cells")
    bare = texts.str.replace_all(_WRAPPING, "").str.strip_chars()
    # Where semicolons or spaces alone part the numbers, a comma between digits is a decimal mark.
    decimal_commas = bare.str.contains(";", literal=True) | bare.str.contains(r"\d,\d\S*\s") & ~bare.str.contains(
        r",\s|\s,|\."
    )
    if decimal_commas.any():
        bare = bare.str.replace_all(",", ".", literal=True).zip_with(decimal_commas.fill_null(False), bare)
    fields = bare.str.replace_all(r"\s*[,;]\s*|\s+", ",").str.strip_suffix(",").str.split(",")
    return fields.cast(pl.List(pl.Float64), strict=False)


def _stacked(lists: pl.Series, dims: int, first_row: int, cells: pl.Series) -> Array:
    lengths = lists.list.len() if isinstance(lists.dtype, pl.List) else lists.arr.len()
    for row in ((lengths.fill_null(0) != dims) | (lengths == 0)).arg_true()[:1]:
        found = f"{lengths[row]} values, but row 0 has {dims}" if lengths[row] else "no vector"
        raise ValueError(f"row {first_row + row} of column {lists.name!r} has {found}; drop or repair that row")
    values = lists.explode()
    for at in values.is_null().arg_true()[:1] if values.has_nulls() else ():
        raise ValueError(
            f"row {first_row + at // dims} of column {lists.name!r} has something other than a number "
            f"in place {at % dims}" + (f": {_shown(cells[at // dims])}" if cells.dtype == pl.String else "")
        )
    return (values.cast(pl.Float64) if values.dtype.is_decimal() else values).to_numpy().reshape(-1, dims)


def gaps_as_nan(column: pl.Series, holds_whole_vectors: bool) -> pl.Series:
    """NaN is what most writers leave out, or spell as null."""
    if column.dtype == pl.String:
        is_gap = column.str.strip_chars().fill_null("").str.contains(rf"(?i)^(|\[\]|{GAP})$")
        filler = "nan"
        if holds_whole_vectors:
            column = column.str.replace_all("null|None", "nan")
            filler = str([math.nan] * len(_parsed(column.filter(~is_gap)[:1], 0)[0]))
        return column.set(is_gap, filler)
    if not holds_whole_vectors:
        return column.cast(pl.Float64).fill_null(math.nan) if column.has_nulls() else column
    lengths = column.list.len() if isinstance(column.dtype, pl.List) else column.arr.len()
    is_gap = lengths.fill_null(0) == 0
    if is_gap.all() or not (is_gap.any() or any(chunk.explode().has_nulls() for chunk in column.get_chunks())):
        return column
    inner = column.head(1).explode().dtype
    lists = column.cast(pl.List(inner if inner.is_float() else pl.Float64)).list.eval(pl.element().fill_null(math.nan))
    missing = pl.Series([[math.nan] * lengths.filter(~is_gap)[0]], dtype=lists.dtype)
    return pl.select(pl.when(is_gap).then(pl.lit(missing).first()).otherwise(lists)).to_series().alias(column.name)


def vectors(column: pl.Series, first_row: int = 0, dims: int = 0) -> Array:
    """From a column with a whole vector in each cell."""
    if isinstance(column.dtype, pl.List) and column.dtype.inner == pl.String:
        column = column.cast(pl.List(pl.Float64), strict=False)
    first = _parsed(column[:1], first_row) if column.dtype == pl.String else column[:1]
    dims = dims or (0 if first[0] is None else len(first[0]))
    # Numbers are taken in the chunks that Polars read them in, which copies nothing. Text is parsed in slices.
    step = _CELLS_AT_ONCE // max(dims, 1) + 1
    is_text = column.dtype == pl.String
    chunks = [column.slice(start, step) for start in range(0, len(column), step)] if is_text else column.get_chunks()
    starts = np.cumsum([first_row, *map(len, chunks)]).tolist()
    blocks = [
        _stacked(_parsed(chunk, start) if is_text else chunk, dims, start, chunk)
        for chunk, start in zip(chunks, starts, strict=False)
        if len(chunk)
    ]
    return joined(blocks)


def joined(blocks: list[Array]) -> Array:
    """`np.concatenate`, on all threads, since most of its time goes on first touching the new pages."""
    if len(blocks) == 1:
        return blocks[0]
    starts = np.cumsum([0, *map(len, blocks)])
    out = np.empty((starts[-1], blocks[0].shape[1]), np.result_type(*{block.dtype for block in blocks}))
    pool.run(lambda at: np.copyto(out[starts[at] : starts[at + 1]], blocks[at]), range(len(blocks)))
    return out


def retyped(column: pl.Series) -> pl.Series:
    """A column of text as numbers, if that loses nothing: "007" and "1.50" stay text."""
    for dtype in (pl.Int64, pl.Float64):
        typed = column.cast(dtype, strict=False)
        if typed.null_count() < len(column) and typed.cast(pl.String).equals(column) and typed.is_finite().all():
            return typed
    return column


def all_retyped(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(retyped(column) for column in table if column.dtype == pl.String)


def whole_if_possible(column: pl.Series) -> pl.Series:
    """So that 30 is not written back as 30.0."""
    if len(column) and column.dtype.is_float() and column[0] % 1:
        return column
    whole = column.cast(pl.Int64, strict=False)
    return whole if whole.equals(column) else column


def whole_ids(column: pl.Series) -> pl.Series:
    """Ids that were saved as floats, as integers, if none can have been rounded."""
    is_whole = column.dtype.is_float() and (column == column.round()).all() and (column.abs() <= 2**53).all()
    return column.cast(pl.Int64) if is_whole else column
