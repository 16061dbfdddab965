"""The estimators under scikit-learn's own checks, and inside its pipelines."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, load_wine
from sklearn.manifold import TSNE, trustworthiness
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gougu as gg
from gougu.sklearn import KNeighborsTransformer, SpaceTransformer

ZSCORE = gg.Space("euclidean", scale="zscore")
ESTIMATORS = [
    gg.KMeans(2),
    gg.KMeans(2, metric="cosine"),
    gg.KMeans(2, metric=gg.Space("euclidean", groups=None)),
    KNeighborsTransformer(),
    SpaceTransformer(ZSCORE),
]


def expected_failures(estimator):
    reason = "random starts depend on the order of the rows, as scikit-learn's do"
    forms = ["dense", "sparse"] if isinstance(estimator, gg.KMeans) else []
    return {f"check_sample_weight_equivalence_on_{form}_data": reason for form in forms}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:.*sparse matrix:UserWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_the_estimator_protocol(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def digits():
    rows, labels = load_digits(return_X_y=True)
    return rows + np.random.default_rng(0).normal(0, 0.01, rows.shape), labels  # no ties


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_graph_is_scikit_learns(digits, metric, mode):
    rows, queries = digits[0][:500], digits[0][500:600]
    ours, theirs = (
        kind(n_neighbors=7, metric=metric, mode=mode)
        for kind in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
    )
    for graphs in [
        (ours.fit_transform(rows), theirs.fit_transform(rows)),
        (ours.transform(queries), theirs.transform(queries)),
    ]:
        np.testing.assert_array_equal(graphs[0].indices, graphs[1].indices)
        np.testing.assert_allclose(graphs[0].data, graphs[1].data, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_fit_transform_is_transform_among_copies_and_zeros(form, random):
    rows, model = form(random.integers(2, size=(40, 2))), KNeighborsTransformer(n_neighbors=6, metric="cosine")
    at_once, in_turn = model.fit_transform(rows), model.transform(rows)
    np.testing.assert_array_equal(at_once.indices, in_turn.indices)
    np.testing.assert_array_equal(at_once.data, in_turn.data)


def test_dbscan(digits):
    labels = make_pipeline(KNeighborsTransformer(n_neighbors=150), DBSCAN(20, metric="precomputed")).fit_predict(
        digits[0]
    )
    np.testing.assert_array_equal(labels, DBSCAN(20).fit_predict(digits[0]))
    assert len(set(labels)) > 5


def test_t_sne(digits):
    rows = digits[0][:200]
    embed = TSNE(metric="precomputed", init="random", perplexity=10, max_iter=300, random_state=0)
    assert trustworthiness(rows, make_pipeline(KNeighborsTransformer(n_neighbors=31), embed).fit_transform(rows)) > 0.9


def test_a_classifier_under_a_space_in_cross_validation():
    rows, labels = load_wine(return_X_y=True)
    truth = cross_val_score(make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier()), rows, labels)
    for steps in [(KNeighborsTransformer(metric=ZSCORE),), (SpaceTransformer(ZSCORE), KNeighborsTransformer())]:
        pipeline = make_pipeline(*steps, neighbors.KNeighborsClassifier(metric="precomputed"))
        np.testing.assert_array_equal(cross_val_score(pipeline, rows, labels), truth)


def test_frames_keep_their_names():
    frame = pd.DataFrame({"age": [20.0, 30, 40], "pay": [1e3, 5e3, 2e3]})
    space = gg.Space("euclidean", groups=[(["age"], 1), (["pay"], 1)])
    moved = SpaceTransformer(space).set_output(transform="pandas").fit_transform(frame)
    assert list(moved) == ["age", "pay"]
    np.testing.assert_array_equal(moved, space.fit_transform(frame))


def test_k_means_in_a_grid_search(digits):
    pipeline = make_pipeline(gg.KMeans(random_state=0), neighbors.KNeighborsClassifier())
    grid = {"kmeans__n_clusters": [2, 30], "kmeans__metric": ["cosine", gg.Space("euclidean", center="rows")]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(*digits)
    assert search.best_params_["kmeans__n_clusters"] == 30
    assert search.best_score_ > 0.85


def test_dot_is_refused_where_distances_must_not_be_negative():
    with pytest.raises(ValueError, match="negative distances"):
        KNeighborsTransformer(metric="dot").fit([[1], [2]])
