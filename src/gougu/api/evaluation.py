"""How good recommendations and predicted ratings are, on ratings that were held out.

Ratings here are a table with the columns user and item, and perhaps rating and time.
"""

import math

import numpy as np
import polars as pl

from gougu.api.recommender import Recommender
from gougu.kernels.rows import Array


def latest(ratings: pl.DataFrame) -> pl.DataFrame:
    """In order of time, if there is one, with each user's last rating of each item."""
    ordered = ratings.sort("time", maintain_order=True) if "time" in ratings else ratings
    return ordered.filter(pl.struct("user", "item").is_last_distinct())


def split(ratings: pl.DataFrame, share: float, by_time: bool, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """To fit on, and to test on: the latest share, or a random one. No pair of user and item is in both."""
    ratings = latest(ratings)
    order = np.arange(len(ratings)) if by_time else np.random.default_rng(seed).permutation(len(ratings))
    is_held_out = order >= len(ratings) - round(share * len(ratings))
    if is_held_out.all() or not is_held_out.any():
        raise ValueError(f"{len(ratings):,} ratings are too few to hold out a share of {share:g}")
    return ratings.filter(~is_held_out), ratings.filter(is_held_out)


def errors(predictions: Array, truth: pl.Series) -> dict[str, float]:
    misses = predictions - truth.to_numpy()
    return {"rmse": math.sqrt(np.mean(misses**2)), "mae": float(np.abs(misses).mean())}


def item_means(train: pl.DataFrame, test: pl.DataFrame) -> Array:
    """What stands for popularity among predicted ratings."""
    means = train.group_by("item").agg(mean=pl.col("rating").mean())
    return (
        test.join(means, on="item", how="left", maintain_order="left")["mean"]
        .fill_null(train["rating"].mean())
        .to_numpy()
    )


def popular_lists(train: pl.DataFrame, users: pl.Series, k: int) -> pl.DataFrame:
    """No two users share so many items, so every list is filled with popular ones."""
    return Recommender(min_overlap=2**31, neighbors=1, by="item").fit(train["user"], train["item"]).recommend(users, k)


def list_quality(
    lists: pl.DataFrame, wanted: pl.DataFrame, k: int, items: pl.Series, vectors: Array
) -> dict[str, float]:
    """`wanted` holds the relevant pairs, and `vectors` a unit vector for each of the fitted `items`, which rise."""
    ideals = np.append(0, np.cumsum(1 / np.log2(np.arange(min(k, len(wanted))) + 2)))
    hits = (
        lists.join(wanted, on=["user", "item"])
        .group_by("user")
        .agg(hits=pl.len(), gain=(1 / (pl.col("rank") + 1).log(2)).sum())
    )
    by_user = wanted.group_by("user").len().join(hits, on="user", how="left").fill_null(0).sort("user")
    counts, starts = by_user["len"].to_numpy().astype(np.int64), np.flatnonzero(lists["rank"] == 1)
    sizes, diversity = np.diff(starts, append=len(lists)), math.nan
    if (sizes > 1).any():
        # The sum of a list's unit vectors gives the sum of their cosines.
        sums = np.add.reduceat(vectors[items.search_sorted(lists["item"]).to_numpy()], starts, dtype=np.float64)[
            sizes > 1
        ]
        sizes = sizes[sizes > 1]
        diversity = 1 - float(np.mean(((sums * sums).sum(axis=1) - sizes) / (sizes * (sizes - 1))))
    return {
        "recall": float(np.mean(by_user["hits"].to_numpy() / counts)),
        "ndcg": float(np.mean(by_user["gain"].to_numpy() / ideals[counts.clip(max=len(ideals) - 1)])),
        "coverage": lists["item"].n_unique() / len(items),
        "diversity": diversity,
    }
