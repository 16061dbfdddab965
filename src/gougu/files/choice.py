"""Decides which of a table's columns are the ids and the vectors, or says why it cannot."""

import fnmatch
import re
from collections.abc import Sequence

from gougu.files import cells
from gougu.files.contents import Contents

_ID = re.compile(r"(.*[_ .-])?(ids?|ID|Id|IDs)|.*[a-z](Id|ID)")
_INDEX = re.compile(r"unnamed: [\d._]+|__index_level_\d+__|index", re.IGNORECASE)  # as pandas saves its own
_NUMBERED_ENOUGH = 8


def listed(names: Sequence[object]) -> str:
    shown = [*map(repr, names[:6]), f"... {len(names) - 8} more ...", *map(repr, names[-2:])]
    return ", ".join(map(repr, names) if len(names) <= 12 else shown) or "none"


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    """The columns that a name, a pattern such as x*, a range such as a:z, or a list of those stands for."""

    def among(name: str) -> list[str]:
        alike = [each for each in names if each.strip().casefold() == name.strip().casefold()]
        return [name] if name in names else alike[:1]

    def expand(part: str) -> list[str]:
        first, _, last = (among(side) for side in part.partition(":"))
        spanned = names[names.index(first[0]) : names.index(last[0]) + 1] if first and last else []
        pattern = part.strip().casefold()
        return among(part) or list(spanned) or [each for each in names if fnmatch.fnmatchcase(each.casefold(), pattern)]

    parts = [among(wanted)] if among(wanted) else [expand(part) for part in wanted.split(",")]
    return list(dict.fromkeys(name for part in parts for name in part)) if all(parts) else []


def one_column(option: str, wanted: str, names: Sequence[str]) -> str:
    found = matching(wanted, names)
    if len(found) != 1:
        raise ValueError(f"{option} must name one column, and {wanted!r} does not; the columns are: {listed(names)}")
    return found[0]


def id_column(contents: Contents, wanted: str | None) -> str | None:
    names = contents.table.columns
    if wanted is not None:
        return one_column("--id", wanted, names)
    likely = *matching("id", names), *matching("ids", names), *contents.index_names, *matching("Unnamed: 0", names)
    return next((name for name in likely if not contents.table[name].dtype.is_nested()), None)


def _numeric_choices(numeric: list[str]) -> list[list[str]]:
    """A long numbered run, such as pixel1 to pixel784, may or may not belong with the numbers beside it."""
    runs: dict[str, list[str]] = {}
    for name in numeric:
        if name[-1:].isdigit():
            runs.setdefault(name.rstrip("0123456789"), []).append(name)
    long_runs = [run for run in runs.values() if _NUMBERED_ENOUGH <= len(run) < len(numeric)]
    return [*long_runs, numeric] if numeric else []


def _as_option(choice: list[str], names: list[str]) -> str:
    for short in (choice[0].rstrip("0123456789") + "*", f"{choice[0]}:{choice[-1]}"):
        if len(choice) > 3 and matching(short, names) == choice:
            return short
    return ",".join(choice)


def vector_columns(contents: Contents, wanted: str | Sequence[str] | None, id_name: str | None) -> list[str]:
    """One array or column of vectors, or several columns of numbers."""
    table, is_text = contents.table, contents.is_text
    names = [*contents.arrays, *table.columns]
    if wanted is not None:
        parts = [wanted] if isinstance(wanted, str) else list(wanted)
        found = [matching(part, [name for name in names if name != id_name or name == part]) for part in parts]
        if not found or not all(found):
            raise ValueError(f"--vector names {wanted!r}, but the columns are: {listed(names)}")
        return list(dict.fromkeys(name for part in found for name in part))

    choices = [[name] for name in contents.arrays]
    if not choices:
        if table.is_empty():
            raise ValueError("it has no rows" if table.width else "it has no 2-D array")
        labels = {id_name, *contents.index_names}
        others = [table[name] for name in table.columns if name not in labels and not _INDEX.fullmatch(name)]
        numeric = {each.name: each for each in others if cells.holds_numbers(each, is_text)}
        measured = [name for name, each in numeric.items() if not (_ID.fullmatch(name) or cells.holds_codes(each))]
        rest = [each for each in others if each.name not in numeric]
        choices = [[each.name] for each in rest if cells.holds_vectors(each, surely=bool(measured))]
        choices = choices or _numeric_choices(measured)
    if not choices:
        raise ValueError(
            f"it has no vectors and no columns of numbers; name a column of text with --text, among: {listed(names)}"
        )
    if len(choices) > 1:
        options = listed([_as_option(choice, names) for choice in choices])
        raise ValueError(f"several things in it could be the vectors; choose one with --vector: {options}")
    return choices[0]
