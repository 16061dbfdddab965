"""The recommenders, with ids that are strings."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import surprise
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sparse_dot_topn import sp_matmul_topn

import gougu as gg
from benchmarks.race import Entrants, Race
from benchmarks.survey.inputs import ratings
from gougu.kernels import pool

_SMALL, _MIDDLING, _LARGE = (1000, 500, 30_000), (5000, 3000, 300_000), (50_000, 20_000, 1_500_000)


def _table(size: tuple[int, int, int]) -> pl.DataFrame:
    return ratings(*size).with_columns(pl.col("user", "item").cast(pl.String))


def _by_user(table: pl.DataFrame) -> sparse.csr_matrix:
    places = [pd.factorize(table[name].to_numpy())[0] for name in ("user", "item")]
    return sparse.csr_matrix((table["rating"].to_numpy().astype(np.float32), places))


def _most_alike(rows: sparse.csr_matrix, k: int) -> sparse.csr_matrix:
    return sp_matmul_topn(unit := normalize(rows), unit.T.tocsr(), k + 1, n_threads=pool.thread_count())


def _recommend(size: tuple[int, int, int]) -> Entrants:
    table = _table(size)

    def rival() -> Any:
        return sp_matmul_topn(_most_alike(rows := _by_user(table), 100), rows, 10, n_threads=pool.thread_count())

    return Entrants(lambda: gg.Recommender().fit(*table).recommend(), {"sparse_dot_topn": rival})


def _similar(size: tuple[int, int, int]) -> Entrants:
    model, rows = gg.Recommender().fit(*(table := _table(size))), _by_user(table)
    return Entrants(
        lambda: model.similar_items(model.items), {"sparse_dot_topn": lambda: _most_alike(rows.T.tocsr(), 10)}
    )


def _newcomer(size: tuple[int, int, int]) -> Entrants:
    model, rows = gg.Recommender().fit(*(table := _table(size))), _by_user(table)
    by_item, history = normalize(rows).T.tocsr(), table.filter(user=table["user"][0])

    def rival() -> Any:
        return sp_matmul_topn(sp_matmul_topn(rows[0], by_item, 100), rows, 10)

    return Entrants(partial(model.recommend_from, history["item"], history["rating"]), {"sparse_dot_topn": rival})


def _segments(size: tuple[int, int, int]) -> Entrants:
    model, rows = gg.Recommender().fit(*(table := _table(size))), _by_user(table)

    def rival() -> Any:
        centred, counts = rows.copy(), np.diff(rows.indptr)
        centred.data -= np.repeat(rows.sum(axis=1).A1 / counts, counts)
        return KMeans(8, random_state=0).fit(normalize(centred))

    return Entrants(partial(model.segments, 8), {"scikit-learn": rival})


def _predict(size: tuple[int, int, int]) -> Entrants:
    table = _table(size)
    train, test = table[5000:], table[:5000]

    def rival() -> Any:
        known = surprise.Dataset.load_from_df(pd.DataFrame(train.to_dict(as_series=False)), surprise.Reader())
        model = surprise.KNNBaseline(sim_options={"name": "pearson_baseline", "user_based": False}, verbose=False)
        return model.fit(known.build_full_trainset()).test(test.rows())

    return Entrants(lambda: gg.RatingPredictor().fit(*train).predict(*test["user", "item"]), {"Surprise": rival})


def races() -> Iterator[Race]:
    for work, prepare, sizes in [
        ("`Recommender`, fit and recommend", _recommend, (_SMALL, _LARGE)),
        ("`similar_items`, for all", _similar, (_LARGE,)),
        ("`recommend_from`", _newcomer, (_LARGE,)),
        ("`segments`", _segments, (_LARGE,)),
        ("`RatingPredictor`, fit and predict", _predict, (_SMALL, _MIDDLING)),
    ]:
        for size in sizes:
            yield Race(work, f"{size[0]:,} users, {size[1]:,} items", None, None, partial(prepare, size))
