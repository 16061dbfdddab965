"""Files of ratings or interactions, and of items' titles."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from gougu.files import cells, choice, formats
from gougu.files.contents import RATING_ROLES, Contents, Hints

logger = logging.getLogger("gougu.files")

_EARLIEST_TIME = 19_000_000  # as a date such as 20200105, or as seconds
_DATE = r"^\s*\d{4}[-/.]\d\d?[-/.]\d\d?"
_ID = r"(^|[\W_])(?i:id)\b|[a-z]I[dD]\b|^(?i:user|item|movie)id$"


def _best_named(names: list[str], pattern: str, is_id: bool) -> str | None:
    """Of the names that match, the shortest; but an id where one is wanted, and never where one is not."""
    matches = [name for name in names if re.search(pattern, name) and (is_id or not re.search(_ID, name))]
    return min(matches, key=lambda name: (not re.search(_ID, name), len(name)), default=None)


def _holds_times(column: pl.Series) -> bool:
    texts = column.head(100).cast(pl.String, strict=False)
    return (texts.str.contains(_DATE) | (texts.cast(pl.Float64, strict=False) >= _EARLIEST_TIME)).fill_null(False).all()


def _roles(contents: Contents, named: Mapping[str, str | None]) -> dict[str, str]:
    """Each role's column: as the user said, or else by its name. Places count only where names say nothing."""
    names = [name for name in contents.table.columns if name != "Unnamed: 0"]
    roles = {role: _column(role, wanted, contents) for role, wanted in named.items() if wanted}
    for role, pattern in RATING_ROLES.items():
        spare = [name for name in names if name not in roles.values()]
        if role not in roles and (name := _best_named(spare, pattern, role in ("user", "item"))):
            roles[role] = name
    spare = [name for name in names if name not in roles.values()]
    is_by_place = not contents.has_header or not roles.keys() & {"user", "item"}
    for role in ("user", "item"):
        if role not in roles:
            if not spare:
                raise ValueError(f"it needs a column of users and one of items, but has only {choice.listed(names)}")
            if len(spare) > 1 and not is_by_place:
                raise ValueError(
                    f"the {role}s could be in any of {choice.listed(spare)}; name one with --{role}-column"
                )
            roles[role] = spare.pop(0)
    for name in spare[:2] if is_by_place else ():
        column = contents.table[name]
        if not column.dtype.is_nested() and _holds_times(column):
            roles.setdefault("time", name)
        elif cells.holds_numbers(column, contents.is_text):
            roles.setdefault("rating" if name == spare[0] else "time", name)
    return roles


def _column(role: str, wanted: str, contents: Contents) -> str:
    names = contents.table.columns
    if wanted.isdecimal() and wanted not in names and int(wanted) < len(names):
        return names[int(wanted)]
    return choice.one_column(f"--{role}-column", wanted, names)


def _ids(column: pl.Series, role: str) -> pl.Series:
    column = cells.whole_ids(column)
    if not column.dtype.is_integer():
        column = column.cast(pl.String).str.strip_chars().replace("", None)
    for row in column.is_null().arg_true()[:1]:
        raise ValueError(f"row {row} has no {role}; repair or delete it")
    return column.alias(role)


def _times(column: pl.Series) -> pl.Series | None:
    """Numbers, or dates with the year first and a 24-hour clock."""
    if column.dtype == pl.String:
        texts = column.str.strip_chars()
        if texts.str.contains(_DATE).all() and not texts.str.contains(r"(?i)[ap]\.?m\b|[上下]午").any():
            parts = texts.str.extract_all(r"\d+").list.head(6).list.eval(pl.element().str.zfill(4)).list.join("")
            column = parts.rank("dense")
        else:
            column = texts.cast(pl.Float64, strict=False)
    return (
        None if column.has_nulls() or column.dtype.is_nested() else column.to_physical().cast(pl.Float64).alias("time")
    )


def _take(contents: Contents, roles: dict[str, str], hints: Hints) -> pl.DataFrame:
    table = contents.table
    if not contents.has_header:
        for column in table[:, 2:]:
            if 0 < 10 * column.count() < len(column):
                raise ValueError(f"row {column.is_not_null().arg_true()[0]} has more cells than the others; repair it")
    columns = [_ids(table[roles[role]], role) for role in ("user", "item")]
    if "rating" in roles:
        ratings = cells.numbers(table[:, [roles["rating"]]], hints.decimal).to_series().cast(pl.Float64)
        for row in (~ratings.is_finite()).arg_true()[:1]:
            raise ValueError(f"row {row} holds {ratings[row]} in column {ratings.name!r}; drop or repair such rows")
        columns.append(ratings.alias("rating"))
    times = _times(table[roles["time"]]) if "time" in roles else None
    return pl.DataFrame(columns if times is None else [*columns, times])


def read_ratings(pattern: Path, named: Mapping[str, str | None], hints: Hints) -> pl.DataFrame:
    """The columns user and item, and rating and time if the file has them. `named` gives some of theirs."""
    hints = replace(hints, names=[name for name in named.values() if name and not name.isdecimal()], is_ratings=True)
    parts = []
    for path in formats.shards(pattern):
        with formats.opened(path, hints) as contents:
            if contents.table.is_empty():
                raise ValueError("it has no rows of ratings")
            roles = _roles(contents, named)
            parts.append(_take(contents, roles, hints))
            if len(parts) == 1:
                logger.info("%s: %s", path, ", ".join(f"the {role} is {roles[role]!r}" for role in parts[0].columns))
                if "rating" not in roles and contents.table.width > len(roles):
                    logger.info("No column is taken for ratings, so rows are bare interactions. See --rating-column.")
            elif parts[-1].columns != parts[0].columns:
                raise ValueError("its columns are unlike the first shard's")
    ratings = pl.concat(parts, how="vertical_relaxed")
    return ratings.with_columns(_whole_if_plain(ratings[role]) for role in ("user", "item"))


def _whole_if_plain(ids: pl.Series) -> pl.Series:
    """Numbers, unless that would change how any is written."""
    if ids.dtype == pl.String and ids.str.contains(r"^\d+\.0$").all():  # as pandas writes a column that once had a gap
        ids = ids.str.strip_suffix(".0")
    numbers = ids.cast(pl.Int64, strict=False)
    return numbers if (numbers.cast(ids.dtype).eq_missing(ids)).all() else ids.cast(pl.String)


def read_titles(path: Path) -> dict[str, str]:
    """By `title_key`."""
    with formats.opened(path, Hints(is_ratings=True)) as contents:
        names = contents.table.columns
        if len(names) < 2:
            raise ValueError("it needs a column of items and one of titles")
        title = _best_named(names, "(?i)title|标题", False) or _best_named(names, "(?i)name|名", False) or names[1]
        others = [name for name in names if name not in (title, "Unnamed: 0")]
        item = _best_named(others, RATING_ROLES["item"] + "|^id$", True) or _best_named(others, _ID, True) or others[0]
        logger.info("%s: the item is %r, the title is %r", path, item, title)
        ids, titles = _ids(contents.table[item], "item"), contents.table[title].cast(pl.String)
    texts = list(map(str, ids))
    # A spreadsheet may have dropped the leading zeros from either file.
    return dict(zip(map(title_key, texts), titles, strict=True)) | dict(zip(texts, titles, strict=True))


def title_key(id: str) -> str:
    return id.lstrip("0") if id.isdecimal() else id
