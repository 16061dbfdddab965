"""Reads the formats that hold text: CSV and its kin, sheets, JSON Lines and word vectors."""

import csv
import io
import json
import logging
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import charset_normalizer
import numpy as np
import polars as pl

from gougu.files import cells
from gougu.files.contents import Contents, Hints
from gougu.files.grid import as_table
from gougu.kernels.rows import Array

if TYPE_CHECKING:
    from _csv import Reader

logger = logging.getLogger("gougu.files")

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]  # offered more, the detector garbles short files
_SEPARATORS = "\t;|,"  # commas last, since they also stand in vectors and decimals
_HEAD_ROWS = 200
_CELLS_AT_ONCE = 1 << 22


def decoded(path: Path) -> str:
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    # Other encodings are almost never valid UTF-8, but a few accents in UTF-8 can look better as Chinese.
    match = min(matches, key=lambda each: "utf_8" not in each.could_be_from_charset, default=None)
    if match is None:
        raise ValueError("it is not text in UTF-8, UTF-16, GBK or Windows-1252; save it as UTF-8")
    # UTF-8 with one bad byte passes for another encoding, and every character would come out wrong.
    as_utf8 = "" if match.encoding.startswith("utf") else match.raw.decode(errors="replace")
    if 0 < 5 * as_utf8.count("\ufffd") < len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        line = as_utf8.count("\n", 0, as_utf8.index("\ufffd")) + 1
        raise ValueError(f"it is UTF-8 except in line {line}, which is cut off or in another encoding")
    text = str(match).removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if not text or text.isspace():
        raise ValueError("it is empty")
    return text


def _records(text: str, separator: str, strict: bool) -> "Reader":
    lines = map(re.Match.group, re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _widths(text: str, separator: str) -> list[int]:
    """How many fields the first rows have, if this is the separator."""
    widths: list[int] = []
    with suppress(csv.Error):  # a field too long for this reader, which only has to count
        widths.extend(islice(filter(None, map(len, _records(text, separator, strict=False))), _HEAD_ROWS))
    return widths


def _separator(text: str) -> str | None:
    """The one that gives the most rows the same number of fields. General sniffers split vectors at their commas."""

    def agreement(separator: str) -> float:
        widths = _widths(text, separator)
        return max(Counter(width for width in widths if width > 1).values(), default=0) / max(len(widths), 1)

    shares = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] > 1 / 3 else None


def _is_quoted_regularly(text: str, separator: str) -> bool:
    field = f'(?:"(?:[^"]|"")*"|[^"{separator}\\n]*)'
    return '"' not in text or pl.Series([text]).str.contains(f"^(?:{field}[{separator}\\n])*{field}$").item()


def _delimited(text: str, hints: Hints) -> Contents:
    is_one_column = hints.names_column(text.partition("\n")[0])
    separator = (not is_one_column and _separator(text)) or "\x1f"
    width = max(_widths(text, separator), default=1) + 1  # a row that is too long shows in the spare column
    regular = _is_quoted_regularly(text, separator)
    if regular or separator == "\t":  # tabs are often written with no quoting at all
        content = f"{separator.join(map(str, range(width)))}\n{text}".encode()
        quote = '"' if regular else None
        return as_table(
            pl.read_csv(content, separator=separator, quote_char=quote, infer_schema=False, truncate_ragged_lines=True),
            hints,
        )
    # Polars would take the quote in 5" disk for the start of a cell. This reader is slower, and does not.
    records = _records(text, separator, strict=True)
    try:
        rows = pl.Series(list(records), dtype=pl.List(pl.String))
    except csv.Error as error:
        raise ValueError(f"its quotes do not pair up by line {records.line_num} ({error}); repair them") from None
    return as_table(
        pl.DataFrame({str(at): rows.list.get(at, null_on_oob=True).replace("", None) for at in range(width)}), hints
    )


def delimited(path: Path, hints: Hints) -> Contents:
    return _delimited(decoded(path), hints)


def ratings(path: Path, hints: Hints) -> Contents:
    """Cells may also be parted by `::`, as in MovieLens, or by spaces alone."""
    text = decoded(path)
    head = [line.strip() for line in text[: 1 << 16].split("\n")[:_HEAD_ROWS] if line.strip()]
    if 2 * sum("::" in line for line in head) > len(head):
        return _delimited(text.replace("\t", " ").replace("::", "\t"), hints)
    return _delimited(text if _separator(text) else re.sub(r"(?<=\S) +(?=\S)", "\t", text), hints)


