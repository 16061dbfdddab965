"""Writes a small file of each kind, with its answers, for the tests. Run it once for each new format version."""

import json
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import gougu as gg
from gougu.storage.container import VERSION

folder = Path(__file__).parents[1] / "tests" / "index_files" / f"v{VERSION}"
folder.mkdir(parents=True)  # files that have been released are never written again
random = np.random.default_rng(0)
for name, kind, metric, dims in [
    ("flat", "flat", gg.Space("euclidean", clip=(0.01, 0.99), scale="zscore"), 33),
    ("kdtree", "kdtree", "manhattan", 3),
    ("ivf", "ivf", "cosine", 33),
    ("hnsw", "hnsw", "euclidean", 66),
    ("lsh", "lsh", "cosine", 9),
    ("sparse", "flat", "cosine", 20),
]:
    rows = (random.standard_normal((140, 3)) @ random.standard_normal((3, dims))).astype(np.float32)
    ids = [f"行{at}" for at in range(140)] if kind in ("flat", "hnsw") else np.arange(140) * -3
    index = gg.Index(csr_array(rows.clip(0)) if name == "sparse" else rows, ids, metric=metric, kind=kind, recall=0.99)
    index.remove(ids[:2])
    index.save(folder / f"{name}.gougu")
    queries = (rows[:2] + 0.01).astype(float).round(2)
    truth = gg.knn(index.get(index.ids), queries, k=3, metric=index.metric)
    expected = {"metric": repr(index.metric), "kind": kind, "ids": index.ids.tolist(), "queries": queries.tolist()}
    expected |= {"found": index.ids[truth.ids].tolist(), "distances": truth.distances.tolist()}
    (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")

users, items, stars = random.integers(12, size=60), random.integers(9, size=60), random.integers(1, 6, size=60)
names = [f"用户{user}" for user in users]
recommender, predictor = gg.Recommender().fit(names, items, stars), gg.RatingPredictor().fit(names, items, stars)
recommender.save(folder / "recommender.model")
predictor.save(folder / "predictor.model")
answers = {
    "lists": recommender.recommend(k=2)["item"].to_list(),
    "ratings": predictor.predict("用户1", range(9)).tolist(),
}
(folder / "models.json").write_text(json.dumps(answers) + "\n")
