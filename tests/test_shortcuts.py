"""The tree, the nearest-centre scan and sorting give what the tiles give."""

import numpy as np
import pytest

import gougu as gg
from gougu.api.search import repeats
from gougu.search import short_centres, shortcuts, tree_scan
from tests.test_shards import assert_same, tied

METRICS = ["cosine", "euclidean", "manhattan", "chebyshev", gg.minkowski(3)]


def rows_of(kind, count, dims, seed):
    plain = np.random.default_rng(seed).normal(size=(count, dims))
    crowded = np.vstack([plain[: count // 10]] + [plain[:1]] * (count - count // 10))
    kinds = {"ties": tied(count, dims, seed), "tiny": 1e-200 * plain, "huge": 1e200 * plain, "crowded": crowded}
    return (kinds | {"bytes": np.asfortranarray((9 * plain).astype(np.int8))})[kind]


def searches(rows, queries, metric):
    limit = gg.distance_quantiles(rows[:400], 0.002, metric=metric)
    found = [gg.knn(rows, asked, k=5, metric=metric) for asked in (None, queries)]
    found += [gg.within(rows[:400], asked, metric=metric, max_distance=limit) for asked in (None, queries)]
    labels = gg.duplicate_groups(rows, metric=metric, max_distance=limit)
    return [*found, repeats(rows, metric, limit), gg.Neighbors(labels, labels, labels)]


@pytest.mark.parametrize("metric", METRICS, ids=str)
@pytest.mark.parametrize(
    ("kind", "count", "dims"),
    [("ties", 700, 2), ("tiny", 300, 3), ("huge", 300, 8), ("crowded", 4200, 1), ("bytes", 500, 3)],
)
def test_a_tree(kind, count, dims, metric, monkeypatch, search_log):
    rows, queries = rows_of(kind, count, dims, 0), rows_of(kind, 70, dims, 1)
    monkeypatch.setattr(tree_scan, "suits", lambda *shape: False)
    expected = searches(rows, queries, metric)
    monkeypatch.setattr(tree_scan, "suits", lambda *shape: True)
    monkeypatch.setattr(tree_scan, "_ALLOWANCE", 5000)
    for found, right in zip(searches(rows, queries, metric), expected, strict=True):
        assert_same(found, right)
    assert "k-d tree" in search_log.text


def test_many_short_rows_take_the_tree_and_bad_ones_are_named(random, search_log):
    rows = random.random((30_000, 2))
    rows[29_000, 1] = np.nan
    with pytest.raises(ValueError, match="queries row 29000 holds NaN"):
        gg.knn(rows[:20_000], rows, metric="euclidean")
    assert "k-d tree" in search_log.text
    with pytest.raises(ValueError, match="data row 29000 holds NaN"):
        gg.within(rows, metric="euclidean", max_distance=0.001)


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("kind", ["ties", "tiny", "bytes"])
@pytest.mark.parametrize(("k", "asked"), [(1, 300), (90, 300), (500, 0)])
def test_k_of_one_and_k_near_the_number_of_rows(k, asked, kind, metric, monkeypatch):
    rows, queries = rows_of(kind, 300, 40, 0), rows_of(kind, asked, 40, 1) if asked else None
    monkeypatch.setattr(shortcuts, "_FEWEST_QUERIES", 1)
    monkeypatch.setattr(shortcuts, "_SORTED_AT_ONCE", 20_000)
    found = gg.knn(rows, queries, k=k, metric=metric)
    monkeypatch.setattr(shortcuts, "nearest", lambda *given: None)
    assert_same(found, gg.knn(rows, queries, k=k, metric=metric))


@pytest.mark.parametrize("kind", ["ties", "tiny", "huge", "bytes"])
@pytest.mark.parametrize("dims", [1, 7])
def test_short_rows_find_the_same_centres(kind, dims, monkeypatch):
    rows, centres = rows_of(kind, 700, dims, 0), rows_of(kind, 20, dims, 1)
    expected = gg.knn(centres, rows, k=1, metric="euclidean")
    monkeypatch.setattr(shortcuts, "_FEWEST_QUERIES", 1)
    monkeypatch.setattr(short_centres, "_FEWEST_ROWS", 1)
    assert_same(gg.knn(centres, rows, k=1, metric="euclidean"), expected)
    with pytest.raises(ValueError, match="queries row 700 holds NaN"):
        gg.knn(centres, np.vstack([rows, np.full(dims, np.nan)]), k=1, metric="euclidean")
