"""Input for scikit-learn estimators, under both that library's rules and ours."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gougu.api.inputs import Input, as_collection
from gougu.api.sharded import as_streamable, is_streamed
from gougu.backends.engine import Engine


class Estimator(BaseEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def checked_input(estimator: Any, X: Any, *, fitting: bool, engine: Engine | None = None) -> Input:
    """Records the number and names of the columns when `fitting`, and holds `X` to them afterwards.

    Given an `engine`, the rows may be streamed.
    """
    if not fitting:
        check_is_fitted(estimator)
    # Pipelines expect scikit-learn's own errors for a bad array. An array of lists is one that it cannot read.
    if type(X) is np.ndarray and (X.dtype.kind != "O" or X.ndim > 1):
        X = check_array(X, ensure_all_finite=False, ensure_min_samples=int(fitting), estimator=estimator)
    given = as_streamable("X", X, engine=engine) if engine else as_collection("X", X)
    is_plain = getattr(X, "shape", None) == given.rows.shape and not (is_streamed(X) or hasattr(X, "detach"))
    shaped = X if is_plain else np.broadcast_to(0, given.rows.shape)
    validate_data(estimator, shaped, reset=fitting, skip_check_array=True)
    return given
