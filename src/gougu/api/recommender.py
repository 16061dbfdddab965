"""`Recommender`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from gougu.api.exploration import with_bonus
from gougu.api.ids import filter_mask
from gougu.api.inputs import require_count
from gougu.api.neighbourhood import (
    Fitted,
    Neighbourhood,
    Settings,
    require_amount,
    require_choice,
    restore_sparse,
    rows_or_empty,
)
from gougu.api.rating_inputs import as_ratings, as_series, require_equal_lengths
from gougu.backends import runners
from gougu.kernels.formulas import Formula
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.recommend import ranking, tastes
from gougu.recommend.ratings import Centring, by_user
from gougu.recommend.similarity import SIMILARITIES, Comparison
from gougu.search.scorer import paired
from gougu.storage.container import Stored, prefixed
from gougu.storage.ids import ABSENT
from gougu.storage.shelf import rows_as_arrays

_SHRINKAGE, _EASE_PENALTY = 10.0, 400.0
_CANDIDATES_PER_PLACE, _FEWEST_CANDIDATES = 10, 100  # among which exploration chooses
_PLACES_AT_ONCE = 1 << 22
_BLOCKS_PER_THREAD = 4


def _neighbours(comparison: Comparison, k: int, scheduler: Any) -> Sparse:
    if scheduler is None:
        return comparison.neighbours(k)
    runner, rows = runners.runner_for(runners.connect(scheduler)), range(len(comparison.rows))
    size = -(-len(rows) // (_BLOCKS_PER_THREAD * runner.width))
    tasks = ((None, (rows[start : start + size],)) for start in rows[::size])
    return Sparse.stacked([part for _, part in runner.map(partial(comparison.neighbours, k, None), tasks)])


class Recommender(Neighbourhood):
    """Top-N lists, from ratings or bare interactions. docs/recommending.md explains each setting.

    By "user", an item scores the ratings that the user's `neighbors` gave it, each times their similarity. By "item",
    it scores the user's ratings of its own `neighbors`, likewise. `similarity="ease"` learns item weights instead.

    >>> model = Recommender().fit(["ann", "ann", "bo", "bo", "bo", "cy"], ["x", "y", "x", "y", "z", "w"])
    >>> model.recommend("ann", k=2).select("item", "popular").rows()
    [('z', False), ('w', True)]
    """

    _noun = "recommender"

    def __init__(
        self,
        *,
        by: Literal["user", "item"] | None = None,
        similarity: str = "cosine",
        neighbors: int = 100,
        missing: Literal["skip", "zero", "mean"] = "zero",
        min_overlap: int | None = None,
        shrinkage: float | None = None,
        center: Centring = None,
        clip: tuple[float, float] | None = None,
        bias_shrinkage: tuple[float, float] = (3, 3),
        binary: bool = False,
    ) -> None:
        require_choice("similarity", similarity, *SIMILARITIES, "ease")
        is_ease = similarity == "ease"
        if is_ease and (by == "user" or shrinkage == 0):
            raise ValueError("similarity='ease' works by item, and needs a shrinkage above 0")
        shrinkage = (_EASE_PENALTY if is_ease else _SHRINKAGE) if shrinkage is None else shrinkage
        by = by or ("item" if is_ease else "user")
        self._settings = Settings.checked(
            by, similarity, neighbors, missing, min_overlap, shrinkage, center, clip, bias_shrinkage
        )
        self._binary = bool(binary)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"binary": self._binary}

    def _compared(self, state: Fitted, users: Sparse) -> Sparse:
        is_centred = self._settings.similarity_centring
        return super()._compared(state, users) if is_centred else self._weighted(state, users)

    def _weighted(self, state: Fitted, users: Sparse) -> Sparse:
        rows = state.ratings.centred(users, self._settings.center)
        return rows.with_values(rows.rows.values.astype(np.float32, copy=False)) if self._settings.center else rows

    def fit(self, users: Any, items: Any, ratings: Any = None, *, scheduler: Any = None) -> Self:
        """Three equally long lists. Ids are whole numbers or texts. Of two ratings of one item, the later counts.

        With a Dask `scheduler`, its workers each get the ratings, and find the neighbours of some blocks of rows.
        """
        if scheduler is not None and self._settings.similarity == "ease":
            raise ValueError("similarity='ease' has no table of neighbours for a scheduler to share out")
        state, settings = self._read(users, items, ratings, self._binary), self._settings
        is_centred = settings.center or settings.similarity_centring or settings.similarity == "pearson"
        if is_centred and not state.ratings.deviation:
            raise ValueError(
                "the ratings are binary or all alike, so none can be centred; use plain 'cosine' or 'jaccard'"
            )
        if settings.similarity == "ease":
            from gougu.recommend import ease

            weights = ease.weights(self._weighted(state, state.ratings.rows), settings.shrinkage)
        else:
            weights = _neighbours(self._comparison(state, settings.by), settings.neighbors, scheduler)
            weights = weights if settings.by == "user" else weights.transposed()
        state.derived["weights"], self._fitted = weights, state
        return self

    def _learned(self) -> dict[str, Array]:
        return prefixed("weights", rows_as_arrays(self._state.derived["weights"]))

    def _take_learned(self, state: Fitted, stored: Stored) -> None:
        count = len(state.users if self._settings.by == "user" else state.items)
        state.derived["weights"] = restore_sparse(stored.part("weights"), count, count)

    def _factors(self, state: Fitted, seen: Sparse, users: Ids | None) -> tuple[Sparse, Sparse]:
        """Scores are their product. Without `users`, the rows are new ones."""
        weights: Sparse = state.derived["weights"]
        if self._settings.by == "item":
            return self._weighted(state, seen), weights
        if "sources" not in state.derived:
            state.derived["sources"] = self._weighted(state, state.ratings.rows)
        if users is None:
            neighbours = self._comparison(state, "user").neighbours(
                self._settings.neighbors, self._compared(state, seen)
            )
        return neighbours if users is None else rows_or_empty(weights, users), state.derived["sources"]

    def recommend(
        self, users: Any = None, k: int = 10, *, explore: float = 0.0, only: Any = None, exclude: Any = None
    ) -> pl.DataFrame:
        """The best `k` unseen items for one user, for many, or for all: a table of user, item, rank, score and popular.

        Where neighbours suggest too few, as for an unknown user, popular items follow, marked so and with score 0.
        `only` and `exclude` are collections of items. `explore`, from 0 to about 1, favours items unlike those seen.
        """
        state = self._state
        ids, numbers = (
            (state.users.ids, np.arange(len(state.users))) if users is None else state.users.find("users", users)
        )
        lines, table = self._lists(
            state, rows_or_empty(state.ratings.rows, numbers), numbers, k, explore, only, exclude
        )
        return table.insert_column(0, as_series("user", ids).gather(lines))

    def recommend_from(
        self,
        items: Any,
        ratings: Any = None,
        k: int = 10,
        *,
        explore: float = 0.0,
        only: Any = None,
        exclude: Any = None,
    ) -> pl.DataFrame:
        """As `recommend`, for someone new with this history, which may be a dict. Unknown items in it are ignored."""
        state, settings = self._state, self._settings
        if isinstance(items, Mapping) and ratings is None:
            ratings = list(items.values())
        numbers = state.items.find("items", items)[1]
        is_relative = settings.center in ("mean", "zscore") or settings.similarity in ("adjusted_cosine", "pearson")
        if ratings is None and len(numbers) and is_relative:
            raise ValueError("this model compares ratings with the rater's own mean, so a history needs its ratings")
        values = as_ratings(ratings, len(numbers), self._settings.clip)
        require_equal_lengths(items=numbers, ratings=values)
        if self._binary or ratings is None:  # an item with no rating is liked as well as any
            values = np.full(len(numbers), state.ratings.rows.rows.values.max())
        known, dtype = numbers != ABSENT, np.float64 if values.dtype != state.ratings.rows.dtype else values.dtype
        seen = by_user(
            np.zeros(known.sum(), np.uint32),
            numbers[known].astype(np.uint32),
            values[known].astype(dtype),
            (1, len(state.items)),
        )
        return self._lists(state, seen, None, k, explore, only, exclude)[1]

    def explain(self, user: Any, item: Any, k: int = 10) -> pl.DataFrame:
        """The users or seen items that add most to a score: neighbor, similarity, rating and contribution.

        All the contributions together are the score.
        """
        state, is_by_user = self._state, self._settings.by == "user"
        users, [column] = state.users.known("user", [user]), state.items.known("item", [item])
        profile, sources = self._factors(state, state.ratings.rows[users], users)
        _, links, left = profile.rows
        entries = sources[links.astype(np.int64)]
        places = np.flatnonzero(entries.rows.columns == column)
        own = entries.row_of_each_value()[places]
        left, right = left[own].astype(np.float64), entries.rows.values[places].astype(np.float64)
        table = pl.DataFrame(
            {
                "similarity": left if is_by_user else right,
                "rating": right if is_by_user else left,
                "contribution": left * right,
            }
        )
        named = table.insert_column(0, (state.users if is_by_user else state.items).column(links[own], "neighbor"))
        return named.sort("contribution", "neighbor", descending=[True, False]).head(require_count("k", k))

    def item_vectors(self) -> Array:
        """A unit vector for each of `items`, in which exploration and diversity are measured."""
        state = self._state
        if "vectors" not in state.derived:
            state.derived["vectors"] = tastes.item_vectors(state.ratings.rows)
        return state.derived["vectors"]

    def _eligible(self, state: Fitted, only: Any, exclude: Any) -> Array | None:
        if only is None and exclude is None:
            return None
        return filter_mask(len(state.items), only, exclude, lambda name, ids: state.items.find(name, ids)[1])

    def _explored(self, seen: Sparse, items: Ids, scores: Array, k: int, weight: float) -> tuple[Ids, Array]:
        vectors, lines = self.item_vectors(), np.arange(len(items)).repeat(items.shape[1])
        apart = paired(
            tastes.user_vectors(seen, vectors), vectors, Formula("minkowski", 2.0), (lines, items.clip(0).ravel())
        )
        scores = with_bonus(np.where(items >= 0, scores, -np.inf), apart.reshape(items.shape), weight)
        order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1).clip(0)

    def _lists(
        self, state: Fitted, seen: Sparse, users: Ids | None, k: int, explore: float, only: Any, exclude: Any
    ) -> tuple[Ids, pl.DataFrame]:
        """Which row of `seen` each line of the table is for, and the table."""
        k, explore = min(require_count("k", k), len(state.items)), require_amount("explore", explore)
        eligible, (profiles, sources) = self._eligible(state, only, exclude), self._factors(state, seen, users)
        width = min(max(_CANDIDATES_PER_PLACE * k, _FEWEST_CANDIDATES), len(state.items)) if explore else k
        items, scores, size = np.empty((len(seen), k), np.int64), np.empty((len(seen), k)), _PLACES_AT_ONCE // width + 1
        for start in range(0, len(seen), size):
            own = np.arange(start, min(start + size, len(seen)))
            own_seen = rows_or_empty(seen, own)
            found = ranking.top_scores(rows_or_empty(profiles, own), sources, own_seen, width, eligible)
            items[start : start + size], scores[start : start + size] = (
                self._explored(own_seen, *found, k, explore) if explore else found
            )
        if (is_popular := items < 0).any():
            if "order" not in state.derived:
                state.derived["order"] = np.argsort(-state.ratings.popularity, kind="stable")
            order = state.derived["order"]
            ranking.fill_with_popular(items, seen, order if eligible is None else order[eligible[order]])
        at = np.flatnonzero(items >= 0)
        lines, places = np.divmod(at, k)
        columns = {"rank": places + 1, "score": scores.take(at), "popular": is_popular.take(at)}
        return lines, pl.DataFrame(columns).insert_column(0, state.items.column(items.take(at)))
