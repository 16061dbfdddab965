"""Both models against dense float64 formulas and against Surprise."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import surprise
from numpy.testing import assert_allclose, assert_array_equal

import gougu as gg
from gougu.api import evaluation
from gougu.api.inputs import MOST_DIMS
from gougu.api.rating_inputs import as_ratings
from gougu.recommend import predicting
from gougu.recommend.similarity import SIMILARITIES


def triples(**users):
    return zip(*((user, item, rating) for user, own in users.items() for item, rating in own.items()), strict=True)


def generated(users=60, items=40, density=0.3, seed=0, whole=False):
    """A dense table with NaN for what is missing, and its entries."""
    random = np.random.default_rng(seed)
    table = (
        3
        + random.standard_normal((users, 3)) @ random.standard_normal((3, items)) / 2
        + random.normal(0, 0.5, (users, 1))
    )
    table = np.rint(table).clip(1, 5) if whole else table
    is_rated = random.random(table.shape) < density * random.uniform(0.2, 1.8, (users, 1))
    is_rated[np.arange(users), np.arange(users) % items] = True
    return np.where(is_rated, table, np.nan), (*np.nonzero(is_rated), table[is_rated])


def residuals(table, shrinkage=3):
    mean, users = np.nanmean(table), np.zeros((len(table), 1))
    for _ in range(10):
        items = np.nansum(table - mean - users, axis=0) / ((table == table).sum(axis=0) + shrinkage)
        users = (np.nansum(table - mean - items, axis=1) / ((table == table).sum(axis=1) + shrinkage))[:, None]
    return table - mean - users - items


def similarities(table, by, name, missing, min_overlap, shrinkage):
    """NaN for a pair that has none."""
    centred = {
        "adjusted_cosine": table - np.nanmean(table, axis=1, keepdims=True),
        "pearson_baseline": residuals(table),
    }
    rows = centred.get(name, table) if by == "user" else centred.get(name, table).T
    out = np.full((len(rows), len(rows)), np.nan)
    for a, b in np.ndindex(out.shape):
        x, y = rows[a], rows[b]
        shared = (x == x) & (y == y)
        if a == b or shared.sum() < min_overlap:
            continue
        union = ((x == x) | (y == y)).sum()
        fills = missing == "mean" and name not in centred
        x, y = (
            each[shared] if missing == "skip" else np.nan_to_num(each, nan=np.nanmean(each) * fills) for each in (x, y)
        )
        x, y = (each - each.mean() for each in (x, y)) if name == "pearson" else (x, y)
        lengths = np.linalg.norm(x) * np.linalg.norm(y)
        direct = {
            "jaccard": shared.sum() / union,
            "euclidean": 1 / (1 + np.linalg.norm(x - y)),
            "msd": 1 / (1 + np.mean((x - y) ** 2)),
        }
        evidence = shared.sum() - (missing == "skip")
        out[a, b] = direct.get(name, x @ y / lengths if lengths > 1e-9 else 0) * (
            evidence / (evidence + shrinkage) if shrinkage else 1
        )
    return out


@pytest.mark.parametrize("name", SIMILARITIES)
@pytest.mark.parametrize("missing", ["skip", "zero", "mean"])
@pytest.mark.parametrize(("by", "density", "min_overlap", "shrinkage"), [("user", 0.05, 1, 0), ("item", 0.4, 3, 7)])
def test_every_similarity(name, missing, by, density, min_overlap, shrinkage):
    table, entries = generated(density=density)
    model = gg.RatingPredictor(similarity=name, missing=missing, min_overlap=min_overlap, shrinkage=shrinkage).fit(
        *entries
    )
    truth = similarities(table, by, name, missing, min_overlap, shrinkage)
    found = getattr(model, f"similar_{by}s")(range(len(truth)), k=999)
    ours = np.full_like(truth, np.nan)
    ours[found[by], found["neighbor"]] = found["similarity"]
    assert_allclose(ours, truth, atol=1e-7)
    assert found.filter(pl.col("rank") <= 3).equals(getattr(model, f"similar_{by}s")(range(len(truth)), k=3))


@pytest.mark.parametrize("by", ["user", "item"])
@pytest.mark.parametrize("density", [0.08, 0.5])
@pytest.mark.parametrize(
    ("name", "shrinkage", "center"), [("cosine", 0, None), ("cosine", 5, None), ("pearson_baseline", 5, "baseline")]
)
def test_lists_explanations_and_new_histories(by, density, name, shrinkage, center):
    table, entries = generated(density=density)
    model = gg.Recommender(by=by, similarity=name, neighbors=6, shrinkage=shrinkage, center=center).fit(*entries)
    weights = np.nan_to_num(similarities(table, by, name, "zero", 1, shrinkage)).clip(0)
    weights *= weights >= np.sort(weights)[:, -6:-5]
    values = np.nan_to_num(residuals(table) if center else table)
    scores = np.where(table == table, -np.inf, weights @ values if by == "user" else values @ weights.T)
    scores[:, 1::4] = -np.inf
    lists = model.recommend(k=5, exclude=range(1, 40, 4))
    for (user,), own in lists.group_by("user"):
        assert own["rank"].to_list() == list(range(1, 1 + min(5, (scores[user] > -np.inf).sum())))
        assert_allclose(own["score"], np.sort(scores[user])[::-1][: len(own)].clip(0), atol=1e-5)
        assert_allclose(own["score"], scores[user, own["item"]].clip(0), atol=1e-5)
        assert own["item"].n_unique() == len(own)
        assert (own["popular"] == (own["score"] == 0)).all()
    user, item, _, score, _ = lists.row(0)
    assert model.explain(user, item, 99)["contribution"].sum() == pytest.approx(score)
    if by == "item":
        [seen] = np.nonzero(table[0] == table[0])
        again = model.recommend_from(seen, table[0, seen], 5, exclude=range(1, 40, 4))
        assert again["item"].to_list() == lists.filter(user=0)["item"].to_list()


def test_ease_is_the_ridge_regression():
    table, entries = generated(whole=True)
    values = np.nan_to_num(table)
    penalty, weights = 9 * np.nanmean(table**2), np.zeros((40, 40))
    for item in range(40):
        others = np.delete(values, item, axis=1)
        weights[np.arange(40) != item, item] = np.linalg.solve(
            others.T @ others + penalty * np.eye(39), others.T @ values[:, item]
        )
    scores = np.where(table == table, -np.inf, values @ weights)
    lists = gg.Recommender(similarity="ease", shrinkage=9).fit(*entries).recommend(k=1)
    assert_array_equal(lists["item"], scores.argmax(axis=1))
    assert_allclose(lists["score"], scores.max(axis=1), rtol=1e-5)


@pytest.mark.parametrize("by", ["user", "item"])
@pytest.mark.parametrize(
    ("kind", "name", "center"),
    [
        ("KNNBasic", "msd", None),
        ("KNNWithMeans", "msd", "mean"),
        ("KNNWithZScore", "msd", "zscore"),
        ("KNNWithMeans", "cosine", "mean"),
        ("KNNWithMeans", "pearson", "mean"),
        ("KNNBaseline", "pearson_baseline", "baseline"),
    ],
)
def test_predictions_are_surprises(by, kind, name, center, monkeypatch):
    monkeypatch.setattr(predicting, "_ENTRIES_AT_ONCE", 500)
    table, entries = generated(density=0.6)
    frame = pd.DataFrame(dict(zip("uir", entries, strict=True)))
    scale = frame.r.min(), frame.r.max()
    theirs = getattr(surprise, kind)(k=7, sim_options={"name": name, "user_based": by == "user"}, verbose=False)
    theirs.fit(surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=scale)).build_full_trainset())
    options = (
        {"bias_shrinkage": (15, 10)}
        if center == "baseline"
        else {"shrinkage": 0, "min_overlap": 1, "bias_shrinkage": (1e9, 1e9)}
    )
    ours = gg.RatingPredictor(by=by, similarity=name, center=center, neighbors=7, damping=0, **options).fit(*entries)
    pairs = np.vstack([np.argwhere(table != table), [[0, 99], [99, 0]]])
    misses = np.abs(ours.predict(*pairs.T) - [theirs.predict(*pair).est for pair in pairs])
    # Rows that share one or two ratings tie at a cosine or a correlation of 1, and Surprise orders those otherwise.
    assert np.mean(misses < 1e-6) >= (0.9 if name in ("cosine", "pearson") else 1)


def test_a_checkerboard():
    users, items = np.nonzero(np.add.outer(np.arange(40), np.arange(20)) % 2 == 0)
    hidden = items == users % 20
    for options in ({}, {"by": "item"}, {"similarity": "jaccard"}, {"similarity": "ease"}):
        model = gg.Recommender(**options).fit(users[~hidden], items[~hidden])
        assert_array_equal(model.recommend(k=1)["item"], np.arange(40) % 20)
    members, described = model.segments(2, items=3)
    assert members["segment"].to_list() == members["segment"][:2].to_list() * 20
    assert all(
        item % 2 == members["segment"].to_list().index(segment) for segment, item in described["segment", "item"].rows()
    )


def test_segments_follow_taste_and_not_generosity():
    model = gg.Recommender().fit(
        *triples(a={"x": 5, "y": 4}, b={"x": 2, "y": 1}, c={"x": 4, "y": 5}, d={"x": 1, "y": 2}, e={"x": 3})
    )
    members, described = model.segments(2)
    a, b, c, d, e = members["segment"]
    assert (a == b != c == d, e) == (True, None)
    assert dict(described["segment", "item"].rows()) == {a: "x", c: "y"}


def test_memory_grows_with_ratings_and_neighbours():
    users = np.arange(200_000).repeat(2)
    items = users // 2 + np.tile([0, 1], 200_000)
    gg.Recommender().fit(users[:99], items[:99]).similar_users(0)
    tracemalloc.start()
    model = gg.Recommender(neighbors=10).fit(users, items)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 700
    assert model.similar_users(0, 1)["neighbor"].to_list() == [1]


def test_more_ratings_than_a_vector_has_values():
    assert len(as_ratings(np.ones(MOST_DIMS + 1, np.uint8), 0)) > MOST_DIMS


def test_known_answers():
    def between(name, **users):
        return (
            gg.RatingPredictor(similarity=name, shrinkage=0)
            .fit(*triples(**users))
            .similar_users("ann")["similarity"]
            .to_list()
        )

    pair = {"ann": {"x": 1, "y": 2, "p": 5}, "bo": {"x": 4, "y": 5, "q": 1}}
    assert (between("pearson", **pair), between("adjusted_cosine", **pair)) == ([1], [pytest.approx(-0.6897, abs=1e-4)])
    assert between("cosine", ann={"x": 1, "y": 4}, bo={"x": 5, "z": 2}) == []
    zeros = {"ann": {"x": 0, "y": 0}, "bo": {"x": 3, "y": 4, "z": 5}}
    assert between("jaccard", **zeros) == [2 / 3]
    assert gg.Recommender().fit(*triples(**zeros)).recommend("ann", 3)["item"].to_list() == ["z"]

    twice = gg.RatingPredictor().fit(["bo", "bo"], ["y", "y"], [1, 5])
    assert twice.predict("bo", ["y", "new"]).tolist() == [5, 5]
    with pytest.raises(ValueError, match="'7'"):
        gg.RatingPredictor().fit(["7"], ["x"], [1]).predict(7, "x")

    model = gg.Recommender().fit(
        *triples(ann={"x": 5, "y": 5}, bo={"x": 4, "y": 4}, **{name: {"z": 5} for name in "cde"})
    )
    assert model.recommend_from(["x"], [5])["item", "popular"].rows() == [("y", False), ("z", True)]
    assert model.recommend_from({"x": 5}).equals(model.recommend_from("x", 5))
    assert model.recommend_from([], k=1)["item", "popular"].rows() == [("z", True)]
    assert model.recommend(["new", "ann"], 1, only=["y", "z", "other"]).rows() == [
        ("new", "z", 1, 0, True),
        ("ann", "z", 1, 0, True),
    ]
    assert model.recommend([]).is_empty()
    lonely = gg.Recommender(neighbors=1).fit(*triples(ann={"x": 5, "y": 1}, bo={"x": 4, "y": 5}))
    assert lonely.similar_users("ann", 1)["neighbor"].to_list() == ["bo"]


def test_clipping_and_scale():
    _, (users, items, ratings) = generated(whole=True)
    wild = np.where(ratings == 5, 500, ratings)
    truth = gg.Recommender().fit(users, items, ratings).recommend()
    assert gg.Recommender(clip=(1, 5)).fit(users, items, wild).recommend().equals(truth)
    assert gg.Recommender().fit(users, items, ratings * 2.0**-30).recommend()["item"].equals(truth["item"])


def test_exploration_trades_accuracy_for_distance():
    _, entries = generated(200, 150, 0.1)
    model = gg.Recommender().fit(*entries)
    vectors, plain, bold = model.item_vectors(), model.recommend(k=5), model.recommend(k=5, explore=1)
    tastes = np.array([vectors[entries[1][entries[0] == user]].mean(axis=0) for user in range(200)])
    near, far = (np.linalg.norm(tastes[each["user"]] - vectors[each["item"]], axis=1).mean() for each in (plain, bold))
    assert far > near
    assert model.recommend(k=5, explore=0).equals(plain)
    assert not set(bold["user", "item"].rows()) & set(zip(*entries[:2], strict=True))

    scores = np.array([3.0, -np.inf, 1.0])
    assert_array_equal(gg.add_exploration(scores, [0], [[1], [9], [2]], weight=0), scores)
    assert_array_equal(gg.add_exploration(100 * scores, [0], [[1], [9], [2]], weight=1), [400, -np.inf, 300])


@pytest.mark.parametrize(
    "model", [gg.Recommender(), gg.Recommender(similarity="ease"), gg.RatingPredictor(clip=(2, 4))], ids=repr
)
def test_saving_threads_and_input_forms_change_nothing(model, tmp_path, use_threads, always_tiles):
    _, (users, items, ratings) = generated()
    names = [f"用户{user:03}" for user in users]

    def answers(each):
        return (
            each.recommend().rows() if isinstance(each, gg.Recommender) else each.predict(names, items[::-1]).tolist()
        )

    truth = answers(model.fit(names, items, ratings))
    model.save(tmp_path / "model")
    assert answers(type(model).open(tmp_path / "model")) == answers(pickle.loads(pickle.dumps(model))) == truth
    use_threads(1)
    assert answers(model.fit(pd.Series(names, dtype="category"), pl.Series(items), ratings.tolist())) == truth
    with pytest.raises(ValueError, match="where the index was expected"):
        gg.Index.open(tmp_path / "model")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gg.Recommender().fit([1, 2], [1, 2], [1, np.nan]), "ratings row 1 holds NaN"),
        (lambda: gg.Recommender().fit([1, 2], [1]), "items ends before row 1"),
        (lambda: gg.Recommender().fit([1, None], [1, 2]), "users holds None at position 1"),
        (lambda: gg.Recommender().fit([], []), "there are 0 ratings"),
        (lambda: gg.Recommender(center="mean").fit([1], [1]), "none can be centred"),
        (lambda: gg.Recommender(center="mean").fit([1, 1], [1, 2], [1, 5]).recommend_from(1), "needs its ratings"),
        (lambda: gg.Recommender().recommend(1), "not fitted"),
        (lambda: gg.Recommender(similarity="dot"), "similarity must be one of"),
        (lambda: gg.Recommender().fit([1], [1]).similar_items(5), "no ratings for the item 5"),
        (lambda: gg.Recommender(similarity="ease").fit(range(10**6), range(10**6)), "EASE needs"),
        (lambda: gg.RatingPredictor().fit([1], [1], [1]).predict([1, 1], [1, 1, 1]), "users ends before row 2"),
        (lambda: gg.add_exploration([1, np.nan], [0], [[1], [2]], weight=1), "scores row 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        call()


def test_list_quality_by_hand():
    lists = pl.DataFrame({"user": [1, 1, 2, 2], "item": [0, 1, 0, 2], "rank": [1, 2, 1, 2]})
    wanted = pl.DataFrame({"user": [1, 1, 1, 2], "item": [1, 7, 8, 9]})
    quality = evaluation.list_quality(lists, wanted, 2, pl.Series(range(4)), np.array([[1, 0], [0, 1], [1, 0], [0, 1]]))
    second = 1 / np.log2(3)
    assert quality == pytest.approx(
        {"recall": 1 / 6, "ndcg": second / (1 + second) / 2, "coverage": 0.75, "diversity": 0.5}
    )
