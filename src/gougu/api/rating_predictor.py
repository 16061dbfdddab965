"""`RatingPredictor`."""

from typing import Any, Literal, Self

import numpy as np

from gougu.api.neighbourhood import Fitted, Neighbourhood, Settings, require_amount, require_choice
from gougu.api.rating_inputs import require_equal_lengths
from gougu.kernels.rows import Array
from gougu.kernels.sparse import Sparse
from gougu.recommend import predicting
from gougu.recommend.ratings import Centring, each_value, means_and_deviations
from gougu.recommend.similarity import SIMILARITIES


class RatingPredictor(Neighbourhood):
    """The rating that a user would give an item. To choose what to show, use `Recommender`: these rank badly.

    By "item", it is the weighted mean of the user's ratings of the most similar items, and by "user", of the most
    similar users' ratings of the item. `center` is taken off those ratings first and put back after. `damping` is
    added to the sum of the weights, so that weak neighbours move a prediction less. docs/recommending.md has the rest.

    >>> model = RatingPredictor(by="user", similarity="msd", center="mean", damping=0)
    >>> model.fit(["ann"] * 2 + ["bo"] * 3, ["x", "y", "x", "y", "z"], [5, 3, 3, 1, 2]).predict("ann", "z").tolist()
    [4.0]
    """

    _noun = "rating predictor"

    def __init__(
        self,
        *,
        by: Literal["user", "item"] = "item",
        similarity: str = "pearson_baseline",
        neighbors: int = 40,
        missing: Literal["skip", "zero", "mean"] = "skip",
        min_overlap: int | None = None,
        shrinkage: float = 100.0,
        center: Centring = "baseline",
        clip: tuple[float, float] | None = None,
        bias_shrinkage: tuple[float, float] = (3, 3),
        damping: float = 0.3,
    ) -> None:
        require_choice("similarity", similarity, *SIMILARITIES)
        self._settings = Settings.checked(
            by, similarity, neighbors, missing, min_overlap, shrinkage, center, clip, bias_shrinkage
        )
        self._damping = require_amount("damping", damping)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"damping": self._damping}

    def fit(self, users: Any, items: Any, ratings: Any) -> Self:
        """Three equally long lists. Ids are whole numbers or texts. Of two ratings of one item, the later counts."""
        if ratings is None:
            raise ValueError("a RatingPredictor needs ratings; for bare interactions, use Recommender")
        self._fitted = self._read(users, items, ratings)
        return self

    def _residuals(self, state: Fitted) -> tuple[Sparse, Array, Array, Array]:
        """The centred ratings by column, each row's mean and deviation, and each user's bias."""
        if "residuals" not in state.derived:
            ratings, center = state.ratings, self._settings.center
            rows = ratings.centred(ratings.rows, "baseline" if center == "baseline" else None)
            rows = rows if self._settings.by == "user" else rows.transposed()
            means, deviations = means_and_deviations(rows, ratings.deviation)
            means, deviations = means * (center in ("mean", "zscore")), deviations ** (center == "zscore")
            residuals = rows.with_values((rows.rows.values - each_value(rows, means)) / each_value(rows, deviations))
            scale = np.array([ratings.rows.rows.values.min(), ratings.rows.rows.values.max()], np.float64)
            state.derived["scale"] = scale
            state.derived["residuals"] = residuals.transposed(), means, deviations, ratings.user_biases(ratings.rows)
        return state.derived["residuals"]

    def predict(self, users: Any, items: Any) -> Array:
        """A rating for each pair, within the range of those fitted. One id is paired with all on the other side.

        For an unknown user or item it is the baseline: the mean, plus whichever bias is known.
        """
        state, settings = self._state, self._settings
        users, items = state.users.find("users", users)[1], state.items.find("items", items)[1]
        if 1 not in (len(users), len(items)):
            require_equal_lengths(users=users, items=items)
        (users, items), (raters, means, deviations, biases) = np.broadcast_arrays(users, items), self._residuals(state)
        predictions = (
            state.ratings.mean + biases[users] * (users >= 0) + state.ratings.item_biases[items] * (items >= 0)
        )
        if len(known := np.flatnonzero((users >= 0) & (items >= 0))):
            rows, columns = (users[known], items[known])[:: 1 if settings.by == "user" else -1]
            totals, weights = predicting.weighted_sums(
                self._comparison(state, settings.by), raters, rows, columns, settings.neighbors
            )
            if not settings.center:  # what damping leans towards is then the baseline
                totals -= weights * predictions[known]
            starts = means[rows] if settings.center in ("mean", "zscore") else predictions[known]
            predictions[known] = starts + deviations[rows] * totals / np.where(weights > 0, weights + self._damping, 1)
        return predictions.clip(*state.derived["scale"])
