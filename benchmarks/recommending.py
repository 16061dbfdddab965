"""The recommenders, beside similaripy, sparse_dot_topn, implicit and Surprise."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import similaripy
import surprise
from implicit.nearest_neighbours import CosineRecommender
from scipy import sparse
from sklearn.preprocessing import normalize
from sparse_dot_topn import sp_matmul_topn

import gougu as gg
from benchmarks.accuracy import as_surprise, every_fifth
from benchmarks.race import Entrants, Race
from benchmarks.sets import movielens
from benchmarks.sparse_search import ratings
from gougu.kernels import pool

NEIGHBOURS, K = 50, 10


def _top_ten(items: int, users: int) -> Entrants:
    """Everyone starts from three shuffled columns, as a file gives them."""
    table, threads = ratings(items, users, 10**6).tocoo(), pool.thread_count()
    order = np.random.default_rng(0).permutation(table.nnz)
    user, item, rating = table.col[order].astype(np.int64), table.row[order].astype(np.int64), table.data[order]

    def by_user() -> sparse.csr_matrix:
        return sparse.csr_matrix((rating, (user, item)), shape=(users, items))

    def by_similaripy() -> object:
        rows, options = by_user(), {"verbose": False, "num_threads": threads}
        weights = similaripy.cosine(rows.T, k=NEIGHBOURS + 1, **options)
        return similaripy.dot_product(rows, weights.T, k=K, filter_cols=rows, **options)

    def by_sparse_dot_topn() -> object:
        """It cannot leave out seen items, and is timed without doing so."""
        columns = normalize((rows := by_user()).T.tocsr())
        weights = sp_matmul_topn(columns, columns.T.tocsr(), top_n=NEIGHBOURS + 1, n_threads=threads)
        return sp_matmul_topn(rows, weights.T.tocsr(), top_n=K, n_threads=threads)

    def by_implicit() -> object:
        model, rows = CosineRecommender(NEIGHBOURS + 1, num_threads=threads), by_user()
        with warnings.catch_warnings(action="ignore"):
            model.fit(rows, show_progress=False)
        return model.recommend(np.arange(users), rows, N=K)

    def ours() -> object:
        return gg.Recommender(by="item", neighbors=NEIGHBOURS, shrinkage=0).fit(user, item, rating).recommend(k=K)

    return Entrants(ours, {"similaripy": by_similaripy, "sparse_dot_topn": by_sparse_dot_topn, "implicit": by_implicit})


def _predictions(by: str, kind: str, similarity: str, center: str) -> Entrants:
    train, test = every_fifth(movielens())
    known = surprise.Dataset.load_from_df(
        pd.DataFrame(train["user", "item", "rating"].to_dict(as_series=False)), surprise.Reader()
    ).build_full_trainset()
    pairs = test["user", "item", "rating"].rows()

    def theirs() -> np.ndarray:
        model = getattr(surprise, kind)(sim_options={"name": similarity, "user_based": by == "user"}, verbose=False)
        return np.array([each.est for each in model.fit(known).test(pairs)])

    def ours() -> np.ndarray:
        return as_surprise(by, similarity, center).fit(*train["user", "item", "rating"]).predict(*test["user", "item"])

    return Entrants(ours, {"Surprise": theirs})


def races() -> Iterator[Race]:
    for items, users in (3449, 6040), (40_981, 29_858):
        data = f"1M ratings, {users:,} users x {items:,} items"
        yield Race("Item cosine: fit, and top 10 for all", data, 1.5, 3, partial(_top_ten, items, users))
    for by in ("user", "item"):
        for settings in ("KNNWithMeans", "msd", "mean"), ("KNNBaseline", "pearson_baseline", "baseline"):
            yield Race(
                f"Fit and predict, {settings[1]} by {by}",
                "MovieLens 100K",
                20,
                50,
                partial(_predictions, by, *settings),
            )
