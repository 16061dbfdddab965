"""The oracle and its comparator can be trusted, and can fail."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests import oracle

TRUTH = np.array([[3.0, 1.0, 2.0, 1.0]])


@pytest.mark.parametrize("name", ["cosine", *oracle.EXPONENTS])
def test_the_oracle_agrees_with_scipy(name, random):
    X, Y = random.standard_normal((2, 9, 5))
    expected = cdist(X, Y, "cosine") if name == "cosine" else cdist(X, Y, "minkowski", p=oracle.EXPONENTS[name])
    np.testing.assert_allclose(oracle.distances(X, Y, name), expected, rtol=1e-13)


def test_the_comparator_accepts_the_right_answer():
    oracle.assert_nearest(np.array([[1, 3, 2]]), np.array([[1.0, 1.0, 2.0]]), TRUTH, 1e-12)


@pytest.mark.parametrize(
    ("ids", "distances", "complaint"),
    [
        ([1, 1], [1.0, 1.0], "twice"),
        ([1, 3], [1.0, 1.1], "wrong"),
        ([3, 1], [1.0, 1.0], "order"),
        ([2, 1], [2.0, 1.0], "order"),
        ([1, 2], [1.0, 2.0], "missing"),
    ],
)
def test_the_comparator_rejects_wrong_answers(ids, distances, complaint):
    with pytest.raises(AssertionError, match=complaint):
        oracle.assert_nearest(np.array([ids]), np.array([distances]), TRUTH, 1e-12)
