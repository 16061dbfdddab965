"""Sparse cosine top-k, beside similaripy and sparse_dot_topn."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import similaripy
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sparse_dot_topn import sp_matmul_topn

import gougu as gg
from benchmarks import oracle
from benchmarks.race import Entrants, Race
from benchmarks.sets import definitions
from gougu.kernels import pool


def tfidf(count: int | None = None, **options: str) -> sparse.csr_matrix:
    texts = np.random.default_rng(0).permutation(np.array(definitions(), object))[:count]
    return TfidfVectorizer(dtype=np.float32, **options).fit_transform(texts)


def ratings(items: int, users: int, count: int, weighted: bool = False) -> sparse.csr_matrix:
    """Generated, an item to a row. Both items' and users' activity is log-normal, so both have long tails."""
    random = np.random.default_rng(0)
    chances = [random.lognormal(0, spread, size) for spread, size in ((1.4, items), (1.0, users))]
    item, user = (random.choice(len(each), 2 * count, p=each / each.sum()) for each in chances)
    item, user = np.divmod(random.permutation(np.unique(item * users + user))[:count], users)
    stars = random.integers(1, 6, len(item)) * (random.uniform(0.5, 1, len(item)) if weighted else 1)
    return sparse.csr_matrix((stars.astype(np.float32), (item, user)), shape=(items, users))


def _top_k(make: Callable[[], sparse.csr_matrix], k: int) -> Entrants:
    rows, threads = make(), pool.thread_count()
    unit = normalize(rows.astype(np.float64))
    truth = (unit[: oracle.CHECKED] @ unit.T).toarray()
    np.fill_diagonal(truth, 0)
    best = np.sort(truth)[:, -k:]

    def by_sparse_dot_topn() -> sparse.csr_matrix:
        scaled = normalize(rows)
        return sp_matmul_topn(scaled, scaled.T.tocsr(), top_n=k + 1, n_threads=threads)

    def accuracy(answer: gg.Neighbors | sparse.spmatrix) -> float:
        """The rivals count a row as its own neighbour, so they are asked for one more. They leave out zeros."""
        if isinstance(answer, gg.Neighbors):
            found = np.take_along_axis(truth, answer.ids[: len(truth)], 1)
        else:
            found = truth * (sparse.csr_matrix(answer)[: len(truth)].toarray() > 0)
        return oracle.agreement(np.sort(found)[:, -k:], best)

    rivals = {
        "similaripy": lambda: similaripy.cosine(rows, k=k + 1, verbose=False, num_threads=threads),
        "sparse_dot_topn": by_sparse_dot_topn,
    }
    return Entrants(lambda: gg.knn(rows, k=k, metric="cosine"), rivals, accuracy)


def races() -> Iterator[Race]:
    for data, make, k in [
        ("TF-IDF of the definitions", tfidf, 10),
        ("the same without stop words", partial(tfidf, stop_words="english"), 10),
        ("1M ratings, 3,449 x 6,040", partial(ratings, 3449, 6040, 10**6), 50),
        ("1M weighted ratings, 3,449 x 6,040", partial(ratings, 3449, 6040, 10**6, weighted=True), 50),
        ("1M ratings, 40,981 x 29,858", partial(ratings, 40_981, 29_858, 10**6), 50),
        ("1M weighted ratings, 40,981 x 29,858", partial(ratings, 40_981, 29_858, 10**6, weighted=True), 50),
        ("10M ratings, 100,000 x 300,000", partial(ratings, 100_000, 300_000, 10**7), 50),
    ]:
        yield Race(f"Sparse cosine `knn` of each row, k={k}", data, 1.5, 3, partial(_top_k, make, k))
