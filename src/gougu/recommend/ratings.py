"""The ratings as sparse rows, a user to a row. A stored 0 is a rating."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from gougu.kernels.jit import kernel
from gougu.kernels.rows import Array, Ids
from gougu.kernels.sparse import Sparse, SparseRows

Centring: TypeAlias = Literal["mean", "zscore", "baseline"] | None

_SWEEPS = 10


@kernel
def _place(keys: Array, order: Array, starts: Ids, out: Array) -> None:
    for at in order:
        out[starts[keys[at]]] = at
        starts[keys[at]] += 1


def by_user(users: Array, items: Array, values: Array, shape: tuple[int, int]) -> Sparse:
    """Of two ratings of one item by one user, the later counts."""
    order = np.arange(len(values), dtype=np.uint32)
    for keys, count in (items, shape[1]), (users, shape[0]):  # counting sorts, which keep the order of equals
        sizes, unsorted, order = np.bincount(keys, minlength=count), order, np.empty_like(order)
        _place(keys, unsorted, np.cumsum(sizes) - sizes, order)
    columns, ends = items.take(order), np.cumsum(sizes)
    is_latest = np.append(columns[1:] != columns[:-1], True)[: len(order)]
    is_latest[ends[sizes > 0] - 1] = True
    if not is_latest.all():
        order, columns = order[is_latest], columns[is_latest]
        ends = np.cumsum(np.bincount(users.take(order), minlength=shape[0]))
    return Sparse(SparseRows(np.append(0, ends), columns, values.take(order)), shape[1])


def counts(rows: Sparse) -> Ids:
    return np.diff(rows.rows.starts)


def row_means(rows: Sparse, values: Array, shrinkage: float = 0) -> Array:
    return rows.reduce_rows(np.add, values.astype(np.float64, copy=False)) / np.maximum(counts(rows) + shrinkage, 1)


def each_value(rows: Sparse, by_row: Array) -> Array:
    return by_row.repeat(counts(rows))


def means_and_deviations(rows: Sparse, overall_deviation: float) -> tuple[Array, Array]:
    """A row whose ratings are all alike takes the overall deviation."""
    means = row_means(rows, rows.rows.values)
    deviations = np.sqrt(row_means(rows, (rows.rows.values - each_value(rows, means)) ** 2))
    return means, np.where(deviations > 1e-9 * np.abs(means), deviations, overall_deviation or 1)


@dataclass(frozen=True)
class Ratings:
    rows: Sparse
    bias_shrinkage: tuple[float, float]  # for users and for items: how many ratings of no bias each is given

    @cached_property
    def mean(self) -> float:
        return float(self.rows.rows.values.mean(dtype=np.float64))

    @cached_property
    def deviation(self) -> float:
        return float(self.rows.rows.values.std(dtype=np.float64))

    @cached_property
    def popularity(self) -> Ids:
        return np.bincount(self.rows.rows.columns, minlength=self.rows.dims)

    @cached_property
    def item_biases(self) -> Array:
        """A rating's baseline is the mean, plus its user's bias and its item's. They are fitted in turns."""
        _, items, values = self.rows.rows
        user_biases = np.zeros(len(self.rows))
        for _ in range(_SWEEPS):
            left = values - each_value(self.rows, user_biases + self.mean)
            item_biases = np.bincount(items, left, self.rows.dims) / (self.popularity + self.bias_shrinkage[1])
            user_biases = self._user_biases(self.rows, item_biases)
        return item_biases

    def _user_biases(self, rows: Sparse, item_biases: Array) -> Array:
        return row_means(
            rows, rows.rows.values - (item_biases + self.mean).take(rows.rows.columns), self.bias_shrinkage[0]
        )

    def user_biases(self, rows: Sparse) -> Array:
        return self._user_biases(rows, self.item_biases)

    def centred(self, rows: Sparse, centring: Centring) -> Sparse:
        """`rows` are users, who need not be among those that were fitted."""
        values = rows.rows.values
        if centring == "baseline":
            baselines = each_value(rows, self.user_biases(rows) + self.mean) + self.item_biases.take(rows.rows.columns)
            return rows.with_values(values - baselines)
        if centring:
            means, deviations = means_and_deviations(rows, self.deviation)
            return rows.with_values(
                (values - each_value(rows, means)) / (each_value(rows, deviations) if centring == "zscore" else 1)
            )
        return rows
