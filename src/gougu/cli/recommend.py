"""`gougu recommend`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gougu.cli import console, options

if TYPE_CHECKING:
    import polars as pl

    from gougu.api.recommender import Recommender

_REASONS = 3
_MOST_EXPLAINED = 10_000


def _explained(model: "Recommender", lists: "pl.DataFrame", titles: dict[str, str]) -> "pl.DataFrame":
    import polars as pl

    if len(lists) > _MOST_EXPLAINED:
        raise ValueError(f"--explain takes up to {_MOST_EXPLAINED:,} recommendations; choose some users with --user")
    is_by_item = model.by == "item"

    def reasons(user: object, item: object) -> str:
        neighbours = model.explain(user, item, _REASONS)["neighbor"].cast(pl.String)
        if is_by_item:
            return "; ".join(_title(each, titles) or each for each in neighbours)
        return f"similar users chose it: {', '.join(neighbours)}"

    lines = lists.select("user", "item", "popular").iter_rows()
    return lists.with_columns(
        pl.Series("because", ["" if popular else reasons(*pair) for *pair, popular in lines], pl.String)
    )


def _title(id: str, titles: dict[str, str]) -> str | None:
    from gougu.files.ratings import title_key

    return titles.get(id) or titles.get(title_key(id))


def recommend(
    ratings: options.RatingsFile,
    *,
    user: Annotated[list[str] | None, typer.Option(help="For this user alone. It may be repeated.")] = None,
    like: Annotated[
        list[str] | None, typer.Option(help="For someone new who likes this item. It may be repeated.")
    ] = None,
    similar_to: Annotated[list[str] | None, typer.Option(help="List the items most like this one instead.")] = None,
    segments: Annotated[int | None, typer.Option(min=1, help="Put the users in this many segments instead.")] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many items to a list.")] = 10,
    explore: Annotated[float, typer.Option(min=0, help="From 0 to about 1: favour items unlike those seen.")] = 0.0,
    explain: Annotated[bool, typer.Option("--explain", help="Name the neighbours behind each item.")] = False,
    titles: Annotated[Path | None, typer.Option(help="A file of items and their titles.")] = None,
    similarity: Annotated[str, typer.Option(help=options.SIMILARITIES, rich_help_panel="Model")] = "cosine",
    output: options.Output = None,
    scheduler: options.Scheduler = None,
    modelling: options.Modelling,
    columns: options.RatingColumns,
) -> None:
    """Recommend unseen items to each user, from their ratings or interactions."""
    import sys

    import polars as pl

    from gougu.api.recommender import Recommender
    from gougu.cli import rating_job
    from gougu.cli.output import deliver
    from gougu.files.ratings import read_titles

    if sum(map(bool, (user, like, similar_to, segments))) > 1:
        raise ValueError("give only one of --user, --like, --similar-to and --segments")
    if explain and (like or similar_to or segments):
        raise ValueError("--explain is for the lists of users in the file; use it alone, or with --user")
    model = Recommender(similarity=similarity, **rating_job.settings_of(modelling))
    table, names = rating_job.load(ratings, columns, output, titles), read_titles(titles) if titles else {}

    def titled(result: pl.DataFrame, column: str) -> pl.DataFrame:
        if not titles:
            return result
        known = {id: _title(id, names) for id in result[column].unique().cast(pl.String)}
        return result.with_columns(
            title=result[column].cast(pl.String).replace_strict(known, default=None, return_dtype=pl.String)
        )

    with console.waiting("Fitting"):
        model.fit(*rating_job.columns_of(table), scheduler=scheduler)
    if segments:
        result, described = model.segments(segments, items=k)
        favourites = titled(described, "item")
        shown = pl.coalesce("title", pl.col("item").cast(pl.String)) if titles else pl.col("item").cast(pl.String)
        summary = favourites.group_by("segment", "users", maintain_order=True).agg(items=shown.str.join("; "))
        console.show(
            summary.columns, summary.rows(), ["segment", "users"], stderr=not output and not sys.stdout.isatty()
        )
        if outsiders := result["segment"].null_count():
            console.note(
                f"{outsiders:,} users have no segment: with one rating, or all alike, they show no preference."
            )
    elif similar_to:
        result = titled(model.similar_items(rating_job.typed("--similar-to", similar_to, table["item"]), k), "neighbor")
    elif like:
        items = rating_job.typed("--like", like, table["item"])
        if unknown := set(items) - set(model.items.tolist()):
            raise ValueError(f"there are no ratings for the item {min(unknown)!r}")
        result = titled(model.recommend_from(items, k=k, explore=explore), "item")
    else:
        users = rating_job.typed("--user", user, table["user"]) if user else None
        for unknown_user in sorted(set(users or ()) - set(model.users.tolist())):
            console.note(f"There are no ratings from the user {unknown_user!r}, who gets popular items.")
        result = titled(model.recommend(users, k, explore=explore), "item")
        result = _explained(model, result, names) if explain else result
    deliver([result], output)
