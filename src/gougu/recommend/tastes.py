"""Short vectors for items and users. Items lie close if the same users have rated them."""

import numpy as np

from gougu.kernels.rows import Array
from gougu.kernels.sparse import Sparse
from gougu.recommend.ratings import counts
from gougu.search.unit import sparse_unit_rows, unit_rows

_DIMS, _ITERATIONS = 32, 3


def _pattern(rows: Sparse) -> Sparse:
    return rows.with_values(np.ones(rows.size, np.float32))


def item_vectors(by_user: Sparse) -> Array:
    """Each item's unit column, within the leading singular directions, and at unit length again."""
    columns = sparse_unit_rows(_pattern(by_user).transposed()).to_scipy()
    basis = np.random.default_rng(0).standard_normal((len(by_user), min(_DIMS, *by_user.shape)), np.float32)
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(columns.T @ (columns @ basis))[0]
    return unit_rows(columns @ basis)


def user_vectors(seen: Sparse, items: Array) -> Array:
    """The mean of the items that each has seen."""
    return _pattern(seen).to_scipy() @ items / np.maximum(counts(seen), 1)[:, None]
