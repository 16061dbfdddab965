"""Every function and command, on inputs that nothing was tuned to, beside what a user would otherwise write."""

from collections.abc import Iterator

from benchmarks.race import Race
from benchmarks.survey import commands, index, ratings, vectors


def races() -> Iterator[Race]:
    for part in vectors, index, ratings, commands:
        yield from part.races()
