"""Input for scikit-learn estimators, under both that library's rules and ours."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gougu.api.inputs import Input, as_collection


def checked_input(estimator: Any, X: Any, *, fitting: bool) -> Input:
    """Records the number and names of the columns when `fitting`, and holds `X` to them afterwards."""
    if not fitting:
        check_is_fitted(estimator)
    # Pipelines expect scikit-learn's own errors for a bad array. An array of lists is one that it cannot read.
    if type(X) is np.ndarray and (X.dtype.kind != "O" or X.ndim > 1):
        X = check_array(X, ensure_all_finite=False, ensure_min_samples=int(fitting), estimator=estimator)
    given = as_collection("X", X)
    shaped = X if getattr(X, "shape", None) == given.rows.shape else np.broadcast_to(0, given.rows.shape)
    validate_data(estimator, shaped, reset=fitting, skip_check_array=True)
    return given
