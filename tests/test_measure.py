"""Matrices, paired distances, `normalize` and the conversions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gougu as gg
from tests import data, oracle


@pytest.mark.parametrize("name", oracle.METRICS)
def test_float32_matrices_are_within_their_tolerance(instruction_set, name):
    for count, dims in ((70, 1), (37, 9), (131, 97), (20, 4100)):
        for kind, rows in data.awkward_sets(count, dims, np.float32):
            for X, Y in ((rows[:13], rows), (rows, None)):
                others = X if Y is None else Y
                found, truth = gg.distances(X, Y, metric=oracle.metric(name)), oracle.distances(X, others, name)
                fits = np.abs(truth).max() < np.finfo(np.float32).max
                assert found.dtype == (np.float32 if fits else np.float64), kind
                tolerance = 1e-5 * oracle.scales(X, others, name) + 2.0**-148
                assert (np.abs(found - truth) <= tolerance).all(), (kind, dims)


@pytest.mark.parametrize("name", oracle.METRICS)
def test_float64_matrices_equal_the_exact_routine(instruction_set, name):
    for count, dims in ((70, 1), (37, 7), (37, 9), (131, 97)):
        for kind, rows in data.awkward_sets(count, dims, np.float64):
            exact = oracle.exact_matrix(rows, rows, name)
            assert_array_equal(gg.distances(rows, metric=oracle.metric(name)), exact, kind, strict=True)
            assert_array_equal(gg.distances(rows[:5], rows, metric=oracle.metric(name)), exact[:5], kind)


@pytest.mark.parametrize("name", oracle.METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exact_routine_agrees_with_the_oracle(name, dtype):
    for dims in (1, 8, 13, 1000):
        for kind, rows in data.awkward_sets(30, dims, dtype):
            error = np.abs(oracle.exact_matrix(rows, rows, name) - oracle.distances(rows, rows, name))
            assert (error <= 1e-13 * oracle.scales(rows, rows, name)).all(), (kind, dims)


@pytest.mark.parametrize("name", ["cosine", *oracle.EXPONENTS])
@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200, 1e306])
def test_the_ends_of_float64(either_path, name, scale):
    rows, metric = data.make("plain", 40, 33, np.float64) * scale, oracle.metric(name)
    truth = oracle.distances(rows, rows, name)
    assert_allclose(gg.distances(rows, metric=metric), truth, rtol=1e-12, atol=1e-12 if name == "cosine" else 0)
    assert_array_equal(gg.knn(rows, rows, k=5, metric=metric).ids, np.argsort(truth)[:, :5])


def test_a_dot_product_may_overflow_on_the_way():
    assert gg.similarities([1e200, 1e200, 1e200], [1e108, 1e108, -1e108], metric="dot") == pytest.approx(1e308)


@pytest.mark.parametrize("name", oracle.PRODUCTS)
@pytest.mark.parametrize("dims", [384, 4096, 50_000])
def test_constant_rows_do_not_pile_up_rounding(always_tiles, name, dims, random):
    rows = np.repeat(random.uniform(-1, 1, (20, 2)).astype(np.float32), dims // 2, axis=1)
    error = np.abs(gg.distances(rows, metric=name) - oracle.distances(rows, rows, name))
    assert (error <= 1e-5 * oracle.scales(rows, rows, name)).all()


@pytest.mark.parametrize("name", oracle.METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_similarities_follow_from_distances(either_path, name, dtype):
    rows = data.make("copies and zeros", 40, 9, dtype) + data.make("ties", 40, 1, dtype)
    truth = oracle.distances(rows, rows, name)
    expected = {"cosine": 1 - truth, "dot": -truth}.get(name) if name in ("cosine", "dot") else 1 / (1 + truth)
    found = gg.similarities(rows, metric=oracle.metric(name))
    assert found.dtype == dtype
    assert_allclose(found, expected, atol=1e-5 if dtype == np.float32 else 1e-13)
    assert gg.similarities(rows[0], rows[1], metric=oracle.metric(name)) == pytest.approx(expected[0, 1])


@pytest.mark.parametrize("name", ["cosine", *oracle.EXPONENTS])
def test_a_large_matrix_is_symmetric_and_zero_between_copies(name):
    rows = np.tile(data.make("offset", 350, 40), (2, 1))
    matrix = gg.distances(rows, metric=oracle.metric(name))
    assert_array_equal(matrix, matrix.T)
    assert not np.diagonal(matrix).any()
    assert not np.diagonal(matrix, 350).any()


def test_a_vector_drops_its_axis(random):
    X, u, v = random.random((4, 3)), random.random(3), random.random(3)
    assert_array_equal(gg.distances(X, u), gg.distances(X, [u])[:, 0], strict=True)
    assert_array_equal(gg.distances(u, X), gg.distances([u], X)[0], strict=True)
    assert gg.distances(u, v) == gg.distances(list(u), list(v)) == gg.distances([u], [v])[0, 0]
    assert type(gg.distances(u, v)) is type(gg.distances(list(u), v)) is float
    assert gg.paired_distances(u, v, metric="euclidean") == gg.distances(u, v)
    assert gg.paired_distances(u, v, metric=["dot", "cosine"]).shape == (2,)
    assert gg.normalize(u).shape == (3,)
    assert gg.knn(X, u, k=2, metric="dot").ids.shape == (2,)
    assert gg.distances(X[:0], X).shape == (0, 4)


def test_paired_distances_give_a_column_for_each_metric(random):
    X, Y = random.standard_normal((2, 30_000, 5))
    found = gg.paired_distances(X, Y, metric=["dot", gg.minkowski(3)])
    assert_allclose(found, np.column_stack([-(X * Y).sum(axis=1), oracle.norms(X - Y, 3)]), atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normalize(dtype):
    for count, dims in ((5000, 1), (30, 8), (3000, 97)):
        for kind, rows in data.awkward_sets(count, dims, dtype):
            unit = gg.normalize(rows)
            assert unit.dtype == dtype
            assert_allclose(unit, oracle.unit(rows), rtol=4 * np.finfo(dtype).eps, err_msg=kind)


def test_conversions_clip_rounding_and_refuse_the_rest():
    assert gg.cosine_to_euclidean(1 + 1e-7) == 0
    assert gg.euclidean_to_cosine(np.float32([2.000001])).tolist() == [-1]
    with pytest.raises(ValueError, match=r"s\[1\] is 7.0, but a cosine similarity.*normalize"):
        gg.cosine_to_euclidean([0.5, 7])
    with pytest.raises(ValueError, match="d is nan"):
        gg.euclidean_to_cosine(np.nan)
