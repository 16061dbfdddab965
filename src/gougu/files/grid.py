"""Finds the table in a grid of cells: below any title, and without its blank rows and columns."""

import re

import polars as pl

from gougu.files.contents import Contents

_HEAD_ROWS = 200
_NUMBERS = re.compile(r"[\s\[({+\-\u2212]*(np\.|array|tensor|[.,]?\d)[^A-DF-Z]*", re.IGNORECASE)


def _spells_numbers(cell: str | None) -> bool:
    """A number, or a vector of them."""
    return bool(cell and (_NUMBERS.fullmatch(cell[:50]) or re.match(r"\s*(\[|array\(|tensor\()", cell)))


def _is_header(first: list[str | None], below: list[list[str | None]]) -> bool:
    numeric = [at for at in range(len(first)) if 2 * sum(_spells_numbers(row[at]) for row in below) > len(below)]
    if not any(map(_spells_numbers, first)) or (first[0] or "").strip().lower() in ("", "id"):
        return True
    if any(first[at] and not _spells_numbers(first[at]) for at in numeric) and not any(
        re.search(r"\d[.,]\d", first[at] or "") for at in numeric
    ):
        return True
    # pandas numbers the columns that have no names. Among a few whole numbers, that could as well be a row.
    counts_up = [(first[at] or "").strip() for at in numeric] == list(map(str, range(len(numeric))))
    has_fractions = any(not (row[at] or "").strip(" -").isdecimal() for row in below for at in numeric)
    return counts_up and bool(numeric) and (len(numeric) >= 8 or (has_fractions and len(numeric) > 1))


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


def _without_blanks(grid: pl.DataFrame) -> pl.DataFrame:
    blank = pl.all().str.strip_chars().fill_null("") == ""
    grid = grid.filter(~pl.all_horizontal(blank))
    return grid[:, [not empty for empty in grid.select(blank.all()).row(0)]]


def as_table(grid: pl.DataFrame) -> Contents:
    grid = _without_blanks(grid)
    if grid.is_empty():
        raise ValueError("it is empty")
    head = [[cell if cell and not cell.isspace() else None for cell in row] for row in grid.head(_HEAD_ROWS).rows()]
    # A title stops short of the table's right edge, or has gaps. pandas leaves only the header's first cell blank.
    filled = [sum(cell is not None for cell in row) + (row[0] is None) for row in head]
    usual = max(set(filled), key=lambda count: (filled.count(count), count))
    start = next(at for at, count in enumerate(filled) if count >= usual)
    if start + 1 < len(head) and filled[start + 1] > usual and not any(map(_spells_numbers, head[start + 1])):
        start += 1
    has_header = _is_header(head[start], head[start + 1 :])
    if not has_header and any(
        count > 1 or _spells_numbers(row[0]) for row, count in zip(head[:start], filled, strict=False)
    ):
        # What stands above is a header with names missing, or a row with values missing: neither may be dropped.
        start = next(at for at, count in enumerate(filled) if count > 1 or _spells_numbers(head[at][0]))
        has_header = not any(map(_spells_numbers, head[start]))

    titles = head[start] if has_header else [None] * grid.width
    table = grid[start + has_header :]
    width = max(at for at, title in enumerate(titles) if title) + 1 if has_header else grid.width
    for column in table[:, width:]:
        for row in (column.str.strip_chars() != "").arg_true()[:1]:
            raise ValueError(
                f"row {row} has more cells than the header has names; quote text and vectors that hold commas"
            )
    table = table[:, :width]
    names = [
        (title or "").strip() or ("Unnamed: 0" if has_header and not at else f"column_{at}")
        for at, title in enumerate(titles)
    ]
    table.columns = unique(names[:width])
    if has_header and width > 1 and all((title or "").startswith(" ") for title in titles[1:width]):
        table = table.select(pl.all().str.strip_prefix(" "))
    return Contents(table, is_text=True, has_header=has_header)
