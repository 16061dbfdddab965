"""`knn`, `within` and `duplicate_groups`, under each instruction set, against the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

import gougu as gg
from tests import data, oracle


@st.composite
def problems(draw):
    """Rows and queries; or rows and None."""
    count = draw(st.sampled_from([2, 7, 63, 65, 130, 257]))
    asked = draw(st.sampled_from([0, 0, 1, 5, 9, 13, 110]))
    dims = draw(st.sampled_from([1, 2, 7, 8, 32, 33, 97, 130]))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    sets = dict(data.awkward_sets(count + asked, dims, dtype, draw(st.integers(0, 9))))
    rows = sets[draw(st.sampled_from(list(sets)))]
    return rows[:count], rows[count:] if asked else None


def exact(rows, queries, name):
    """The exact routine's matrix, with a row out of its own reach."""
    matrix = oracle.exact_matrix(rows if queries is None else queries, rows, name)
    if queries is None:
        np.fill_diagonal(matrix, np.inf)
    return matrix


@pytest.mark.parametrize("name", oracle.METRICS)
@settings(max_examples=40)
@given(problem=problems(), k=st.sampled_from([1, 2, 10, 40, 300]))
def test_knn(instruction_set, name, problem, k):
    rows, queries = problem
    asked = rows if queries is None else queries
    found = gg.knn(rows, queries, k=k, metric=oracle.metric(name))
    k = min(k, len(rows) - (queries is None))

    matrix = exact(rows, queries, name)
    assert_array_equal(found.ids, np.argsort(matrix, kind="stable")[:, :k], strict=True)
    assert_array_equal(found.distances, np.sort(matrix)[:, :k], strict=True)
    truth = np.where(matrix == np.inf, np.inf, oracle.distances(asked, rows, name))
    oracle.assert_nearest(found.ids, found.distances, truth, 1e-12 * oracle.scales(asked, rows, name))


@pytest.mark.parametrize("name", oracle.METRICS)
@settings(max_examples=25)
@given(problem=problems(), share=st.sampled_from([0, 0.01, 0.2, 1]))
def test_within(instruction_set, name, problem, share):
    rows, queries = problem
    matrix = exact(rows, queries, name)
    limit = np.quantile(matrix[matrix < np.inf], share, method="lower")
    if queries is None:
        matrix[np.tril_indices(len(rows))] = np.inf
    left, right = np.nonzero(matrix <= limit)
    order = np.lexsort((right, matrix[left, right], left))

    pairs = gg.within(rows, queries, metric=oracle.metric(name), max_distance=limit)
    assert_array_equal(pairs.left, left[order], strict=True)
    assert_array_equal(pairs.right, right[order], strict=True)
    assert_array_equal(pairs.distances, matrix[left, right][order], strict=True)


@pytest.mark.parametrize("name", oracle.METRICS)
@settings(max_examples=40)
@given(problem=problems(), share=st.sampled_from([0, 0.003, 0.02, 0.5]))
def test_duplicate_groups(either_path, name, problem, share):
    rows = problem[0]
    matrix = exact(rows, None, name)
    limit = np.quantile(matrix[matrix < np.inf], share, method="lower")
    labels = gg.duplicate_groups(rows, metric=oracle.metric(name), max_distance=limit)
    assert_array_equal(labels, connected_components(matrix <= limit, directed=False)[1])


@pytest.mark.parametrize("name", ["cosine", "euclidean", "manhattan", "chebyshev"])
def test_scikit_learn_finds_the_same_neighbours(name):
    rows = data.make("plain", 3000, 50, np.float64)
    distances, ids = NearestNeighbors(n_neighbors=7, metric=name, algorithm="brute").fit(rows).kneighbors()
    found = gg.knn(rows, k=7, metric=name)
    assert_array_equal(found.ids, ids)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-10)


@pytest.mark.parametrize("name", oracle.METRICS)
def test_a_reported_value_as_a_threshold_gives_just_the_pairs_that_meet_it(either_path, name):
    rows, metric = data.make("near ties", 60, 40), oracle.metric(name)
    found = gg.knn(rows[1:], rows[0], k=59, metric=metric)
    for distance, similarity in zip(found.distances, found.similarities, strict=True):
        near = gg.within(rows[1:], rows[0], metric=metric, max_distance=distance)
        alike = gg.within(rows[1:], rows[0], metric=metric, min_similarity=similarity)
        assert_array_equal(near.right, found.ids[found.distances <= distance])
        assert_array_equal(alike.right, found.ids[found.similarities >= similarity])
        assert_array_equal(alike.similarities, found.similarities[: len(alike)])


@pytest.mark.parametrize("name", ["cosine", "dot", "euclidean", "manhattan"])
@pytest.mark.parametrize("threshold", [{"max_distance": np.inf}, {"min_similarity": -np.inf}])
def test_an_endless_threshold_admits_every_pair(either_path, name, threshold):
    assert len(gg.within(data.make("outliers", 50, 40), metric=name, **threshold)) == 50 * 49 // 2


@pytest.mark.parametrize("name", oracle.PRODUCTS)
def test_threads_and_batches_change_nothing(name, use_threads):
    rows = data.make("ties", 5000, 40)
    answers = []
    for threads in (1, 2, 7):
        use_threads(threads)
        found, itself = gg.knn(rows, rows[:300], k=20, metric=name), gg.knn(rows, k=3, metric=name)
        pairs = gg.within(rows, metric=name, max_distance=np.median(itself.distances))
        answers.append([found.ids, found.distances, itself.ids, pairs.left, pairs.right, pairs.distances])
    np.testing.assert_equal(answers[1:], [answers[0]] * 2)
    for batch in (1, 3, 9, 50):
        found = gg.knn(rows, rows[:batch], k=20, metric=name)
        np.testing.assert_equal([found.ids, found.distances], [each[:batch] for each in answers[0][:2]])


@pytest.mark.parametrize(
    ("rows", "queries", "shape"), [(0, 1, (1, 0)), (0, 64, (64, 0)), (2, 64, (64, 2)), (9, 0, (0, 5))]
)
def test_few_rows_give_few_results(rows, queries, shape):
    found = gg.knn(np.ones((rows, 3)), np.ones((queries, 3)), k=5, metric="euclidean")
    assert found.ids.shape == found.distances.shape == found.similarities.shape == shape
    assert len(gg.within(np.ones((rows, 3)), np.ones((queries, 3)), metric="dot", min_similarity=0)) == rows * queries


@pytest.mark.parametrize("count", [0, 1])
def test_a_lone_row_has_no_neighbour(count):
    rows = np.ones((count, 3))
    assert gg.knn(rows, metric="cosine").ids.shape == (count, 0)
    assert len(gg.within(rows, metric="cosine", max_distance=1)) == 0
    assert gg.duplicate_groups(rows, metric="cosine", max_distance=1).tolist() == [0] * count


def test_progress_rises_to_one():
    shares = []
    gg.knn(data.make("plain", 8000, 64), metric="cosine", progress=shares.append)
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] == 1
