"""k-means against plain Lloyd's iterations, in NumPy's float64 and through the exact routine."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans as TheirKMeans
from sklearn.cluster import kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning

import gougu as gg
from gougu.cluster import dense, seeding
from gougu.cluster.dense import DensePoints
from gougu.search import centre_loop, centres
from gougu.search.centres import CentreScan
from gougu.search.scorer import paired
from gougu.space.metrics import as_metric
from tests import data, oracle

METRICS = ["euclidean", "cosine"]


@pytest.fixture
def running_sums(monkeypatch):
    """Small sets keep their sums from one iteration to the next, as large ones do."""
    monkeypatch.setattr(dense, "_FEW_VALUES", 0)


def blobs(rows, dims, count, spread=1.0, dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(count, size=rows)
    return (random.standard_normal((count, dims))[truth] + spread * random.standard_normal((rows, dims))).astype(dtype)


def plain_lloyd(rows, starts, metric, iterations):
    rows, means = (oracle.unit(each) if metric == "cosine" else each.astype(np.float64) for each in (rows, starts))
    for _ in range(iterations):
        labels = oracle.distances(means, rows, metric).argmin(axis=0)
        means = np.array([rows[labels == label].mean(axis=0) for label in range(len(means))])
        means = oracle.unit(means) if metric == "cosine" else means
    apart = oracle.distances(means, rows, metric)
    return means, apart.argmin(axis=0), apart.min(axis=0)


def assert_is_lloyd(model, rows, starts, metric, iterations):
    means, labels, distances = plain_lloyd(rows, starts, metric, iterations)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-11, atol=1e-12 * np.abs(means).max())
    np.testing.assert_allclose(model.distances_, distances, rtol=1e-8, atol=1e-12)
    assert model.inertia_ == pytest.approx((distances if metric == "cosine" else distances**2).sum(), rel=1e-9)
    np.testing.assert_array_equal(model.cluster_sizes_, np.bincount(labels))
    np.testing.assert_allclose(model.mean_distances_, np.bincount(labels, distances) / np.bincount(labels), atol=1e-9)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dims", "count"), [(3, 7), (33, 50), (97, 20), (200, 3)])
def test_the_labels_are_those_of_plain_lloyd(metric, dims, count, running_sums):
    rows = blobs(1500, dims, 12)
    model = gg.KMeans(count, metric=metric, init=rows[:count], max_iter=15, tol=0).fit(rows)
    assert_is_lloyd(model, rows, rows[:count], metric, 15)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("keeps_rows", [True, False])
def test_no_bound_hides_the_nearest_centre(instruction_set, metric, keeps_rows, monkeypatch, random):
    """Some centres jump, some creep and some stay, among rows that are made to upset a screen."""
    monkeypatch.setattr(centres, "_SMALL", centres._SMALL * keeps_rows)
    monkeypatch.setattr(centres, "_HITS_PER_ROW", 2)
    formula = as_metric(metric).formula
    for dims, dtype in [(5, np.float32), (70, np.float32), (70, np.float64)]:
        for kind, rows in data.awkward_sets(300, dims, dtype):
            at, scan = rows[:75].astype(np.float64), CentreScan(rows, formula, 75, repeated=True)
            labels = scan.assign(at)
            for step in (0.5, 1e-2, 1e-7, 0.1, 0):
                truth = gg.distances(at, rows.astype(np.float64), metric=metric)
                np.testing.assert_array_equal(labels, truth.argmin(axis=0), f"{kind} {dims} {dtype} {step}")
                share = step * random.integers(2, size=(75, 1))
                before, at = at, at + share * (rows[random.integers(300, size=75)] - at)
                labels = scan.reassign(at, paired(before, at, formula))


def test_ties_among_decimals_fall_as_they_do_for_plain_means():
    rows = np.array([[0.1], [0.4], [0.3], [0.8], [0.2]])
    assert_is_lloyd(gg.KMeans(2, init=rows[:2], tol=0).fit(rows), rows, rows[:2], "euclidean", 9)


def test_bounds_spare_most_pairs_once_centres_settle():
    rows, formula = blobs(4000, 64, 200, 0.5), as_metric("euclidean").formula
    settled = gg.KMeans(200, random_state=0).fit(rows).cluster_centers_
    scan, moved = CentreScan(rows, formula, 200, repeated=True), settled + 1e-3
    scan.assign(settled)
    tally = scan._screens.first
    first_pass = tally.pairs
    scan.reassign(moved, paired(settled, moved, formula))
    assert tally.pairs - first_pass < first_pass / 20
    assert tally.scored < len(rows) / 4


def test_a_loop_that_stops_part_way_is_taken_up_again(monkeypatch):
    rows = np.tile(np.float32([[0, 1], [1, 0], [1, 1]]), (centre_loop._ALLOWANCE // 30, 1))
    monkeypatch.setattr(centres.pool, "SHORTEST_STEP", 1e9)
    monkeypatch.setattr(centres.pool, "STEP", 1e9)
    labels = CentreScan(rows, as_metric("euclidean").formula, 90, repeated=False).assign(rows[:90].astype(np.float64))
    np.testing.assert_array_equal(labels, np.arange(len(rows)) % 3)


@pytest.mark.parametrize("form", [np.float16, np.float64, np.uint8, np.asfortranarray, np.ndarray.tolist])
def test_any_form_of_rows(form):
    whole = np.rint(blobs(400, 40, 5, dtype=np.float64) * 20 + 128).clip(0, 255)
    model = gg.KMeans(5, init=whole[:5], max_iter=5, tol=0).fit(form(whole))
    assert_is_lloyd(model, whole, whole[:5], "euclidean", 5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["counts", "signed", "unit", "tiny"])
def test_sparse_rows_give_the_dense_result(metric, dtype, kind, random):
    rows = sparse.random_array((600, 300), density=0.015, rng=random, format="csr")
    rows.data = {"counts": np.ceil(3 * rows.data), "signed": rows.data - 0.5}.get(kind, rows.data)
    rows = (
        gg.normalize(rows) * (np.finfo(dtype).tiny * 1e9 if kind == "tiny" else 1) if kind in ("unit", "tiny") else rows
    ).astype(dtype)
    for options in ({"init": rows[:12].toarray() + 0}, {"random_state": 1}):
        ours, full = (gg.KMeans(12, metric=metric, max_iter=6, **options).fit(each) for each in (rows, rows.toarray()))
        np.testing.assert_array_equal(ours.labels_, full.labels_)
        np.testing.assert_allclose(
            ours.cluster_centers_, full.cluster_centers_, atol=1e-12 * full.cluster_centers_.max()
        )
        np.testing.assert_allclose(ours.distances_, full.distances_, rtol=1e-11, atol=1e-15 * (metric == "cosine"))
        np.testing.assert_array_equal(full.predict(rows), ours.predict(rows.toarray()))
        np.testing.assert_allclose(ours.transform(rows).min(axis=1), ours.distances_, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_weight_counts_as_copies(metric, form, random, running_sums):
    rows, weights = blobs(300, 6, 4), random.integers(4, size=300)
    model = gg.KMeans(6, metric=metric, init=rows[weights > 0][:6])
    copies = vars(model.fit(form(np.repeat(rows, weights, axis=0)))).copy()
    model.fit(form(rows), sample_weight=weights)
    np.testing.assert_array_equal(np.repeat(model.labels_, weights), copies["labels_"])
    for name in ("cluster_centers_", "inertia_", "mean_distances_", "cluster_sizes_", "n_iter_"):
        np.testing.assert_allclose(getattr(model, name), copies[name], rtol=1e-9)
    assert model.score(form(rows), sample_weight=weights) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_it_stops_where_scikit_learn_does(tol):
    rows = blobs(3000, 4, 3, dtype=np.float64)
    ours, theirs = (kind(9, init=rows[:9], n_init=1, tol=tol).fit(rows) for kind in (gg.KMeans, TheirKMeans))
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.transform(rows[:50]), theirs.transform(rows[:50]), atol=1e-7)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_threads_change_nothing(metric, form, use_threads, always_tiles):
    rows, models = form(blobs(3000, 150, 30, 2.0)), []
    for threads in (1, 2, 5):
        use_threads(threads)
        models.append(gg.KMeans(40, metric=metric, max_iter=8, random_state=3).fit(rows))
    for other in models[1:]:
        np.testing.assert_array_equal(other.cluster_centers_, models[0].cluster_centers_)
        assert other.inertia_ == models[0].inertia_


def test_the_instruction_set_changes_nothing(instruction_set, monkeypatch):
    rows = blobs(1000, 40, 10, 2.0)
    forced = gg.KMeans(20, random_state=0).fit(rows)
    monkeypatch.undo()
    np.testing.assert_array_equal(forced.cluster_centers_, gg.KMeans(20, random_state=0).fit(rows).cluster_centers_)


def test_seeding_is_as_good_as_greedy_k_means_plus_plus():
    rows, formula = blobs(6000, 8, 60, 0.15), as_metric("euclidean").formula
    points = DensePoints(rows, np.ones(6000), formula, 60, repeated=True)

    def loss(starts):
        return (gg.knn(starts, rows, k=1, metric="euclidean").distances ** 2).sum()

    ours = [loss(rows[seeding.plus_plus(points, 60, np.random.default_rng(seed))]) for seed in range(8)]
    theirs = [loss(kmeans_plusplus(rows, 60, random_state=seed)[0]) for seed in range(8)]
    assert np.mean(ours) < 1.08 * np.mean(theirs)


def test_seeding_finds_tiny_far_clusters_and_heeds_weights(random):
    rows = random.standard_normal((100_000, 3))
    rows[:6] += 1e4 * np.vstack([np.eye(3), -np.eye(3)])
    weights = np.append(0, np.ones(99_999))
    model = gg.KMeans(6, random_state=0, max_iter=1).fit(rows, sample_weight=weights)
    assert sorted(model.cluster_sizes_) == [1, 1, 1, 1, 1, 99_994]


def test_restarts_keep_the_best():
    rows = blobs(500, 2, 15, 0.05)
    generator = np.random.default_rng(0)
    singles = [gg.KMeans(15, init="random", n_init=1, random_state=generator).fit(rows).inertia_ for _ in range(10)]
    assert gg.KMeans(15, init="random", random_state=0).fit(rows).inertia_ == pytest.approx(min(singles))
    assert min(singles) < 0.9 * max(singles)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("max_iter", [1, 300])
def test_empty_clusters_are_refilled(form, max_iter):
    rows = np.repeat(blobs(12, 3, 12), 30, axis=0)
    model = gg.KMeans(12, init=np.full((12, 3), 100), max_iter=max_iter).fit(form(rows))
    assert model.cluster_sizes_.tolist() == [30] * 12


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize(
    ("metric", "rows"),
    [
        ("euclidean", [[1], [1], [1], [8], [8]]),
        ("euclidean", [[0.1], [0.1], [0.1], [0.7], [0.7], [0.7]]),
        ("cosine", [[1, 3], [0.1, 0.3], [7, 21], [2, 0], [5, 0]]),
    ],
)
def test_more_clusters_than_distinct_rows(form, init, metric, rows):
    with pytest.warns(ConvergenceWarning, match="fewer distinct rows"):
        model = gg.KMeans(4, metric=metric, init=init, tol=0, random_state=0).fit(form(np.array(rows)))
    assert model.inertia_ <= 1e-15 * (metric == "cosine")
    assert model.n_iter_ < 5
    assert np.isfinite(model.cluster_centers_).all()
    assert len(set(model.labels_[:3])) == len(set(model.labels_[3:])) == 1 or metric == "cosine"


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_zero_rows_under_cosine_have_no_say(form):
    rows = form(np.array([[0, 0]] * 50 + [[2, 0], [0, 3], [0, 1]]))
    model = gg.KMeans(2, metric="cosine", random_state=0).fit(rows)
    assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [1, 0]]
    assert model.labels_[:50].tolist() == [0] * 50
    assert model.distances_.tolist() == [1] * 50 + [0] * 3
    with pytest.warns(ConvergenceWarning):
        assert gg.KMeans(2, metric="cosine").fit(rows[:50]).inertia_ == 50


def test_opposite_rows_leave_a_unit_centre():
    model = gg.KMeans(1, metric="cosine", init=[[0, 2]]).fit([[1, 0], [-1, 0]])
    assert model.cluster_centers_.tolist() == [[0, 1]]


@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize("metric", METRICS)
def test_scale_changes_no_label(scale, metric):
    rows = blobs(500, 40, 8, dtype=np.float64)
    plain, scaled = (gg.KMeans(8, metric=metric, n_init=3, random_state=0).fit(rows * each) for each in (1, scale))
    np.testing.assert_array_equal(scaled.labels_, plain.labels_)


def test_an_outlier_leaves_no_trace_in_a_cluster_that_it_passed_through(running_sums):
    rows = np.vstack([blobs(200, 2, 1, dtype=np.float64), [[1e30, 0], [-1e30, 0]]])
    model = gg.KMeans(3, init=[[0, 0], [0, 1e31], [0, -1e31]], tol=0).fit(rows)
    np.testing.assert_allclose(model.cluster_centers_[model.labels_[0]], rows[:200].mean(axis=0), rtol=1e-12)


def test_a_space_is_fitted_on_the_data_and_applied_to_starts_and_queries():
    rows, space = blobs(300, 4, 3) * np.float32([1, 100, 1, 0.01]), gg.Space("euclidean", scale="zscore")
    model = gg.KMeans(3, metric=space, init=rows[:3], tol=0).fit(rows)
    assert space.needs_fitting
    moved = space.fit_transform(rows)
    assert_is_lloyd(model, moved, moved[:3], "euclidean", model.n_iter_)
    space.fit(rows[:5])
    np.testing.assert_array_equal(model.predict(rows[:40]), model.labels_[:40])
    np.testing.assert_array_equal(model.transform(rows[:40]).min(axis=1), model.distances_[:40])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("options", [{}, {"init": "random", "tol": 0}, {"n_clusters": 1, "tol": 0}])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_row_is_named(metric, options, bad):
    rows = blobs(500, 40, 3)
    model = gg.KMeans(metric=metric, **options).fit(rows)
    rows[7, 2] = bad
    for call in (model.predict, model.transform, model.score, model.fit):
        with pytest.raises(ValueError, match="X row 7 holds"):
            call(rows)


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"metric": "dot"}, None, "use 'euclidean' or 'cosine'"),
        ({"metric": gg.Space("manhattan")}, None, "cannot use manhattan"),
        ({"n_clusters": 11}, None, "too few rows"),
        ({"n_clusters": 2.5}, None, "n_clusters must be a whole number"),
        ({"init": "pca"}, None, "init must be"),
        ({"init": np.zeros((3, 2))}, None, "init has 3 rows"),
        ({"init": np.zeros((8, 3))}, None, "init has 3 dimensions"),
        ({"init": np.full((8, 2), np.nan)}, None, "init row 0 holds NaN"),
        ({"tol": -1}, None, "tol must be"),
        ({}, [1] * 9, "one number for each"),
        ({}, [1] * 9 + [-1], "-1.0 for row 9"),
        ({}, [0] * 10, "zero for every row"),
    ],
)
def test_bad_settings_are_refused(options, weights, message):
    with pytest.raises(ValueError, match=message):
        gg.KMeans(**options).fit(blobs(10, 2, 2), sample_weight=weights)


def test_centres_too_wide_for_memory_are_refused():
    with pytest.raises(MemoryError, match="drop the unused columns"):
        gg.KMeans(1000).fit(sparse.eye_array(1000, 2**31, format="csr"))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_memory_stays_under_half_the_data(dtype):
    rows = blobs(80_000, 400, 50, dtype=dtype)
    gg.KMeans(300, max_iter=2, random_state=0).fit(rows[:3000])  # the compiler's memory is not the fit's
    tracemalloc.start()
    gg.KMeans(300, max_iter=3, random_state=0).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
