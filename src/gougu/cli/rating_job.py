"""From the options that `recommend` and `evaluate` share to the ratings and the models."""

import dataclasses
from pathlib import Path
from typing import Any

import polars as pl

from gougu.api.evaluation import latest
from gougu.cli import console
from gougu.cli.options import Modelling, RatingColumns
from gougu.files import formats
from gougu.files.contents import Hints
from gougu.files.destination import check_destinations
from gougu.files.ratings import read_ratings
from gougu.files.tables import WRITERS


def load(path: Path, columns: RatingColumns, output: Path | None, *others: Path | None) -> pl.DataFrame:
    check_destinations([(output, WRITERS)], [*formats.shards(path), *filter(None, others)])
    named = {role: getattr(columns, f"{role}_column") for role in ("user", "item", "rating", "time")}
    ratings = read_ratings(path, named, Hints(columns.decimal, columns.header))
    if repeats := len(ratings) - len(ratings := latest(ratings)):
        console.note(f"{repeats:,} rows repeat a user and an item. The latest of each counts.")
    return ratings


def settings_of(modelling: Modelling) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(modelling).items() if value is not None}


def columns_of(ratings: pl.DataFrame) -> tuple[pl.Series, pl.Series, pl.Series | None]:
    return ratings["user"], ratings["item"], ratings.get_column("rating", default=None)


def typed(option: str, texts: list[str], like: pl.Series) -> list[Any]:
    """Ids from the command line, as those in the file are."""
    if like.dtype == pl.String:
        return texts
    numbers = pl.Series(texts, dtype=pl.String).cast(pl.Int64, strict=False)
    for at in numbers.is_null().arg_true()[:1]:
        raise ValueError(f"{option} is {texts[at]!r}, but the file's {like.name}s are whole numbers")
    return numbers.to_list()
