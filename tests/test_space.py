"""`Space` and `distance_quantiles`, against NumPy and scikit-learn."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import gougu as gg
from tests import oracle

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.standard_normal((500, 11)) * 10.0 ** np.arange(-5, 6) + np.arange(11)
QUERIES = 3 * ROWS[:20] + 1


def by_hand(fitted_on, rows, clip, center, scale):
    both = np.vstack([fitted_on, rows]).astype(np.float64)
    own = slice(len(fitted_on))
    if clip:
        both = np.clip(both, *np.quantile(both[own], clip, axis=0))
    if center:
        both -= both.mean(axis=1, keepdims=True) if center == "rows" else both[own].mean(axis=0)
    if scale:
        both = (StandardScaler if scale == "zscore" else MinMaxScaler)().fit(both[own]).transform(both)
    return both[len(fitted_on) :]


@pytest.mark.parametrize(
    ("clip", "center", "scale"),
    list(itertools.product([None, (0.05, 0.9)], [None, "rows", "columns"], [None, "zscore", "minmax"])),
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_steps_and_their_order(clip, center, scale, dtype):
    rows, queries = ROWS.astype(dtype), np.asfortranarray(QUERIES, dtype)
    found = gg.Space("euclidean", clip=clip, center=center, scale=scale).fit(rows).transform(queries)
    assert found.dtype == dtype
    assert_allclose(
        found, by_hand(rows, queries, clip, center, scale), rtol=2e-7 if dtype == np.float32 else 1e-9, atol=1e-9
    )


CALLS = [
    lambda X, Y, metric: gg.distances(X, Y, metric=metric),
    lambda X, Y, metric: gg.similarities(X, Y[0], metric=metric),
    lambda X, Y, metric: gg.paired_distances(X, Y[0], metric=[metric, metric]),
    lambda X, Y, metric: vars(gg.knn(X, Y, metric=metric)),
    lambda X, Y, metric: vars(gg.within(X, Y, metric=metric, max_distance=1.5)),
    lambda X, Y, metric: gg.duplicate_groups(X, metric=metric, min_similarity=0.8),
    lambda X, Y, metric: gg.distance_quantiles(X, [0.1, 0.5], metric=metric),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", ["cosine", "manhattan"])
def test_every_call_fits_a_copy_on_the_data_and_treats_both_sides_alike(call, name):
    space = gg.Space(name, clip=(0.01, 0.99), scale="zscore")
    found = call(ROWS, QUERIES, space)
    assert space.needs_fitting
    space.fit(ROWS)
    np.testing.assert_equal(found, call(space.transform(ROWS), space.transform(QUERIES), name))


def test_a_fitted_space_is_not_fitted_again():
    space = pickle.loads(pickle.dumps(gg.Space("euclidean", scale="minmax").fit([[0, 0], [10, 100]])))
    assert gg.distances(np.array([0.0, 0]), np.array([3.0, 40]), metric=space) == 0.5
    assert gg.knn([[0, 0], [3, 40]], metric=space).distances.tolist() == [[0.5], [0.5]]


def test_centring_rows_reconciles_a_generous_rater_and_a_harsh_one():
    assert gg.distances([5, 4], [3, 2], metric=gg.Space("euclidean", center="rows")) == 0
    assert gg.similarities([5, 4], [3, 2], metric=gg.Space("cosine", center="rows")) == 1
    assert not gg.Space("cosine", center="rows").transform(np.full((1, 7), 0.1)).any()


@pytest.mark.parametrize("scale", ["zscore", "minmax"])
@pytest.mark.parametrize("constant", [0, 0.1, 1e9 / 3])
def test_constant_columns_are_harmless(scale, constant):
    wider = np.column_stack([ROWS, np.full(len(ROWS), constant)])
    space = gg.Space("cosine", clip=(0.01, 0.99), scale=scale)
    np.testing.assert_equal(vars(gg.knn(wider, metric=space)), vars(gg.knn(ROWS, metric=space)))
    grouped = gg.Space("euclidean", groups=[(range(11), 1), (11, 1)])
    assert_array_equal(gg.knn(wider, metric=grouped).ids, gg.knn(ROWS, metric="euclidean").ids)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e12)])
def test_z_scores_survive_huge_tiny_and_offset_columns(scale, offset):
    rows = RANDOM.integers(0, 100, (300, 3)).astype(float)
    found = gg.Space("dot", scale="zscore").fit_transform(rows * scale + offset)
    assert_allclose(found, StandardScaler().fit_transform(rows), atol=1e-5 if offset else 1e-12)


def test_threads_change_no_statistic(use_threads):
    rows, results = RANDOM.standard_normal((70_000, 70)), []
    for threads in (1, 3):
        use_threads(threads)
        results.append(gg.Space("dot", clip=(0.1, 0.9), scale="zscore").fit_transform(rows))
    assert_array_equal(*results)


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "chebyshev", "p3"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_groups_weight_is_its_share_of_the_distance(name, form):
    rows = np.column_stack([RANDOM.standard_normal((600, 100)) / 100, 1e6 * RANDOM.random(600), RANDOM.random(600)])
    space = gg.Space(oracle.metric(name), groups=[(slice(100), 3), ([100], 1), (-1, 0)])
    moved, p = sparse.csr_array(space.fit_transform(form(rows))).toarray(), oracle.EXPONENTS[name]
    shares = [
        (pdist(part, "minkowski", p=p) ** (p if p < np.inf else 1)).mean() for part in np.hsplit(moved, [100, 101])
    ]
    assert_allclose(shares, [0.75, 0.25, 0], rtol=0.03)


def test_under_cosine_groups_weigh_their_own_cosines():
    first, second = gg.normalize(RANDOM.standard_normal((30, 50))), gg.normalize(RANDOM.standard_normal((30, 3)))
    space = gg.Space("cosine", groups=[(range(50), 0.8), (range(50, 53), 0.2)])
    found = gg.similarities(np.hstack([first, 1000 * second]), metric=space)
    assert_allclose(found, 0.8 * first @ first.T + 0.2 * second @ second.T, atol=1e-12)


def test_a_frames_columns_go_by_name():
    frame = pd.DataFrame(ROWS[:, -3:], columns=["a", "b", "c"])
    named, numbered = ([(first, 1), (rest, 2)] for first, rest in (("c", ["a", "b"]), (2, [0, 1])))
    space = gg.Space("euclidean", groups=named).fit(frame)
    assert_array_equal(
        space.transform(frame[["c", "a", "b"]]), gg.Space("euclidean", groups=numbered).fit_transform(ROWS[:, -3:])
    )
    assert not gg.paired_distances(frame, frame[["b", "c", "a"]], metric="euclidean").any()


@pytest.mark.parametrize(
    "options", [{"scale": "minmax"}, {"clip": (0, 0.95)}, {"groups": [(range(5), 1), (range(5, 11), 4)]}]
)
def test_steps_that_keep_zeros_keep_rows_sparse(options):
    rows = np.abs(ROWS) * (RANDOM.random(ROWS.shape) < 0.3)
    found = gg.Space("cosine", **options).fit_transform(sparse.csr_array(rows))
    assert_allclose(found.toarray(), gg.Space("cosine", **options).fit_transform(rows), rtol=1e-12)


def test_sparse_quantiles_count_the_zeros_between_the_signs():
    rows = RANDOM.standard_normal((200, 6)) * (RANDOM.random((200, 6)) < [0, 0.01, 0.1, 0.5, 0.9, 1])
    found = gg.Space("dot", clip=(0.1, 0.8)).fit_transform(sparse.csr_array(rows))
    assert_allclose(found.toarray(), by_hand(rows, rows, (0.1, 0.8), None, None), rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({"center": "rows"}, "center='rows'"),
        ({"scale": "zscore"}, "zscore"),
        ({"scale": "minmax"}, "minmax"),
        ({"clip": (0.6, 1)}, "clip"),
    ],
)
def test_a_step_that_would_fill_sparse_rows_is_refused_by_name(options, step):
    with pytest.raises(ValueError, match=f"{step}.* would make the sparse rows of data dense"):
        gg.knn(sparse.csr_array([[1.0, -1], [0, 2], [3, 0]]), metric=gg.Space("cosine", **options))


def with_bad_row(bad):
    rows = ROWS.copy()
    rows[7, 3] = bad
    return rows


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: gg.Space("dot", clip=(1, 99)), "quantile from 0 to 1"),
        (lambda: gg.Space("dot", center=True), "center must be"),
        (lambda: gg.Space("dot", scale="standard"), "scale must be"),
        (lambda: gg.Space("dot", groups=[([0], -1)]), "none may be negative"),
        (lambda: gg.Space("dot", groups=[[0, 1, 2]]), "list of .columns, weight."),
        (lambda: gg.Space("dot", groups=[(range(10), 1)]).fit(ROWS), "column 10 is in 0 groups"),
        (lambda: gg.Space("dot", groups=[(range(11), 1), (3, 1)]).fit(ROWS), "column 3 is in 2 groups"),
        (lambda: gg.Space("dot", groups=[(range(12), 1)]).fit(ROWS), "columns 0 to 10"),
        (lambda: gg.Space("dot", groups=[("age", 1)]).fit(ROWS), "the column 'age'"),
        (lambda: gg.Space("dot", scale="zscore").transform(ROWS), "not fitted"),
        (lambda: gg.Space("dot", scale="zscore").fit(ROWS[:0]), "no rows"),
        (lambda: gg.Space("dot", scale="zscore").fit(ROWS).transform([1, 2]), "the Space's data has 11"),
        (lambda: gg.Space("dot", scale="zscore").fit(with_bad_row(np.nan)), "X row 7 holds NaN"),
        (lambda: gg.Space("dot", clip=(0.1, 0.9)).fit(with_bad_row(np.inf)), "X row 7 holds infinity"),
        (lambda: gg.knn(ROWS, with_bad_row(np.inf), metric=gg.Space("dot", clip=(0.1, 0.9))), "queries row 7 holds"),
        (
            lambda: gg.Space("dot", scale="zscore").fit(ROWS.astype("f4")).transform(np.full(11, 1e38, "f4")),
            "overflows",
        ),
        (lambda: gg.distance_quantiles(ROWS, 5, metric="dot"), "shares from 0 to 1"),
        (lambda: gg.distance_quantiles(ROWS[:1], 0.5, metric="dot"), "a distance needs two"),
        (lambda: gg.distance_quantiles(with_bad_row(np.nan), 0.5, metric="dot", pairs=1), "X row 7 holds NaN"),
    ],
)
def test_refusal(run, message):
    with pytest.raises(ValueError, match=message):
        run()


def test_quantiles_of_few_rows_are_exact():
    found = gg.distance_quantiles(ROWS[:100], [0, 0.3, 1], metric="cosine")
    assert_allclose(found, np.quantile(pdist(ROWS[:100], "cosine"), [0, 0.3, 1]), atol=1e-12)


def test_sampled_quantiles_are_seeded_close_and_never_pair_a_row_with_itself():
    rows = np.sort(RANDOM.standard_normal((2000, 5)), axis=0)
    least, median = found = gg.distance_quantiles(rows, [0, 0.5], metric="euclidean")
    assert least > 0
    assert median == pytest.approx(np.median(pdist(rows)), rel=0.02)
    assert_array_equal(found, gg.distance_quantiles(sparse.csr_array(rows), [0, 0.5], metric="euclidean"))
    assert median != gg.distance_quantiles(rows, 0.5, metric="euclidean", random_state=1)


@pytest.mark.parametrize("options", [{"scale": "minmax"}, {"center": "rows"}])
@pytest.mark.parametrize(("data_type", "query_type"), [("f4", "f8"), ("f8", "f4"), ("u1", "i8")])
def test_a_copy_in_another_type_is_still_at_zero(options, data_type, query_type):
    rows = np.vstack([np.zeros(7), RANDOM.integers(0, 250, (50, 7))]).astype(data_type)
    queries = np.vstack([rows, np.full(7, 0.1)]).astype(query_type)
    for form in [np.asarray] if "center" in options else [np.asarray, sparse.csr_array]:
        found = gg.knn(form(rows), form(queries), k=1, metric=gg.Space("euclidean", **options))
        assert not found.distances[:-1].any()


def test_a_range_past_float64_is_refused():
    with pytest.raises(ValueError, match="too large for float64"):
        gg.Space("dot", clip=(0, 1), scale="minmax").fit([[1e308], [-1e308], [0]])
