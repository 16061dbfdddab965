"""The recommenders' accuracy, with every fifth rating held out: `python -m benchmarks.accuracy [FILE LEAST_LIKED]`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import gougu as gg
from benchmarks.sets import movielens
from gougu.api import evaluation
from gougu.files.contents import Hints
from gougu.files.ratings import read_ratings

SURPRISE = [
    ("msd", None),
    ("msd", "mean"),
    ("msd", "zscore"),
    ("cosine", "mean"),
    ("pearson", "mean"),
    ("pearson_baseline", "baseline"),
]


def every_fifth(path: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    table = read_ratings(path, {}, Hints())
    is_held_out = np.arange(len(table)) % 5 == 4
    return table.filter(~is_held_out), table.filter(is_held_out)


def as_surprise(by: str, similarity: str, center: str | None) -> gg.RatingPredictor:
    plain = {"shrinkage": 0, "min_overlap": 1, "bias_shrinkage": (1e9, 1e9)}
    own = {"bias_shrinkage": (15, 10)} if center == "baseline" else plain
    return gg.RatingPredictor(by=by, similarity=similarity, center=center, damping=0, **own)


def main(path: Path, least_liked: float) -> None:
    train, test = every_fifth(path)
    columns, wanted = train["user", "item", "rating"], test.filter(pl.col("rating") >= least_liked)
    users, items = wanted["user"].unique(), train["item"].unique().sort()

    def rmse(model: gg.RatingPredictor) -> str:
        return f"{evaluation.errors(model.fit(*columns).predict(*test['user', 'item']), test['rating'])['rmse']:.4f}"

    print(f"RMSE: item means {evaluation.errors(evaluation.item_means(train, test), test['rating'])['rmse']:.4f}")
    print("RMSE: default", rmse(gg.RatingPredictor()))
    for settings in SURPRISE:
        print("RMSE by user and by item:", *settings, *(rmse(as_surprise(by, *settings)) for by in ("user", "item")))
    default = gg.Recommender().fit(*columns)
    for name, lists in [
        ("popularity", evaluation.popular_lists(train, users, 10)),
        ("default", default.recommend(users)),
        ("default, explore=1", default.recommend(users, explore=1)),
        ("EASE", gg.Recommender(similarity="ease").fit(*columns).recommend(users)),
    ]:
        quality = evaluation.list_quality(lists, wanted, 10, items, default.item_vectors())
        print(f"{name}:", *(f"{measure} {value:.3f}" for measure, value in quality.items()))


if __name__ == "__main__":
    main(*((Path(sys.argv[1]), float(sys.argv[2])) if sys.argv[1:] else (movielens(), 4)))
