"""What `Recommender` and `RatingPredictor` share: their settings, their ratings, similar rows, and their file."""

import math
import numbers
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from gougu.api.ids import as_ids
from gougu.api.inputs import require_count
from gougu.api.rating_inputs import MOST_RATINGS, Vocabulary, as_ratings, require_equal_lengths
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.recommend.ratings import Centring, Ratings, by_user
from gougu.recommend.similarity import SIMILARITIES, Comparison, best
from gougu.storage import container
from gougu.storage.container import Stored, prefixed, require
from gougu.storage.ids import ids_as_arrays, restore_ids
from gougu.storage.shelf import restore_rows, rows_as_arrays


def require_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_amount(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a number, 0 or more, not {value!r}")
    return float(value)


@dataclass(frozen=True)
class Settings:
    by: str
    similarity: str
    neighbors: int
    missing: str
    min_overlap: int
    shrinkage: float
    center: Centring
    clip: tuple[float, float] | None
    bias_shrinkage: tuple[float, float]

    @property
    def similarity_centring(self) -> Centring:
        """What the similarity itself takes off each user's ratings. EASE takes nothing."""
        return SIMILARITIES[self.similarity][1] if self.similarity in SIMILARITIES else None

    @staticmethod
    def checked(
        by: str,
        similarity: str,
        neighbors: int,
        missing: str,
        min_overlap: int | None,
        shrinkage: float,
        center: Centring,
        clip: Any,
        bias_shrinkage: Any,
    ) -> "Settings":
        require_choice("by", by, "user", "item")
        require_choice("missing", missing, "skip", "zero", "mean")
        require_choice("center", center, None, "mean", "zscore", "baseline")
        if clip is not None and not (np.shape(clip) == (2,) and clip[0] < clip[1]):
            raise ValueError(f"clip must be the lowest and the highest rating, such as (1, 5), not {clip!r}")
        if np.shape(bias_shrinkage) != (2,):
            raise ValueError(f"bias_shrinkage must be a number for users and one for items, not {bias_shrinkage!r}")
        overlap = 1 + (missing == "skip" and similarity != "jaccard") if min_overlap is None else min_overlap
        return Settings(
            by,
            similarity,
            require_count("neighbors", neighbors),
            missing,
            require_count("min_overlap", overlap),
            require_amount("shrinkage", shrinkage),
            center,
            None if clip is None else (float(clip[0]), float(clip[1])),
            (require_amount("bias_shrinkage", bias_shrinkage[0]), require_amount("bias_shrinkage", bias_shrinkage[1])),
        )


@dataclass(frozen=True)
class Fitted:
    """It is replaced whole by each fit."""

    users: Vocabulary
    items: Vocabulary
    ratings: Ratings
    derived: dict[str, Any] = field(default_factory=dict)  # made when it is first needed


class Neighbourhood:
    _noun: ClassVar[str]
    _settings: Settings
    _fitted: Fitted | None = None

    def _options(self) -> dict[str, Any]:
        return asdict(self._settings)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._options().items())})"

    @property
    def _state(self) -> Fitted:
        if not self._fitted:
            raise ValueError(f"this {type(self).__name__} is not fitted; call fit first")
        return self._fitted

    @property
    def by(self) -> str:
        return self._settings.by

    @property
    def users(self) -> Array:
        """Every id that was fitted, in rising order."""
        return self._state.users.ids.copy()

    @property
    def items(self) -> Array:
        return self._state.items.ids.copy()

    def _read(self, users: Any, items: Any, ratings: Any, is_binary: bool = False) -> Fitted:
        users, items = as_ids("users", users, None), as_ids("items", items, None)
        values = as_ratings(ratings, len(users), self._settings.clip)
        require_equal_lengths(users=users, items=items, ratings=values)
        if not 0 < len(values) <= MOST_RATINGS:
            raise ValueError(f"there are {len(values):,} ratings; fit needs from 1 to {MOST_RATINGS:,}")
        (known_users, rows), (known_items, columns) = Vocabulary.of("user", users), Vocabulary.of("item", items)
        table = by_user(
            rows,
            columns,
            np.ones(len(values), np.float32) if is_binary else values,
            (len(known_users), len(known_items)),
        )
        return Fitted(known_users, known_items, Ratings(table, self._settings.bias_shrinkage))

    def _compared(self, state: Fitted, users: Sparse) -> Sparse:
        """Users' rows as the similarity takes them."""
        return state.ratings.centred(users, self._settings.similarity_centring)

    def _comparison(self, state: Fitted, side: str) -> Comparison:
        if side not in state.derived:
            rows, settings = self._compared(state, state.ratings.rows), self._settings
            name, shrinkage = (
                (settings.similarity, settings.shrinkage) if settings.similarity in SIMILARITIES else ("cosine", 0)
            )
            state.derived[side] = Comparison(
                rows if side == "user" else rows.transposed(), name, settings.missing, settings.min_overlap, shrinkage
            )
        return state.derived[side]

    def similar_users(self, users: Any, k: int = 10) -> pl.DataFrame:
        """A table of user, neighbor, rank and similarity. Users who share too few items are left out."""
        return self._similar(self._state.users, users, k)

    def similar_items(self, items: Any, k: int = 10) -> pl.DataFrame:
        """A table of item, neighbor, rank and similarity."""
        return self._similar(self._state.items, items, k)

    def _similar(self, vocabulary: Vocabulary, ids: Any, k: int) -> pl.DataFrame:
        own, comparison = vocabulary.known(f"{vocabulary.noun}s", ids), self._comparison(self._state, vocabulary.noun)
        k = min(require_count("k", k), len(vocabulary))
        found, similarities = best(comparison.scan(comparison.rows[own]), k + 1, floor=-2.0)
        is_listed = (found >= 0) & (found != own[:, None])
        ranks = np.cumsum(is_listed, axis=1)
        at = np.nonzero(is_listed & (ranks <= k))
        named = vocabulary.column(own[at[0]]), vocabulary.column(found[at], "neighbor")
        return pl.DataFrame([*named, pl.Series("rank", ranks[at]), pl.Series("similarity", similarities[at])])

    def segments(
        self, count: int, *, items: int = 10, random_state: int | None = 0
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Users of like taste, by cosine k-means on their centred ratings, or on their interactions.

        Returns a table of user and segment, and one of segment, users, rank, item and lift: the items in which each
        segment's centre most exceeds the others'. A user whose ratings are all alike has no segment.
        """
        from gougu.api import cluster_quality, clustering
        from gougu.api.inputs import Input

        state, count = self._state, require_count("count", count)
        ratings = state.ratings
        rows = ratings.centred(ratings.rows, (self._settings.center or "mean") if ratings.deviation else None)
        members = np.flatnonzero(rows.reduce_rows(np.logical_or, np.abs(rows.rows.values) > 1e-9 * ratings.deviation))
        if len(members) < count:
            raise ValueError(
                f"only {len(members):,} users' ratings differ from item to item, too few for {count:,} segments"
            )
        found = clustering.cluster(
            Input("ratings", rows[members], False), count, "cosine", random=np.random.default_rng(random_state)
        )
        labels = pl.Series("segment", [None] * len(state.users), pl.Int64).scatter(members, found.labels)
        telling = cluster_quality.telling_columns(found, require_count("items", items))
        segment, columns = np.repeat(np.arange(count), list(map(len, telling))), np.concatenate(telling)
        lifts = found.centres[segment, columns] - cluster_quality.usual_centre(found)[columns]
        described = {"segment": segment, "users": found.sizes[segment].astype(np.int64)}
        described |= {"rank": np.concatenate([np.arange(len(own)) + 1 for own in telling])}
        users = pl.DataFrame([state.users.column(np.arange(len(state.users))), labels])
        return users, pl.DataFrame(described).with_columns(state.items.column(columns), pl.Series("lift", lifts))

    def _learned(self) -> dict[str, Array]:
        return {}

    def _take_learned(self, state: Fitted, stored: Stored) -> None:
        pass

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, the ratings and what was learned from them, in the same kind of file as an index."""
        state = self._state
        arrays = prefixed("users", ids_as_arrays(state.users.ids)) | prefixed("items", ids_as_arrays(state.items.ids))
        arrays |= prefixed("ratings", rows_as_arrays(state.ratings.rows)) | self._learned()
        container.save(Path(path), self._noun, {"settings": self._options()}, arrays)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        with container.opened(Path(path), cls._noun) as stored:
            model = cls(**stored.facts["settings"])
            users, items = (Vocabulary(noun, restore_ids(stored.part(f"{noun}s"))) for noun in ("user", "item"))
            rows = restore_sparse(stored.part("ratings"), len(users), len(items))
            state = Fitted(users, items, Ratings(rows, model._settings.bias_shrinkage))
            model._take_learned(state, stored)
            model._fitted = state
            return model


def restore_sparse(stored: Stored, count: int, dims: int) -> Sparse:
    """No row may name a column twice, since kernels have room for each once."""
    rows = restore_rows(stored, count, dims)
    require(isinstance(rows, Sparse) and np.isfinite(rows.rows.values).all(), "its rows are broken")
    assert isinstance(rows, Sparse)
    require(np.diff(rows.rows.starts).max() <= dims, "its rows are broken")
    return rows


def rows_or_empty(rows: Sparse, numbers: Ids) -> Sparse:
    """These rows, with an empty one for each number under 0."""
    if len(numbers) == len(rows) and np.array_equal(numbers, np.arange(len(rows))):
        return rows
    known, lengths = rows[numbers[numbers >= 0]], np.zeros(len(numbers) + 1, np.int64)
    lengths[1:][numbers >= 0] = np.diff(known.rows.starts)
    return Sparse(known.rows._replace(starts=np.cumsum(lengths)), rows.dims)
