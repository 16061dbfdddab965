"""Where Lloyd's loop starts.

Greedy k-means++ draws a few candidates for each centre, in proportion to their loss, and keeps the one that saves
most. Done plainly, that reads every row once for each centre. Here a round draws many candidates at once, and a
*jury* of rows, drawn in the same way, on which their savings are judged. A candidate whose loss has fallen since
it was drawn is turned away with that chance, so those that stand are drawn exactly as k-means++ would draw them.
"""

import math
from typing import NamedTuple

import numpy as np

from gougu.cluster.points import Form, Points
from gougu.kernels.jit import kernel
from gougu.kernels.rows import Array, Ids

# Before a small jury, chance favours outliers. The first round has one all the same, as most of its pairs are kept.
_FEWEST_JURORS, _USUAL_JURORS = 2048, 16384
_JURORS_PER_CENTRE = 16
_FIRST_ROUND, _LONGEST_ROUND = 16, 512  # centres; in between, a round doubles them


def _draw(masses: Array, count: int, random: np.random.Generator) -> Ids:
    ends = np.cumsum(masses)
    return np.searchsorted(ends / ends[-1], random.random(count), side="right")


def at_random(points: Points[Form], count: int, random: np.random.Generator) -> Ids:
    """Different rows, in proportion to their weight."""
    with np.errstate(divide="ignore", over="ignore"):
        arrivals = random.exponential(size=len(points.votes)) / points.votes
    return np.sort(np.argpartition(arrivals, count - 1)[:count])


class Jury(NamedTuple):
    seats: Ids  # how often each juror was drawn
    left: Array  # the share of its loss that remains
    # For each candidate, the jurors that it is nearer to, and the share of their loss that it would leave.
    starts: Ids
    jurors: Array
    offers: Array


@kernel
def _choose(candidates: Ids, chances: Array, due_seats: Array, jury: Jury, trials: int, chosen: Ids) -> int:
    """Candidates are jurors too, but count for themselves only as often as they were due to be drawn."""
    seats, left, starts, jurors, offers = jury
    count, tried, best, most = 0, 0, 0, -1.0
    for at, candidate in enumerate(candidates):
        if chances[at] >= left[candidate]:
            continue
        saving = 0.0
        for pair in range(starts[at], starts[at + 1]):
            juror = jurors[pair]
            saving += (due_seats[at] if juror == candidate else seats[juror]) * max(left[juror] - offers[pair], 0.0)
        best, most, tried = at if saving > most else best, max(saving, most), tried + 1
        if tried == trials:
            for pair in range(starts[best], starts[best + 1]):
                left[jurors[pair]] = min(left[jurors[pair]], offers[pair])
            chosen[count], count, tried, most = candidates[best], count + 1, 0, -1.0
            if count == len(chosen):
                break
    return count


def _round(
    points: Points[Form], distances: Array, had: int, wanted: int, trials: int, random: np.random.Generator
) -> Ids:
    """From one to `wanted` more centres. Empty if every row is at a centre already."""
    reach = np.where(points.votes > 0, distances, 0)
    if not (farthest := reach.max()):
        return np.empty(0, np.int64)
    if farthest == math.inf:
        raise OverflowError
    asked = trials * (wanted + wanted // 4 + 1)
    ample = max(_USUAL_JURORS, _JURORS_PER_CENTRE * (had + wanted)) if had > 1 else 0
    size = max(_FEWEST_JURORS, min(ample, len(distances) // 10))
    masses = points.votes * points.losses(reach / farthest)
    draws = _draw(masses, max(size, asked), random)
    rows, places, seats = np.unique(draws, return_inverse=True, return_counts=True)
    found = points.within_reach(draws[:asked], rows, distances)
    offers = points.losses(found.distances / distances[rows][found.queries])
    jury = Jury(seats, np.ones(len(rows)), np.searchsorted(found.rows, np.arange(asked + 1)), found.queries, offers)
    due_seats, chosen = masses[draws[:asked]] * (len(draws) / masses.sum()), np.empty(wanted, np.int64)
    return rows[chosen[: _choose(places[:asked], random.random(asked), due_seats, jury, trials, chosen)]]


def plus_plus(points: Points[Form], count: int, random: np.random.Generator) -> Ids:
    trials, distances = 2 + int(math.log(count)), np.full(len(points.votes), math.inf)
    chosen = newest = _draw(points.votes if points.votes.any() else points.weights, 1, random)
    while len(chosen) < count and len(newest):
        points.assign(points.centres_at(newest))
        np.minimum(distances, points.distances(), out=distances)
        wanted = min(max(len(chosen), _FIRST_ROUND), _LONGEST_ROUND, count - len(chosen))
        newest = _round(points, distances, len(chosen), wanted, trials, random)
        chosen = np.append(chosen, newest)
    return np.resize(chosen, count)
