"""Finds the table in a grid of cells: below any title, and without its blank rows and columns."""

import re
from itertools import pairwise
from typing import Any

import polars as pl

from gougu.files import cells
from gougu.files.contents import RATING_ROLES, Contents, Hints

Row = list[str | None]

_HEAD_ROWS, _HEAD_CELLS = 200, 4000
_NUMERIC = re.compile(f"{cells.NUMBER}|{cells.BRACKETED}|{cells.BARE}")
_MISSING = re.compile(f"[+-]?inf|{cells.GAP}", re.IGNORECASE)


def _is_numeric(cell: str | None) -> bool:
    """A number, or a vector of them."""
    return bool(cell and _NUMERIC.match(cell.strip()))


def _values(row: Row, columns: list[int]) -> list[float]:
    try:
        return [float(row[at] or "") for at in columns]
    except ValueError:
        return []


def _numbers_are_names(first: Row, below: list[Row], numeric: list[int]) -> bool:
    """Columns are often named by their number, a year or a wavelength. Such names rise, unlike the rows below."""
    values, others = _values(first, numeric), [_values(row, numeric) for row in below]
    if len(values) < 2 or not all(a < b for a, b in pairwise(values)):
        return False
    has_label, rest = len(numeric) < len(first), [value for row in others for value in row]
    whole = all((first[at] or "").strip().isdecimal() for at in numeric)
    if whole and values[0] <= has_label and values[-1] - values[0] == len(values) - 1:
        has_fractions = not rest or any(value % 1 for value in rest)
        return has_fractions or len(values) >= (3 if has_label else 8)
    if not (has_label and rest):
        return False
    low, high = min(rest), max(rest)
    stands_apart = values[0] > high + 3 * (high - low + 1) or values[-1] < low - 3 * (high - low + 1)
    if whole and values[0] >= 1800 and values[-1] <= 2200 and (stands_apart or low < 1000 or high > 3000):
        return True
    if stands_apart or (len(values) >= 8 and not any(row == sorted(row) for row in others)):
        raise ValueError("its first row could be names or numbers; say which, with --header or --no-header")
    return False


def _is_ratings_header(first: Row, below: list[Row], numeric: list[int]) -> bool:
    if numeric:
        return not any(_is_numeric(first[at]) for at in numeric)
    if any(map(_is_numeric, first)) or any(row[at] == cell for row in below for at, cell in enumerate(first)):
        return False
    if any(
        re.search(pattern, cell) and not re.search(r"\d", cell)
        for cell in filter(None, first)
        for pattern in RATING_ROLES.values()
    ):
        return True
    raise ValueError("its first row could be names or ids; say which, with --header or --no-header")


def _is_header(first: Row, below: list[Row], hints: Hints) -> bool:
    if hints.header is not None:
        return hints.header
    if any(map(hints.names_column, first)) or (first[0] or "").strip().lower() == "id":
        return True
    numeric = [at for at in range(len(first)) if 2 * sum(_is_numeric(row[at]) for row in below) > len(below)]
    if hints.is_ratings:
        return _is_ratings_header(first, below, numeric)
    if not numeric:
        return not all(map(_is_numeric, first))
    words = [at for at in numeric if first[at] and not (_is_numeric(first[at]) or _MISSING.fullmatch(first[at] or ""))]
    if words:  # among fractions, a word is a mistyped number
        return not any(re.fullmatch(r"\s*-?\d+[.,]\d+\s*", first[at] or "") for at in numeric)
    if first[0] is None and all((cell or "").isdecimal() for cell in first[1:]):  # as pandas writes it
        return True
    return _numbers_are_names(first, below, numeric)


def unique(names: list[str]) -> list[str]:
    """Later bearers of a name get a number."""
    seen: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in seen:
            number += 1
            candidate = f"{name}_{number}"
        seen[candidate] = None
    return list(seen)


def _is_blank(texts: Any) -> Any:
    return texts.str.strip_chars().fill_null("") == ""


def _without_blanks(grid: pl.DataFrame) -> pl.DataFrame:
    """A column is looked at whole only while some row may yet be blank, or if its own first rows are."""
    suspects = grid.with_row_index(" ")
    for name in grid.columns:
        suspects = suspects.filter(_is_blank(suspects[name])) if len(suspects) else suspects
    grid = grid.filter(~pl.row_index().is_in(suspects[" "].implode())) if len(suspects) else grid
    blank_heads = grid.head(_HEAD_ROWS).select(_is_blank(pl.all()).all()).row(0)
    return grid[:, [not (may_be and _is_blank(column).all()) for may_be, column in zip(blank_heads, grid, strict=True)]]


def _top(head: list[Row], hints: Hints) -> tuple[int, bool]:
    """The row at which the table starts, and whether it is a header."""
    # A title has fewer cells than the rows. pandas leaves the header's first cell blank.
    filled = [sum(cell is not None for cell in row) + (row[0] is None) for row in head]
    usual = max(set(filled), key=lambda count: (filled.count(count), count))
    start = next(at for at, count in enumerate(filled) if count >= usual)
    if start + 1 < len(head) and filled[start + 1] > filled[start] and not any(map(_is_numeric, head[start + 1])):
        start += 1
    if _is_header(head[start], head[start + 1 :], hints):
        return start, True
    # What stands above is a header with names missing, or a row with values missing: neither may be dropped.
    for at in range(start):
        if filled[at] > 1 or _is_numeric(head[at][0]):
            return at, hints.header is None and not any(map(_is_numeric, head[at]))
    return start, False


def as_table(grid: pl.DataFrame, hints: Hints) -> Contents:
    grid = _without_blanks(grid)
    if grid.is_empty():
        raise ValueError("it is empty")
    first_rows = grid.head(min(max(_HEAD_CELLS // grid.width, 40), _HEAD_ROWS)).rows()
    head = [[cell if cell and not cell.isspace() else None for cell in row] for row in first_rows]
    start, has_header = _top(head, hints)
    titles: Row = head[start] if has_header else [None] * grid.width
    table = grid[start + has_header :]
    width = max(at for at, title in enumerate(titles) if title) + 1 if has_header else grid.width
    for column in table[:, width:]:
        for row in (column.str.strip_chars() != "").arg_true()[:1]:
            raise ValueError(f"row {row} has more cells than the header has names; quote the cells that hold commas")
    table = table[:, :width]
    if has_header and width > 1 and all((title or "").startswith(" ") for title in titles[1:width]):
        table = table.select(pl.all().str.strip_prefix(" "))
    if any(table.select(pl.all().str.starts_with("'").any()).row(0)):  # what `tables` put before a formula
        table = table.select(pl.all().str.replace(r"^'(\s*[=+\-@])", "$1"))
    blanks = ["Unnamed: 0" if has_header and not at else f"column_{at}" for at in range(width)]
    table.columns = unique([(title or "").strip() or blank for title, blank in zip(titles, blanks, strict=False)])
    return Contents(table, is_text=True, has_header=has_header)
