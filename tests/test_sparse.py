"""Sparse rows give the dense result, bit for bit, without being made dense."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gougu as gg
from gougu.search import sparse_scan
from tests import data, oracle


@st.composite
def problems(draw):
    """Dense rows that are mostly zeros, and queries or None."""
    count, asked = draw(st.sampled_from([2, 9, 70, 300])), draw(st.sampled_from([0, 0, 1, 20]))
    dims, seed = draw(st.sampled_from([1, 5, 40, 300])), draw(st.integers(0, 9))
    sets = dict(data.awkward_sets(count + asked, dims, draw(st.sampled_from([np.float32, np.float64])), seed))
    rows = sets[draw(st.sampled_from(list(sets)))]
    rows = rows * (np.random.default_rng(seed).random(rows.shape) < draw(st.sampled_from([0, 0.01, 0.05, 0.5])))
    return rows[:count], rows[count:] if asked else None


def stored(rows):
    return None if rows is None else sparse.csr_array(rows)


@pytest.mark.parametrize("name", oracle.METRICS)
@settings(max_examples=120)
@given(problem=problems(), k=st.sampled_from([1, 3, 20, 400]))
def test_searches_equal_the_dense_ones(name, problem, k, monkeypatch):
    monkeypatch.setattr(sparse_scan, "_ALLOWANCE", 200)
    (rows, queries), metric = problem, oracle.metric(name)
    expected = gg.knn(rows, queries, k=k, metric=metric)
    found = gg.knn(stored(rows), stored(queries), k=k, metric=metric)
    np.testing.assert_equal(vars(found), vars(expected))

    limit = {"metric": metric, "max_distance": np.quantile(expected.distances, 0.4, method="lower")}
    np.testing.assert_equal(
        vars(gg.within(stored(rows), stored(queries), **limit)), vars(gg.within(rows, queries, **limit))
    )
    assert_array_equal(gg.duplicate_groups(stored(rows), **limit), gg.duplicate_groups(rows, **limit))


@pytest.mark.parametrize("name", oracle.METRICS)
@settings(max_examples=60)
@given(problem=problems())
def test_matrices_and_pairs(name, problem):
    (rows, others), metric = problem, oracle.metric(name)
    both = rows, rows if others is None else others
    found, truth = gg.distances(stored(rows), stored(others), metric=metric), oracle.distances(*both, name)
    tolerance = (1e-6 if found.dtype == np.float32 else 1e-12) * oracle.scales(*both, name) + 2.0**-148
    assert found.dtype == gg.distances(rows, others, metric=metric).dtype
    assert (np.abs(found - truth) <= tolerance).all()
    assert_array_equal(
        gg.paired_distances(stored(rows), stored(rows[::-1]), metric=metric),
        gg.paired_distances(rows, rows[::-1], metric=metric),
    )


def test_a_float32_matrix_is_exact_for_copies_and_strangers(random):
    rows = np.tile(random.standard_normal((150, 90), np.float32) * (random.random((150, 90)) < 0.1), (2, 1))
    are_strangers, cosines = np.abs(rows) @ np.abs(rows).T == 0, gg.similarities(stored(rows))
    assert (np.diagonal(cosines, 150) == rows[:150].any(axis=1)).all()
    assert not cosines[are_strangers].any()
    assert not gg.similarities(stored(rows), metric="dot")[are_strangers].any()


@pytest.mark.parametrize("name", ["cosine", *oracle.EXPONENTS])
@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1, 1e200])
def test_the_ends_of_float64(name, scale, random):
    rows, metric = random.standard_normal((60, 30)) * (random.random((60, 30)) < 0.1) * scale, oracle.metric(name)
    np.testing.assert_equal(vars(gg.knn(stored(rows), metric=metric)), vars(gg.knn(rows, metric=metric)))
    assert_allclose(gg.similarities(stored(rows), metric=metric), gg.similarities(rows, metric=metric), atol=1e-12)
    assert not np.diagonal(gg.distances(stored(rows), stored(rows), metric=metric))[rows.any(axis=1)].any()
    assert_allclose(gg.normalize(stored(rows)).toarray(), oracle.unit(rows), rtol=1e-11)


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_matrix", "lil_array", "dok_array", "bsr_array"])
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4"])
def test_every_format_and_type_beside_dense_rows(form, dtype, random):
    rows = (random.integers(0, 250, (40, 12)) * (random.random((40, 12)) < 0.3)).astype(dtype)
    given, queries = getattr(sparse, form)(rows), rows[:3] / 3
    expected = vars(gg.knn(rows, queries, metric="euclidean"))
    np.testing.assert_equal(vars(gg.knn(given, queries, metric="euclidean")), expected)
    np.testing.assert_equal(vars(gg.knn(rows, stored(queries), metric="euclidean")), expected)
    unit = gg.normalize(given)
    assert sparse.isspmatrix(unit) == sparse.isspmatrix(given)
    assert_allclose(unit.toarray(), gg.normalize(rows), rtol=2e-7, strict=True)


def test_unsorted_repeated_and_zero_entries_are_read_and_left_alone():
    given = sparse.csr_array((np.uint8([200, 0, 200, 3]), [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    assert gg.distances(given, [0, 0, 0]).tolist() == [400, 3]
    assert (given.data.tolist(), given.indices.tolist()) == ([200, 0, 200, 3], [2, 0, 2, 1])


def test_a_sparse_vector_drops_its_axis():
    rows = sparse.csr_array([[3.0, 0, 4], [0, 1, 0]])
    assert gg.knn(rows, rows[0], metric="cosine").ids.tolist() == [0, 1]
    assert gg.normalize(rows[0]).toarray().tolist() == [0.6, 0, 0.8]


def test_bad_sparse_input_is_named():
    with pytest.raises(ValueError, match="data row 2 holds NaN in column 1"):
        gg.knn(sparse.csr_array([[1, 0], [0, 0], [0, np.nan]]), metric="dot")
    damaged = sparse.csr_array([[1.0, 0], [0, 1]])
    damaged.indices[1] = 99
    with pytest.raises(ValueError, match="data is a damaged sparse matrix"):
        gg.knn(damaged, metric="dot")


@pytest.mark.parametrize("name", ["cosine", "euclidean", "manhattan"])
def test_billions_of_columns_cost_only_what_is_stored(name, random):
    count = 50_000
    columns = random.choice(2**32 - 1, count // 2, replace=False).repeat(2)  # rows 2i and 2i + 1 share theirs
    sizes = (np.arange(count) // 2 + 1) * (1 + np.arange(count) % 2 * 1e-6)
    rows = sparse.csr_array((sizes, columns, np.arange(count + 1)), shape=(count, 2**32 - 1))
    gg.knn(rows[:10], k=3, metric=name)
    tracemalloc.start()
    found = gg.knn(rows, k=3, metric=name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found.ids[:, 0], np.arange(count) ^ 1)
    assert found.ids[-1, 1:].tolist() == [0, 1]  # rows that share no column
    assert peak < 1000 * count


def test_threads_change_nothing(use_threads):
    rows = sparse.random_array((4000, 300), density=0.02, rng=0)
    use_threads(1)
    expected = vars(gg.knn(rows, k=20, metric="cosine"))
    use_threads(5)
    np.testing.assert_equal(vars(gg.knn(rows, k=20, metric="cosine")), expected)


def test_a_damaged_matrix_is_refused_before_scipy_converts_it():
    for damaged in (
        sparse.csc_array((np.ones(2), [0, 10**9], [0, 1, 2]), shape=(3, 2)),
        sparse.csr_array((np.ones(2, int), [0, 1], [0, 10**9, 2]), shape=(2, 2)),
    ):
        with pytest.raises(ValueError, match="damaged"):
            gg.normalize(damaged)


@pytest.mark.parametrize("name", ["cosine", "euclidean", "manhattan", "chebyshev"])
def test_rows_that_all_tie_are_not_all_scored(name, monkeypatch):
    scored, run_scoring = [], sparse_scan.run_scoring
    monkeypatch.setattr(sparse_scan, "run_scoring", lambda *both: scored.append(run_scoring(*both)) or scored[-1])
    assert gg.knn(sparse.eye_array(5000), k=3, metric=name).ids[-1].tolist() == [0, 1, 2]
    assert sum(count for _, count in scored) < 10 * 5000
