"""Each column's quantiles and moments. They do not depend on the number of threads."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gougu.kernels import columns, pool, routines
from gougu.kernels.intrinsics import run_routine
from gougu.kernels.jit import kernel
from gougu.kernels.rows import AnyRows, Array, NotFiniteError, rows_of, working_type
from gougu.kernels.sparse import Sparse
from gougu.space.steps import Steps

_VALUES_PER_PIECE = 1 << 21
_COLUMNS_AT_ONCE = 16  # a cache line of float32


class Moments(NamedTuple):
    least: Array
    most: Array
    mean: Array
    deviation: Array


def moments(rows: AnyRows, steps: Steps) -> Moments:
    """Of the rows after `steps`, which only clip and centre rows."""
    return (
        _sparse_moments(rows, steps)
        if isinstance(rows, Sparse)
        else dense_moments(rows, steps, partial(piece_totals, rows))
    )


def dense_moments(rows: Any, steps: Steps, add_up: Callable[[Steps], Array]) -> Moments:
    """`add_up` gives the `piece_totals` of all the rows."""
    # Sums are taken from a typical row, so that the variance of an offset column does not cancel.
    sample = steps.apply(rows[:: -(-len(rows) // 15)].astype(np.float64))
    origin = np.sort(np.asarray(sample), axis=0)[len(sample) // 2]

    @np.errstate(all="ignore")
    def in_units_of(unit: Array) -> Moments:
        least, most, sums, squares = add_up(replace(steps, shift=origin, divisor=unit))[..., : len(origin)].swapaxes(
            0, 1
        )
        mean = sums.sum(axis=0) / len(rows)
        deviation = np.sqrt(np.maximum(squares.sum(axis=0) / len(rows) - mean**2, 0))
        return Moments(least.min(axis=0), most.max(axis=0), origin + mean * unit, deviation * unit)

    found = in_units_of(np.ones_like(origin))
    span = found.most / 2 - found.least / 2
    if ((span > 1e100) | ((span > 0) & (span < 1e-100))).any():  # the squares overflowed or underflowed
        found = in_units_of(np.where(span > 1e-300, span, 1))
    return found


def piece_rows(dims: int) -> int:
    return max(_VALUES_PER_PIECE // dims, 256)


def piece_totals(rows: Array, steps: Steps) -> Array:
    """For each piece of the rows: each column's least value, its greatest, its sum and its sum of squares."""
    routine = routines.address(columns.add_up, recipe=steps.recipe(rows))
    source, lines, size = rows_of(rows), steps.lines(inverted=True), piece_rows(rows.shape[1])
    totals = np.empty((-(-len(rows) // size), 4, len(lines.shift)))

    def add_up(start: int, stop: int) -> None:
        own = np.repeat([[math.inf], [-math.inf], [0], [0]], len(lines.shift), axis=1)
        if math.isnan(run_routine(routine, (source, start, stop, lines, columns.Totals(*own)))):
            raise NotFiniteError
        totals[start // size] = own

    pool.run_in_slices(add_up, len(rows), size)
    return totals


def _sparse_moments(rows: Sparse, steps: Steps) -> Moments:
    count, dims = rows.shape
    at = rows.rows.columns
    values = np.clip(rows.rows.values, steps.low[at], steps.high[at])
    zeros = count - np.bincount(at, minlength=dims)
    least, most = np.where(zeros, 0, math.inf), np.where(zeros, 0, -math.inf)
    np.minimum.at(least, at, values)
    np.maximum.at(most, at, values)
    unit = np.maximum(np.maximum(most, -least), 1e-300)
    mean = np.bincount(at, values / unit[at], dims) / count
    squares = np.bincount(at, (values / unit[at] - mean[at]) ** 2, dims) + zeros * mean**2
    return Moments(least, most, mean * unit, np.sqrt(squares / count) * unit)


def quantiles(rows: AnyRows, shares: Sequence[float]) -> list[Array]:
    """As `np.quantile(rows, shares, axis=0)`."""
    select = partial(_sparse_order_statistics, rows) if isinstance(rows, Sparse) else partial(_order_statistics, rows)
    return between_ranks(len(rows), shares, select)


def between_ranks(count: int, shares: Sequence[float], select: Callable[[list[int]], Array]) -> list[Array]:
    """Quantiles, given a way to find each column's values of some ranks."""
    places = [share * (count - 1) for share in shares]
    found = select([rank for place in places for rank in (math.floor(place), math.ceil(place))])
    if not np.isfinite(found).all():
        raise NotFiniteError
    return [
        below + (above / 2 - below / 2) * (place % 1) * 2
        for place, below, above in zip(places, found[::2], found[1::2], strict=True)
    ]


@kernel
def _turn(rows: Array, out: Array) -> None:
    for first in range(0, len(rows), 256):
        for column in range(rows.shape[1]):
            for row in range(first, min(first + 256, len(rows))):
                out[column, row] = rows[row, column]


def _order_statistics(rows: Array, ranks: list[int]) -> Array:
    found = np.empty((len(ranks), rows.shape[1]))

    def select(start: int, stop: int) -> None:
        part = rows[:, start:stop].astype(working_type(rows), copy=False)
        turned = np.empty(part.shape[::-1], part.dtype)
        _turn(part, turned)
        sample = np.sort(turned[:, :: len(rows) // 32 + 1])
        # NumPy's selection is vectorised only for one rank at a time, and is slower than its sort on many ties.
        if np.count_nonzero(sample[:, 1:] == sample[:, :-1]) > sample.size / 10:
            turned.sort()
        else:
            for done, rank in itertools.pairwise([-1, *sorted(set(ranks))]):
                turned[:, done + 1 :].partition(rank - done - 1)
        found[:, start:stop] = turned[:, ranks].T

    pool.run_in_slices(select, rows.shape[1], _COLUMNS_AT_ONCE)
    return found


def _sparse_order_statistics(rows: Sparse, ranks: list[int]) -> Array:
    """A sorted column is its negative values, then the zeros that are not stored, then the rest."""
    columns = Sparse.of(rows.to_scipy().tocsc(), rows.dtype)
    ends, _, values = columns.rows
    in_order, stored = np.append(values, 0), np.diff(ends)
    negative = columns.reduce_rows(np.add, (values < 0).astype(np.int64))

    def sort(start: int, stop: int) -> None:
        own = slice(ends[start], ends[stop])
        in_order[own] = values[own][np.lexsort((values[own], np.repeat(np.arange(start, stop), stored[start:stop])))]

    pool.run_in_slices(sort, rows.dims, pool.step_size(rows.dims, 1 + 200 * rows.size / rows.dims))
    starts, zeros, rank = ends[:-1], len(rows) - stored, np.array(ranks)[:, None]
    place = np.select([rank < negative, rank < negative + zeros], [starts + rank, -1], starts + rank - zeros)
    return in_order[place].astype(np.float64)
