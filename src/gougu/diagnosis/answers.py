"""What the application's search returns, from calling it or from a log."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gougu.diagnosis.pipeline import NO_ROW, Results
from gougu.diagnosis.queries import Queries, stored_rows
from gougu.diagnosis.source import Source
from gougu.files import cells, choice, formats
from gougu.files.contents import Hints
from gougu.kernels.rows import Array, Ids, dense, working_type

Line = tuple[list[Any], list[Any]]  # one query's ids, and their scores or None
_LONGEST_LINE = 100
_LOG_COLUMNS = {
    "query": ("query", "query_id", "qid"),
    "id": ("id", "ids", "doc_id", "docid"),
    "score": ("score", "scores", "similarity", "similarities", "distance", "distances", "_distance"),
}


@dataclass(frozen=True, eq=False)
class Answers:
    queries: Queries
    results: Results
    strangers: list[Any]  # ids that were returned, and that the source lacks
    has_scores: bool
    meaning: str | None = None  # "similarity" or "distance", if a log's column says so


def rows_with_ids(source: Source, ids: Sequence[Any]) -> Ids:
    return _places(source.contents.ids, ids)


def _places(known: Array, wanted: Sequence[Any]) -> Ids:
    """Ids are compared as text, since a log cannot say whether 7 is a number."""
    spelt = pl.Series([None if each is None else str(each) for each in wanted], dtype=pl.String)
    own = cells.whole_ids(pl.Series(known.tolist() if known.dtype.hasobject else known))
    if own.dtype.is_integer():
        spelt = spelt.str.strip_suffix(".0").cast(own.dtype, strict=False)
    table = own.cast(spelt.dtype).to_frame("id").with_row_index("row").filter(pl.col("id").is_in(spelt.implode()))
    found = spelt.to_frame("id").join(table.unique("id", keep="first"), "id", "left", maintain_order="left")
    return found["row"].cast(pl.Int64).fill_null(NO_ROW).to_numpy()


def _flat(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    return _flat(values[0]) if len(values) == 1 and np.ndim(values[0]) == 1 else values


def _as_line(returned: Any) -> Line:
    """From (ids, scores), a list of (id, score), ids alone, or `Neighbors`."""
    if hasattr(returned, "ids") and hasattr(returned, "distances"):
        returned = returned.ids, returned.distances
    if not hasattr(returned, "__len__") or isinstance(returned, dict | str):
        raise ValueError(f"search must return (ids, scores), not {type(returned).__name__}")
    if len(returned) and isinstance(returned[0], dict):
        if "id" not in returned[0]:
            raise ValueError("search must return (ids, scores), or records with the keys 'id' and 'score'")
        returned = [(each["id"], each.get("score", each.get("distance"))) for each in returned]
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2 and np.ndim(returned[0]) > 0
    if is_pair and not (isinstance(returned, list) and isinstance(returned[0], tuple)):
        ids, scores = _flat(returned[0]), None if returned[1] is None else _flat(returned[1])
    elif len(returned) and isinstance(returned[0], tuple | list) and len(returned[0]) == 2:
        ids, scores = map(list, zip(*returned, strict=True))
    else:
        ids, scores = _flat(returned), None
    if any(isinstance(each, float) and not each.is_integer() for each in ids):
        raise ValueError("search must return ids first and then scores; FAISS returns them the other way round")
    if scores is not None and len(scores) != len(ids):
        raise ValueError(f"search returned {len(ids)} ids and {len(scores)} scores; return a score for each id")
    return ids, [None] * len(ids) if scores is None else scores


def _gathered(source: Source, queries: Queries, lines: list[Line], k: int, meaning: str | None = None) -> Answers:
    ids = [each for line, _ in lines for each in line[:k]]
    found = rows_with_ids(source, ids)
    strangers = [id for id, row in zip(ids, found, strict=True) if row == NO_ROW and str(id) not in ("-1", "None")]
    if strangers and (found == NO_ROW).all():
        example = source.ids(np.zeros(1, np.int64))[0]
        raise ValueError(
            f"the search returns ids such as {strangers[0]!r}, but the source's are like {example}; "
            "pass a source with the same ids"
        )
    results = Results(np.full((len(lines), k), NO_ROW), np.full((len(lines), k), np.nan))
    for at, own in enumerate(np.split(found, np.cumsum([len(line[:k]) for line, _ in lines])[:-1])):
        firsts = np.sort(np.unique(own, return_index=True)[1])
        kept = firsts[own[firsts] != NO_ROW]
        results.rows[at, : len(kept)], results.scores[at, : len(kept)] = own[kept], np.array(lines[at][1], float)[kept]
    return Answers(
        queries, results, strangers, any(each is not None for _, scores in lines for each in scores), meaning
    )


def ask(source: Source, search: Callable[[Array, int], Any], queries: Queries, k: int) -> Answers:
    vectors = (dense(queries.vectors[np.array([at])])[0] for at in range(len(queries)))
    return _gathered(source, queries, [_as_line(search(each.astype(working_type(each)), k)) for each in vectors], k)


def _log_table(log: Any, hints: Hints) -> pl.DataFrame:
    if isinstance(log, str | os.PathLike):
        with formats.opened(Path(log), hints) as contents:
            return contents.table
    if hasattr(log, "iloc"):
        return pl.DataFrame({str(name): log[name].tolist() for name in log.columns})
    return pl.DataFrame(log)


def _logged_lines(table: pl.DataFrame, hints: Hints) -> tuple[list[Any], list[Line], str | None]:
    """Each query's name and line, and what the scores are called."""
    found = {
        role: [name for each in names for name in choice.matching(each, table.columns)]
        for role, names in _LOG_COLUMNS.items()
    }
    if not (found["query"] and found["id"]):
        raise ValueError(
            f"a log needs the columns query and id, and may have rank and score; it has: {choice.listed(table.columns)}"
        )
    scored = found["score"][:1]
    if table[found["id"][0]].dtype.is_nested():
        table = table.explode(found["id"][0], *scored)
    for rank in choice.matching("rank", table.columns):
        table = table[np.argsort(cells.numbers(table[[rank]], hints.decimal).to_numpy()[:, 0], kind="stable")]
    lines = pl.DataFrame({role: table[found[role][0]] for role in ("query", "id")}).with_columns(score=None)
    if scored:
        scores = cells.gaps_as_nan(table[scored[0]], False).to_frame("score")
        lines = lines.with_columns(cells.numbers(scores, hints.decimal)["score"])
    grouped = (
        lines.with_columns(pl.col(pl.String).str.strip_chars())
        .group_by("query", maintain_order=True)
        .agg("id", "score")
    )
    meaning = next((word for word in ("similarity", "distance") if scored and word[:7] in scored[0].lower()), None)
    return grouped["query"].to_list(), grouped.select("id", "score").rows(), meaning