def sheet(path: Path, hints: Hints) -> Contents:
    import fastexcel

    book = fastexcel.read_excel(path)
    grids = {name: book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names}
    filled = [name for name, grid in grids.items() if grid.height and grid.visible == "visible"]
    if not filled:
        raise ValueError("it is empty")
    if len(filled) > 1:
        logger.info("%s: reading the first sheet, %r, and not %s", path, filled[0], ", ".join(map(repr, filled[1:])))
    # As text, a number comes rounded to nine decimals, so those cells are read a second time.
    numbers = book.load_sheet(filled[0], header_row=None, dtypes="float").to_polars()
    columns = [
        exact.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != exact).fill_null(False), text)
        for text, exact in zip(grids[filled[0]].to_polars(), numbers, strict=True)
    ]
    return as_table(pl.DataFrame(columns), hints)


def json_lines(path: Path, hints: Hints) -> Contents:
    text = decoded(path).lstrip()
    if "NaN" in text or "Infinity" in text:  # Python writes them, though JSON has neither
        text = re.sub(r'("(?:[^"\\]|\\.)*")|NaN|-?Infinity', lambda match: match[1] or "null", text)
    if re.match(r"\[\s*[-\d]", text):
        text = re.sub(r"(?m)^\[.*", r'{"vector": \g<0>}', text)
    is_array = re.match(r"\[\s*\{", text)
    table = (pl.read_json if is_array else pl.read_ndjson)(io.BytesIO(text.encode()), infer_schema_length=None)
    # Past 32 keys, Polars gives the columns in no fixed order.
    first = json.JSONDecoder().raw_decode(text, text.index("{"))[0] if table.width else {}
    return Contents(
        table[:, [*first, *sorted(set(table.columns) - first.keys(), key=lambda name: text.find(f'"{name}"'))]]
    )


def _numbers(fields: pl.Series, dims: int, first_row: int, dtype: type[pl.DataType]) -> Array:
    """The last `dims` fields of each line."""
    values = fields.list.tail(dims).cast(pl.List(dtype), strict=False)
    for row in (values.list.drop_nulls().list.len() != dims).arg_true()[:1]:
        raise ValueError(
            f"row {first_row + row} does not end in {dims} numbers, as row 0 does; the file may be cut off"
        )
    return values.list.to_array(dims).to_numpy()


def spaced(path: Path, hints: Hints) -> Contents:
    """word2vec and GloVe text, or bare numbers with spaces between. Otherwise a text to a line, or else CSV."""
    text = decoded(path)
    lines = pl.Series([text]).str.split("\n").explode().str.strip_chars(" \t")
    lines = lines.filter(lines != "")
    if hints.text and not any(map(hints.names_column, re.split(f"[{_SEPARATORS}]", lines[0]))):
        return Contents(lines.to_frame(hints.text))
    if lines[0].startswith("# ") and len(lines) > 1 and re.match(cells.BARE, lines[-1]):  # np.savetxt's header
        lines = lines.filter(~lines.str.starts_with("#"))
    head = lines.head(_HEAD_ROWS).str.extract_all("[^ \t]+")
    declared = [int(field) for field in head[0]] if re.fullmatch(r"[0-9]+ [0-9]+", lines[0]) else []
    has_header = bool(declared) and len(lines) > 1 and (len(head[1]) != 2 or declared == [len(lines) - 1, 1])
    if has_header:
        lines, head = lines[1:], head[1:]
    is_number = head.cast(pl.List(pl.Float64), strict=False).list.eval(pl.element().is_not_null())
    is_header = hints.header or hints.names_column(head[0][0]) or ("\t" in lines[0] and head[0][0].lower() == "id")
    if is_header or len(head[0]) < 2 or not is_number[0][1:].all():
        return _delimited(text, hints)
    del text
    has_words = has_header or not is_number.list.first().all()
    dims = len(head[0]) - has_words
    if has_header and declared != [len(lines), dims]:
        raise ValueError(
            f"it declares {declared[0]:,} rows of {declared[1]:,} values, but holds {len(lines):,} of {dims:,}"
        )

    vectors, words = np.empty((len(lines), dims), np.float32 if has_words else np.float64), []
    step = _CELLS_AT_ONCE // dims + 1
    for start in range(0, len(lines), step):
        fields = lines.slice(start, step).str.extract_all("[^ \t]+")
        vectors[start : start + step] = _numbers(fields, dims, start, pl.Float32 if has_words else pl.Float64)
        # GloVe has words with spaces in them. A line whose "word" ends in a number is a row of another length.
        word = fields.list.slice(0, pl.lit(fields.list.len() - dims))
        misfit = (word.list.len() != has_words) & word.list.last().fill_null("0").cast(
            pl.Float64, strict=False
        ).is_not_null()
        for row in misfit.arg_true()[:1]:
            raise ValueError(f"row {start + row} has {len(fields[row]) - has_words} values, but row 0 has {dims}")
        words.append(word.list.join(" "))
    return Contents(
        pl.DataFrame({"id": pl.concat(words)} if has_words else {}), {"vector": lambda rows=slice(None): vectors[rows]}
    )
