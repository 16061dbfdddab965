"""What stands behind `gougu pairs` and `gougu dedupe`."""

import numpy as np
import pytest
from scipy import sparse

import gougu as gg
from gougu.api.search import repeats, stream_within
from gougu.search import threshold
from tests import data

FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


@FORMS
@pytest.mark.parametrize("itself", [True, False])
def test_the_pieces_are_bounded_and_add_up_to_within(form, itself, monkeypatch):
    monkeypatch.setattr(threshold, "_STREAMED_AT_ONCE", 3000)
    rows = data.make("plain", 1500, 40)
    rows[900:1200] = rows[900]
    sides = form(rows), None if itself else form(rows[500:])
    pieces = list(stream_within(*sides, metric="cosine", max_distance=0.5))
    assert max(map(len, pieces)) <= 3000
    for field, expected in vars(gg.within(*sides, metric="cosine", max_distance=0.5)).items():
        np.testing.assert_array_equal(np.concatenate([getattr(piece, field) for piece in pieces]), expected)


@FORMS
@pytest.mark.parametrize(
    ("kind", "name", "limit"), [("plain", "euclidean", 1.0), ("ties", "cosine", 0.2), ("ties", "dot", -3)]
)
def test_a_row_is_dropped_only_for_an_earlier_row_that_is_kept(either_path, form, kind, name, limit):
    rows = data.make(kind, 700, 5, np.float64)
    matrix, kept, expected = gg.distances(rows, metric=name), [], []
    for row in range(len(rows)):
        if kept and matrix[row, kept].min() <= limit:
            expected.append((row, kept[matrix[row, kept].argmin()], matrix[row, kept].min()))
        else:
            kept.append(row)
    found = repeats(form(rows), name, limit)
    assert list(zip(found.right, found.left, found.distances, strict=True)) == expected


def test_a_chain_is_not_collapsed():
    assert repeats([[0], [1], [2], [3]], "euclidean", 1).right.tolist() == [1, 3]


def test_a_crowd_of_near_copies_is_dropped_without_its_pairs():
    found = repeats(1 + data.make("plain", 200_000, 8) / 1000, "cosine", 0.01)
    assert (len(found), found.left.any()) == (199_999, False)
