"""The recall that was asked for holds on queries that the index has never seen."""

import numpy as np
import pytest

import gougu as gg
from gougu.kinds import choice

ROWS, TARGET = 12_000, 0.9


def embeddings(count, seed, uneven=False):
    """Clumps on a curved surface of few dimensions, among many."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    clumps, mixing = fixed.standard_normal((200, 14)), fixed.standard_normal((14, 96))
    hidden = clumps[random.integers(200, size=count)] + 0.8 * random.standard_normal((count, 14))
    rows = np.tanh(hidden @ mixing / 4) + 0.1 * random.standard_normal((count, 96))
    return (rows * random.lognormal(0, 0.4 * uneven, (count, 1))).astype(np.float32)


def recall(index, queries, k=10, only=None):
    rows = index.get(index.ids if only is None else only)
    truth = gg.knn(rows, queries, k=k, metric=index.metric).distances
    return (index.search(queries, k, only=only).distances <= truth[:, -1:]).mean()


@pytest.fixture(params=["ivf", "hnsw", "lsh"])
def kind(request):
    return request.param


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_for_any_k_and_under_filters(kind, metric, random):
    rows, queries = embeddings(ROWS, 1, metric == "dot"), embeddings(2000, 2)
    index = gg.Index(rows, metric=metric, kind=kind, recall=TARGET)
    assert TARGET <= index.recall < 1
    assert index.recall - 0.015 < recall(index, queries) < index.recall + 0.05
    for k in (1, 4, 10, 30, 300):
        assert recall(index, queries[: 100_000 // k], k) >= TARGET - 0.01, k
    for share in (0.5, 0.05, 0.001):
        assert recall(index, queries, only=np.flatnonzero(random.random(ROWS) < share)) >= TARGET - 0.01, share
    one_side = np.flatnonzero(rows[:, 0] > 0)
    assert recall(index, queries[queries[:, 0] < -0.5], only=one_side) >= TARGET - 0.01


def test_as_rows_are_replaced(kind, random):
    index, queries = gg.Index(embeddings(6000, 1), metric="cosine", kind=kind, recall=TARGET), embeddings(2000, 2)
    for turn in range(24):
        index.upsert(embeddings(270, 10 + turn), random.choice(6000, 270, replace=False))
        assert turn % 4 or recall(index, queries) >= TARGET - 0.01
    assert index.recall < 1


def test_as_it_grows_into_new_ground(kind):
    index, queries = gg.Index(metric="euclidean", kind=kind, recall=TARGET), embeddings(1500, 2)
    for row in embeddings(300, 3):
        index.add(row)
    assert recall(index, queries) >= TARGET - 0.01
    index.add(embeddings(6000, 4))
    for part in np.split(embeddings(2000, 5) + 1.5, 20):
        index.add(part)
    assert recall(index, np.vstack([queries, queries[:500] + 1.5])) >= TARGET - 0.01


def test_sample_queries_set_the_effort(kind):
    strange = np.random.default_rng(0).standard_normal((3000, 96)).astype(np.float32)
    index = gg.Index(embeddings(ROWS, 1), metric="cosine", kind=kind, recall=TARGET, queries=strange[:1000])
    assert recall(index, strange[1000:]) >= TARGET - 0.01
    assert index.calibrate(recall=0.6) < TARGET
    assert 0.59 <= recall(index, strange[1000:]) < TARGET


@pytest.mark.parametrize(("copies", "noise"), [(2, 0), (4, 0.005), (25, 0)])
def test_twins_do_not_flatter_the_measure(kind, copies, noise, random):
    rows = embeddings(ROWS // copies, 1).repeat(copies, axis=0)
    index = gg.Index(
        rows + noise * random.standard_normal(rows.shape, np.float32), metric="cosine", kind=kind, recall=TARGET
    )
    assert min(recall(index, embeddings(2000, 2), k) for k in (1, 10)) >= TARGET - 0.01


def test_a_few_new_rows_far_from_the_rest(kind):
    index, far = gg.Index(embeddings(ROWS, 1), metric="euclidean", kind=kind, recall=TARGET), embeddings(1100, 3) + 100
    index.add(far[:1000])
    assert recall(index, np.vstack([embeddings(1200, 2), far[1000:]])) >= TARGET - 0.01
    assert kind == "lsh" or recall(index, far[1000:]) >= TARGET


def test_auto_stays_exact_while_that_is_as_fast(monkeypatch, random):
    def chosen(rows, **options):
        return gg.Index(rows, **{"metric": "euclidean", "recall": TARGET} | options).kind

    rows = embeddings(60_000, 1)
    assert chosen(rows) == "ivf"
    assert chosen(rows, recall=None) == chosen(rows[:3000]) == chosen(rows, metric="manhattan") == "flat"
    assert chosen(rows[:, :4]) == "kdtree"
    assert chosen(random.standard_normal((20_000, 400), np.float32)) == "flat"
    monkeypatch.setattr(choice, "_MOST_LISTED_ROWS", 50_000)
    assert chosen(rows) == "hnsw"