def from_log(source: Source, log: Any, queries: Queries | None, sample: int, hints: Hints) -> Answers:
    """A table with a row for each result, or the (ids, scores) of all the queries, as a batch search returns them."""
    meaning = None
    if hasattr(log, "ids") and hasattr(log, "distances"):
        log = log.ids, log.distances
    if isinstance(log, tuple) or (isinstance(log, list) and log and not isinstance(log[0], dict)):
        lines = [_as_line(each) for each in (zip(*log, strict=True) if isinstance(log, tuple) else log)]
        if queries is None or len(lines) != len(queries):
            raise ValueError(f"search holds results for {len(lines):,} queries; pass just those as queries=")
        places = np.arange(len(lines))
    else:
        names, lines, meaning = _logged_lines(_log_table(log, hints), hints)
        places = _places(queries.names, names) if queries else rows_with_ids(source, names)
        if not len(places):
            raise ValueError("the log has no rows")
        if (places == NO_ROW).any():
            where = "among the queries" if queries else "the id of a stored row; pass the queries too"
            raise ValueError(f"the log has the query {names[int(places.argmin())]!r}, which is not {where}")
    picks = np.sort(np.random.default_rng(0).permutation(len(lines))[:sample])
    asked = queries[places[picks]] if queries else stored_rows(source, places[picks])
    k = min(max(max(len(ids) for ids, _ in lines), 1), _LONGEST_LINE)
    return _gathered(source, asked, [lines[at] for at in picks], k, meaning)
