"""Data that a screen cannot thin stays right, and takes the path that was built for it."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gougu as gg
from gougu.kernels import memory
from gougu.search import copies, regions, scan
from gougu.search.scorer import EVERY_ROW
from gougu.space.metrics import METRICS
from tests import data, oracle


@pytest.fixture
def scored(monkeypatch):
    """How many pairs each step of a scan scored exactly."""
    counts, run_scoring = [], scan.run_scoring

    def counting(*arguments):
        result = run_scoring(*arguments)
        counts.append(result[1])
        return result

    monkeypatch.setattr(scan, "run_scoring", counting)
    return counts


def assert_right(rows, queries, name, k=10):
    found = gg.knn(rows, queries, k=k, metric=name)
    asked = np.arange(0, len(found.ids), len(found.ids) // 40)
    matrix = oracle.exact_matrix((rows if queries is None else queries)[asked], rows, name)
    if queries is None:
        matrix[np.arange(len(asked)), asked] = np.inf
    assert_array_equal(found.ids[asked], np.argsort(matrix, kind="stable")[:, :k])


@pytest.mark.parametrize("name", oracle.PRODUCTS)
@pytest.mark.parametrize("kind", ["plain", "offset", "dominant columns", "far clusters"])
def test_the_screen_leaves_few_pairs_to_score(kind, name, scored, search_log):
    rows = data.make(kind, 31_000, 128, np.float64)
    assert_right(rows[1000:], rows[:1000], name)
    assert "8-bit screen" in search_log.text
    assert sum(scored) < 0.01 * 30_000 * 1000


@pytest.mark.parametrize("name", oracle.PRODUCTS)
def test_regions_serve_a_set_searched_against_itself(name):
    rows = data.make("far clusters", 6000, 64)
    rows[3000:3100] = rows[0]
    assert len(regions.divide(rows, EVERY_ROW, len(rows), METRICS[name].formula)) == 6
    assert_right(rows, None, name)
    matrix = gg.distances(rows.astype(np.float64), metric=name)
    matrix[np.tril_indices(len(rows))] = np.inf
    limit = np.sort(matrix.min(axis=1))[500]
    pairs = gg.within(rows, metric=name, max_distance=limit)
    assert sorted(zip(pairs.left, pairs.right, strict=True)) == list(map(tuple, np.argwhere(matrix <= limit)))
    labels = gg.duplicate_groups(rows, metric=name, max_distance=limit)
    assert_array_equal(labels[pairs.left], labels[pairs.right])


@pytest.mark.parametrize("itself", [False, True])
def test_the_float_tile_takes_over_from_a_screen_that_leaks(itself, scored, search_log, monkeypatch, use_threads):
    use_threads(1)
    monkeypatch.setattr(regions, "divide", lambda *_: [])
    rows = data.make("plain", 12_000, 128)
    rows[::2] += 30
    assert_right(rows, None if itself else rows[:1000], "euclidean")
    assert "trying float32" in search_log.text
    assert sum(scored) < 0.2 * len(rows) * (len(rows) if itself else 1000)  # the screen alone leaks a quarter or more


@pytest.mark.parametrize("name", oracle.PRODUCTS)
@pytest.mark.parametrize("itself", [False, True])
def test_a_crowd_of_copies_is_not_scored(name, itself, scored):
    rows = data.make("plain", 10_000, 64)
    rows[1::2] = rows[1]
    assert_right(rows, None if itself else rows[:1001], name)
    assert sum(scored) < 0.01 * 10_000 * 1001


@pytest.mark.parametrize("name", ["cosine", "dot"])
@pytest.mark.parametrize("itself", [False, True])
def test_zero_queries_are_not_scored_against_every_row(name, itself, scored):
    rows = data.make("plain", 4000, 512)
    rows[::25] = 0
    assert_right(rows, None if itself else rows[:1000], name)
    assert sum(scored) < 0.03 * 4000 * (4000 if itself else 1000)  # the zero queries alone have 4% of the pairs


def test_rows_that_only_share_a_fingerprint_are_not_copies(monkeypatch):
    monkeypatch.setattr(copies, "fingerprints", lambda rows: np.zeros(len(rows)))
    surplus, last_kept = copies.surplus(np.array([[1.0], [2], [1], [3], [1], [1]]), keep=2)
    assert (surplus.tolist(), last_kept.tolist()) == ([4, 5], [2, 2])


def test_rows_sorted_worst_first():
    rows = data.make("plain", 20_000, 64)
    assert_right(rows[np.argsort(rows @ rows[0])], rows[0] + rows[:200] / 100, "dot", k=100)


def test_identical_rows_are_grouped_without_their_pairs(scored):
    labels = gg.duplicate_groups(np.ones((200_000, 16), np.float32), metric="cosine", min_similarity=0.99)
    assert_array_equal(labels, np.zeros(200_000))
    assert sum(scored) == 1


def test_zero_rows_are_no_duplicates_under_cosine():
    rows = [[0, 0], [1, 1], [0, 0], [2, 2], [0, 0], [0, 0]]
    assert gg.duplicate_groups(rows, metric="cosine", min_similarity=0.9).tolist() == [0, 1, 2, 1, 3, 4]
    assert gg.duplicate_groups(rows, metric="euclidean", max_distance=0).tolist() == [0, 1, 0, 2, 0, 0]


def test_too_many_pairs_are_refused_before_the_scan(scored):
    with pytest.raises(MemoryError, match=r"about 2,000,000,000,000 pairs.*Tighten.*duplicate_groups"):
        gg.within(np.ones((2_000_000, 4), np.float32), metric="euclidean", max_distance=0)
    assert not scored


def test_slightly_too_many_pairs_are_refused_during_the_scan(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 48 * 1_900_000)
    with pytest.raises(MemoryError, match="more than 1,900,000 pairs"):
        gg.within(np.ones((2000, 4)), metric="euclidean", max_distance=0)


@pytest.mark.parametrize(
    ("count", "dims", "dtype", "queries", "k"),
    [
        (40_000, 128, np.float32, 2000, 10),
        (40_000, 128, np.uint8, 2000, 300),
        (40_000, 128, np.float64, 30_000, 10),
        (400_000, 8, np.float32, 500, 10),
        (20_000, 256, np.float16, None, 10),
        (20_000, 256, np.float32, None, 100),
    ],
)
def test_knn_allocates_at_most_half_the_data(count, dims, dtype, queries, k, random, use_threads):
    use_threads(2)
    rows = (255 * random.random((count, dims), np.float32)).astype(dtype)
    asked = rows[:queries] if queries else None
    gg.knn(rows[:10_000], asked, k=k, metric="euclidean")  # the compiler's memory is not the search's
    tracemalloc.start()
    found = gg.knn(rows, asked, k=k, metric="euclidean")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - 3 * found.ids.nbytes <= rows.size * 4 / 2


def test_offsets_past_four_gigabytes(tmp_path):
    rows = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(4_300_000, 1024))
    rows[-1] = 9
    for queries in (1, 9):
        found = gg.knn(rows, np.full((queries, 1024), 9, np.uint8), k=1, metric="euclidean")
        assert (found.ids[0, 0], found.distances[0, 0]) == (len(rows) - 1, 0)


def test_a_very_long_list_of_results_is_in_order():
    rows = np.random.default_rng(0).integers(1000, size=(450_000, 1))
    expected = np.argsort(rows[:, 0], kind="stable")
    assert_array_equal(gg.knn(rows, [0], k=len(rows), metric="euclidean").ids, expected)
    assert_array_equal(gg.within(rows, [0], metric="euclidean", max_distance=1000).right, expected)
