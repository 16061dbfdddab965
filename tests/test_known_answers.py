"""Small inputs whose right answers are known, each a fault that people have met elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gougu as gg

pytestmark = pytest.mark.usefixtures("either_path")


def every_way(u, v, metric):
    """The distance from each interface that gives one."""
    U, V = np.asarray(u)[None], np.asarray(v)[None]
    many = np.repeat(U, 9, axis=0)
    return [
        gg.distances(u, v, metric=metric),
        gg.distances(U, V, metric=metric)[0, 0],
        gg.paired_distances(U, V, metric=metric)[0],
        gg.knn(V, u, metric=metric).distances[0],
        gg.knn(V, many, metric=metric).distances[8, 0],
        gg.knn(np.vstack([U, V]), metric=metric).distances[0, 0],
        gg.within(V, U, metric=metric, max_distance=np.inf).distances[0],
    ]


@pytest.mark.parametrize(
    ("u", "v", "metric", "expected"),
    [
        ([5, 3], [4, 4], "euclidean", 2**0.5),
        ([5, 3, 4], [1, 2, 5], "euclidean", 18**0.5),
        ([5, 4], [3, 2], "euclidean", 8**0.5),
        (np.float32([3e-25, 4e-25]), np.float32([3, 4]), "cosine", 0),
        ([3e200, 4e200], [0, 0], "euclidean", 5e200),
        (np.full(400, 200, np.float16), np.zeros(400, np.float16), "manhattan", 80_000),
        (np.full(400, 200, np.float16), np.zeros(400, np.float16), "euclidean", 4000),
        (np.uint8([3, 250]), np.uint8([250, 3]), "manhattan", 494),
        (np.uint8([3, 250]), np.uint8([250, 3]), "chebyshev", 247),
        (np.uint8([3, 250]), np.uint8([250, 3]), "euclidean", 349.3107),
        (np.uint8([3, 250]), np.uint8([250, 3]), "dot", -1500),
        ([0, 0], [30, 40], gg.minkowski(500), 40),
        (np.float32([0, 0]), np.float32([30, 40]), gg.minkowski(500), 40),
        ([0, 0], [30, 40], gg.minkowski(np.inf), 40),
    ],
)
def test_distance(u, v, metric, expected):
    assert_allclose(every_way(u, v, metric), expected, rtol=1e-6, atol=1e-12)


def test_normalize():
    assert gg.normalize([2, 3, 6]).tolist() == [2 / 7, 3 / 7, 6 / 7]
    assert gg.normalize([[3, 4], [0, 0]]).tolist() == [[0.6, 0.8], [0, 0]]
    assert_allclose(gg.normalize(np.full(400, 200, np.float16)), 0.05, rtol=1e-7)
    assert gg.normalize(np.zeros(3, np.float16)).tolist() == [0, 0, 0]


def test_cosine_matrix():
    found = gg.similarities([[1, 2, 3], [2, 3, 5], [1, 4, 3]], [[4, 5, 6], [1, 2, 3]])
    assert_allclose(found, [[0.974632, 1], [0.979803, 0.997176], [0.938679, 0.943456]], atol=1e-6)


def test_on_unit_rows_three_metrics_are_one(random):
    rows = gg.normalize(random.standard_normal((100, 40)))
    cosine, dot, euclidean = (gg.knn(rows, metric=name) for name in ("cosine", "dot", "euclidean"))
    assert_array_equal(cosine.ids, dot.ids)
    assert_array_equal(cosine.ids, euclidean.ids)
    assert_allclose(gg.cosine_to_euclidean(cosine.similarities), euclidean.distances)
    assert_allclose(gg.euclidean_to_cosine(euclidean.distances), dot.similarities)


def test_a_generous_rater_and_a_harsh_one():
    ratings = np.array([[5, 4], [3, 2]])
    centred = ratings - ratings.mean(axis=1, keepdims=True)
    assert gg.similarities(*ratings) == pytest.approx(0.996241, abs=1e-6)
    assert (gg.distances(*centred), gg.similarities(*centred)) == (0, 1)


def test_near_rows_far_from_the_rest(random):
    rows = np.float32([[30000, 7], [30001, 7], *random.standard_normal((50, 2))])
    assert gg.distances(rows)[0, 1] == gg.knn(rows, k=1, metric="euclidean").distances[0, 0] == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_copy_is_at_exactly_zero(metric, random):
    rows = np.float32(random.uniform(50, 51, (40, 9)))
    assert not np.diagonal(gg.distances(rows, rows.copy(), metric=metric)).any()
    assert not gg.knn(rows, rows.copy(), k=1, metric=metric).distances.any()


def test_cosine_stays_in_range():
    rows = np.float32([[1, 1, j] for j in range(1, 51)])
    both = np.vstack([rows, -rows])
    found = gg.knn(both, rows, k=100, metric="cosine")
    for similarities in (gg.similarities(rows, both), found.similarities):
        assert (similarities.min(), similarities.max()) == (-1, 1)
    for distances in (gg.distances(rows, both, metric="cosine"), found.distances):
        assert (distances.min(), distances.max()) == (0, 2)


def test_a_zero_row_has_similarity_zero():
    found = gg.knn([[0, 0], [2, 1], [-1, 0]], [1, 0], metric="cosine")
    assert (found.ids.tolist(), found.similarities[1]) == ([1, 0, 2], 0)
    assert gg.similarities(np.zeros((2, 2), np.float32)).tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_ties_go_to_the_earlier_row(threads, use_threads):
    use_threads(threads)
    assert gg.knn([[2, 0], [0, 2], [-2, 0], [0, -2]], [0, 0], k=2, metric="euclidean").ids.tolist() == [0, 1]
