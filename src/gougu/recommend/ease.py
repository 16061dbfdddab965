"""EASE (Steck, 2019): the item weights that best rebuild each item's column from the others, by ridge regression."""

import numpy as np
import scipy.linalg

from gougu.kernels import memory
from gougu.kernels.sparse import Sparse, SparseRows

_BYTES_PER_PAIR = 28  # at the peak
_ROWS_AT_ONCE = 512


def weights(by_user: Sparse, penalty: float) -> Sparse:
    """A row for each seen item, with its weight for every candidate."""
    items = by_user.dims
    if (needed := _BYTES_PER_PAIR * items**2) > max(1 << 26, memory.available()):
        raise MemoryError(
            f"EASE needs {needed / 1e9:,.1f} GB for {items:,} items; drop rare items, or use similarity='cosine'"
        )
    ratings, gram = by_user.to_scipy().astype(np.float64), np.empty((items, items))
    by_item = ratings.T.tocsr()
    for start in range(0, items, _ROWS_AT_ONCE):
        gram[start : start + _ROWS_AT_ONCE] = (by_item[start : start + _ROWS_AT_ONCE] @ ratings).toarray()
    gram.flat[:: items + 1] += penalty * (
        gram.trace() / by_user.size or 1
    )  # so that the ratings' scale does not matter
    inverse = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False)
    inverse /= -inverse.diagonal()
    np.fill_diagonal(inverse, 0)
    columns = np.tile(np.arange(items, dtype=np.uint32), items)
    return Sparse(
        SparseRows(np.arange(items + 1) * items, columns, inverse.astype(np.float32, order="C").ravel()), items
    )
