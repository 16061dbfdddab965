"""Each command as a whole process, beside a short script."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import faiss
import numpy as np
import polars as pl

import gougu as gg
from benchmarks import sets
from benchmarks.race import Entrants, Race
from benchmarks.survey.inputs import TINY, Shape, path, race, ratings, rows_of
from gougu.kernels import pool

_THREADS = f"n_threads={pool.thread_count()}"
_LOAD = "X = np.load('rows.npy'); "
_FLAT = f"import faiss; {_LOAD}index = faiss.IndexFlatL2(X.shape[1]); index.add(X); "
_OPEN = f"import faiss; {_LOAD}index = faiss.read_index('rows.faiss'); "
_NEIGHBOURS = "pd.DataFrame({'id': I.ravel(), 'd': D.ravel()}).to_csv('out.csv')"
_ON_VECTORS = {
    "search rows.npy -m euclidean -o out.csv": f"{_FLAT}D, I = index.search(X, 11); {_NEIGHBOURS}",
    "pairs rows.npy -m euclidean --max-distance 11 -o out.csv": (
        f"{_FLAT}_, D, I = index.range_search(X, 121); {_NEIGHBOURS}"
    ),
    "dedupe rows.npy -m euclidean --max-distance 11 -o out.npy": (
        f"{_FLAT}L, _, I = index.range_search(X, 121); keep = np.ones(len(X), bool)\n"
        "for row in range(len(X)): near = I[L[row] : L[row + 1]]; keep[row] = not keep[near[near < row]].any()\n"
        "np.save('out.npy', X[keep])"
    ),
    "thresholds rows.npy -m euclidean": (
        f"{_FLAT}i, j = np.random.randint(len(X), size=(2, 100_000))\n"
        "for d in index.search(X[:5000], 2)[0][:, 1], np.linalg.norm(X[i] - X[j], axis=1): "
        "print(pd.Series(d).describe())"
    ),
    "cluster rows.npy -k 8 -o out.csv": (
        f"from sklearn.cluster import KMeans; {_LOAD}pd.Series(KMeans(8).fit_predict(X)).to_csv('out.csv')"
    ),
    "index build rows.npy -m euclidean -o out.gougu": f"{_FLAT}faiss.write_index(index, 'out.faiss')",
    "index add rows.gougu rows.npy": f"{_OPEN}index.add(X); faiss.write_index(index, 'rows.faiss')",
    "search rows.gougu rows.npy -o out.csv": f"{_OPEN}D, I = index.search(X, 10); {_NEIGHBOURS}",
    "doctor rows.npy -m cosine": (
        f"{_FLAT}norms = np.linalg.norm(X, axis=1); print(pd.Series(norms).describe(), len(np.unique(X, axis=0)))\n"
        "print((index.search(X[:200], 10)[1] == faiss.knn(X[:200], X / norms[:, None], 10, 0)[1]).mean())"
    ),
}
_ON_VECTORS["fix rows.npy -m cosine -o out.npy"] = (
    _ON_VECTORS["doctor rows.npy -m cosine"] + "; np.save('out.npy', (X / norms[:, None])[norms > 0])"
)
_TOP_TEN = (
    "from scipy import sparse; from sklearn.preprocessing import normalize; "
    "from sparse_dot_topn import sp_matmul_topn as top; "
    "R = sparse.csr_matrix((T.rating.astype('f4'), (T.user, T.item))); U = normalize(R); "
    f"S = top(top(U, U.T.tocsr(), 101, {_THREADS}), R, 10, {_THREADS}).tocoo(); "
    "lists = pd.DataFrame({'user': S.row, 'item': S.col, 'score': S.data}); "
)
_ON_RATINGS = {
    "recommend ratings.csv -o out.csv": f"T = pd.read_csv('ratings.csv'); {_TOP_TEN}lists.to_csv('out.csv')",
    "evaluate ratings.csv": (
        "import surprise as s; T = pd.read_csv('ratings.csv'); test = T.sample(frac=0.2); T = T.drop(test.index); "
        "model = s.KNNBaseline(sim_options={'name': 'pearson_baseline', 'user_based': False}); "
        "model.fit(s.Dataset.load_from_df(T, s.Reader()).build_full_trainset()); "
        f"s.accuracy.rmse(model.test(test.values)); {_TOP_TEN}print(len(lists.merge(test)))"
    ),
}
_ON_TEXTS = {
    "search texts.csv --text text -o out.csv": (
        "from sklearn.feature_extraction.text import TfidfVectorizer; from sparse_dot_topn import sp_matmul_topn; "
        "X = TfidfVectorizer().fit_transform(pd.read_csv('texts.csv').text); "
        f"S = sp_matmul_topn(X, X.T.tocsr(), 11, {_THREADS}); D, I = S.data, S.indices; {_NEIGHBOURS}"
    )
}


def _processes(line: str, script: str, is_cold: bool = False) -> Entrants:
    run = partial(subprocess.run, cwd=path(""), check=True, capture_output=True)

    def ours() -> None:
        with tempfile.TemporaryDirectory() as empty:
            cache = {"GOUGU_CACHE_DIR": empty} if is_cold else {}
            run([sys.executable, "-m", "gougu", *line.split()], env=os.environ | cache)

    pandas = "import pandas as pd; " * ("pd." in script)
    return Entrants(ours, {"a script": partial(run, [sys.executable, "-c", f"import numpy as np; {pandas}{script}"])})


def _on_vectors(shape: Shape, line: str, is_cold: bool = False) -> Entrants:
    np.save(path("rows.npy"), rows := rows_of(shape))
    gg.Index(rows, metric="euclidean").save(path("rows.gougu"))
    (flat := faiss.IndexFlatL2(shape[1])).add(rows)
    faiss.write_index(flat, path("rows.faiss"))
    return _processes(line, _ON_VECTORS[line], is_cold)


def _on_ratings(line: str) -> Entrants:
    ratings(5000, 3000, 300_000).write_csv(path("ratings.csv"))
    return _processes(line, _ON_RATINGS[line])


def _on_texts(line: str) -> Entrants:
    pl.DataFrame({"text": sets.definitions()[::6]}).write_csv(path("texts.csv"))
    return _processes(line, _ON_TEXTS[line])


def _title(line: str) -> str:
    command = " ".join(word for word in line.split()[:2] if "." not in word)
    return f"`gougu {command}`{' on an index' * line.startswith('search rows.gougu')}{' --text' * ('--text' in line)}"


def races() -> Iterator[Race]:
    search, middling = next(iter(_ON_VECTORS)), (30_000, 97, "float32")
    yield race(_title(search), _on_vectors, TINY, search)
    yield race(f"{_title(search)}, compiling", _on_vectors, middling, search, True)
    for line in _ON_VECTORS:
        yield race(_title(line), _on_vectors, middling, line)
    for line in _ON_RATINGS:
        yield Race(_title(line), "5,000 users, 3,000 items", None, None, partial(_on_ratings, line))
    for line in _ON_TEXTS:
        yield Race(_title(line), "19,610 definitions", None, None, partial(_on_texts, line))
