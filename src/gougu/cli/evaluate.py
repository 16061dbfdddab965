"""`gougu evaluate`."""

from typing import Annotated, Any, Literal

import typer

from gougu.cli import console, options

_RELEVANT_FROM = 0.75  # of the way up the scale: 4 of 5 stars


def evaluate(
    ratings: options.RatingsFile,
    *,
    split: Annotated[
        Literal["random", "time"], typer.Option(help="Hold out ratings at random, or the latest.")
    ] = "random",
    test_share: Annotated[float, typer.Option(min=0, max=1, help="How much to hold out.")] = 0.2,
    relevant: Annotated[float | None, typer.Option(help="The least rating that counts as liked.")] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many items to a list.")] = 10,
    explore: Annotated[
        list[float] | None, typer.Option(min=0, help="Also try this weight. It may be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the random split.")] = 0,
    similarity: Annotated[
        list[str] | None, typer.Option(help=f"{options.SIMILARITIES} Repeat it to compare.", rich_help_panel="Model")
    ] = None,
    output: options.Output = None,
    modelling: options.Modelling,
    columns: options.RatingColumns,
) -> None:
    """Measure recommendations and predicted ratings on held-out ratings, beside popularity."""
    import polars as pl

    from gougu.api import evaluation
    from gougu.api.rating_predictor import RatingPredictor
    from gougu.api.recommender import Recommender
    from gougu.cli import rating_job
    from gougu.cli.output import deliver

    settings = rating_job.settings_of(modelling)
    chosen = {name: {"similarity": name} for each in similarity or () for name in each.split(",")} or {"default": {}}
    rankers = {name: Recommender(**own, **settings) for name, own in chosen.items()}  # type: ignore[arg-type]
    table = rating_job.load(ratings, columns, output)
    if split == "time" and "time" not in table:
        raise ValueError(f"{ratings} has no time for every row, as a number or a date in ISO form; see --time-column")
    train, test = evaluation.split(table, test_share, split == "time", seed)
    wanted, has_ratings = test, "rating" in table and table["rating"].n_unique() > 1
    if has_ratings:
        low, high = table["rating"].to_numpy().min(), table["rating"].to_numpy().max()
        relevant = low + _RELEVANT_FROM * (high - low) if relevant is None else relevant
        wanted = test.filter(pl.col("rating") >= relevant)
    if wanted.is_empty():
        raise ValueError(f"no held-out rating is {relevant:g} or more; lower --relevant")
    users, items = wanted["user"].unique().sort(), train["item"].unique().sort()

    def errors(name: str) -> dict[str, Any]:
        if not has_ratings or name == "ease":
            return {"rmse": None, "mae": None}
        if name == "popularity":
            return evaluation.errors(evaluation.item_means(train, test), test["rating"])
        own: dict[str, Any] = chosen[name] | {key: value for key, value in settings.items() if key != "binary"}
        return evaluation.errors(
            RatingPredictor(**own).fit(*rating_job.columns_of(train)).predict(test["user"], test["item"]),
            test["rating"],
        )

    lines: list[dict[str, Any]] = []
    with console.waiting("Evaluating"):
        for name in list(rankers):
            ranker = rankers.pop(name).fit(*rating_job.columns_of(train))
            if not lines:
                vectors = ranker.item_vectors()
                quality = evaluation.list_quality(evaluation.popular_lists(train, users, k), wanted, k, items, vectors)
                lines.append({"model": "popularity", "explore": 0.0} | errors("popularity") | quality)
            misses = errors(name)
            for weight in sorted({0.0, *(explore or ())}):
                quality = evaluation.list_quality(ranker.recommend(users, k, explore=weight), wanted, k, items, vectors)
                lines.append({"model": name, "explore": weight} | misses | quality)
    deliver([pl.DataFrame(lines, schema_overrides={"rmse": pl.Float64, "mae": pl.Float64})], output)
    liked = f" rated {relevant:g} or more" if has_ratings else ""
    console.note(
        f"Fitted on {len(train):,} rows and tested on {len(test):,}. "
        f"Lists of {k} are judged for the {len(users):,} users who have a held-out item{liked}."
    )
    if cold := len(users) - users.is_in(train["user"].unique().implode()).sum():
        console.note(f"{cold:,} of them have no other rating, so every model gives them popular items.")
