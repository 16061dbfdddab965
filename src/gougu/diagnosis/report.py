"""What the doctor returns."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from gougu.kernels.rows import Array, Ids
from gougu.storage.atomic import replacing

Severity: TypeAlias = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = "error", "warning", "info"
FORMATS = ".html", ".json"

_ROWS_IN_WORDS, _ROWS_IN_JSON = 8, 10_000


def percent(share: float) -> str:
    return "0%" if not share else "under 0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


@dataclass(frozen=True)
class Harm:
    """Three shares from 0 to 1, averaged over the queries."""

    membership: float  # of the right top 10, those that are lost
    order: float  # of the pairs among the rest, those that are the wrong way round
    scores: float  # of the scores, those that are off by more than 1%

    @property
    def overall(self) -> float:
        return self.membership + self.order / 2 + self.scores / 4

    def __str__(self) -> str:
        shares = percent(self.membership), percent(self.order), percent(self.scores)
        return "{} of the top results lost, {} of pairs out of order, {} of scores off".format(*shares)


@dataclass(frozen=True)
class Hit:
    id: Any
    text: str | None
    score: float | None
    is_shared: bool  # it belongs in both lists


@dataclass(frozen=True)
class Example:
    """One query's results, with the fault and without."""

    query: str
    before: list[Hit]
    after: list[Hit]


@dataclass(frozen=True, eq=False)
class Finding:
    code: str
    severity: Severity
    rows: Ids = field(repr=False)  # by position, in the order in which the source was read
    ids: Array = field(repr=False)  # the same rows, by the source's own ids
    names_queries: bool = field(repr=False)  # `rows` and `ids` are of the user's queries, which are what is affected
    message: str
    fix: str
    harm: Harm | None  # None if it cannot be measured
    example: Example | None = field(repr=False)

    @property
    def named_rows(self) -> str:
        more = f", and {len(self.ids) - _ROWS_IN_WORDS:,} more" if len(self.ids) > _ROWS_IN_WORDS else ""
        return ", ".join(map(str, self.ids[:_ROWS_IN_WORDS].tolist())) + more

    def to_dict(self) -> dict[str, Any]:
        rows, ids = (each[:_ROWS_IN_JSON].tolist() for each in (self.rows, self.ids))
        parts = {name: part and asdict(part) for name, part in (("harm", self.harm), ("example", self.example))}
        words = {name: getattr(self, name) for name in ("code", "severity", "message", "fix", "names_queries")}
        return words | {"row_count": len(self.rows), "rows": rows, "ids": ids} | parts


@dataclass(frozen=True, eq=False)
class Plot:
    """Histograms over the same bins."""

    title: str
    edges: Array
    shares: dict[str, Array]
    is_logarithmic: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """`findings` come worst first. Print it for a summary, or let a notebook show it."""

    source: str
    facts: dict[str, str]
    findings: list[Finding]
    sampled: list[str]
    unchecked: list[str]
    unreachable: list[str]  # what was asked for and could not be read, such as the model's configuration
    plots: list[Plot]

    @property
    def ok(self) -> bool:
        """Whether there is no error or warning."""
        return all(finding.severity == "info" for finding in self.findings)

    @property
    def verdict(self) -> str:
        counts = {name: sum(each.severity == name for each in self.findings) for name in ("error", "warning")}
        found = " and ".join(f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count)
        return (found or "No errors or warnings") + (", but the check is incomplete" if self.unreachable else "")

    @property
    def remarks(self) -> dict[str, list[str]]:
        sections = {"Could not be reached": self.unreachable, "Sampled": self.sampled, "Not checked": self.unchecked}
        return {title: lines for title, lines in sections.items() if lines}

    def to_dict(self) -> dict[str, Any]:
        head = {"source": self.source, "ok": self.ok, "facts": self.facts}
        notes = {name: getattr(self, name) for name in ("sampled", "unchecked", "unreachable")}
        return head | {"findings": [finding.to_dict() for finding in self.findings]} | notes

    def to_json(self) -> str:
        return json.dumps(_plain(self.to_dict()), indent=2, allow_nan=False, default=str)

    def to_html(self) -> str:
        """One page, which loads nothing and runs nothing."""
        from gougu.diagnosis.page import render

        return render(self, is_whole_page=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As .html or .json."""
        suffix = Path(path).suffix.lower()
        if suffix not in FORMATS:
            raise ValueError(f"cannot tell a format from the name {path}; end it with {' or '.join(FORMATS)}")
        with replacing(Path(path)) as file:
            file.write((self.to_html() if suffix == ".html" else self.to_json()).encode(errors="replace"))

    def _repr_html_(self) -> str:
        from gougu.diagnosis.page import render

        return render(self, is_whole_page=False)

    def __repr__(self) -> str:
        from gougu.diagnosis.summary import as_text

        return as_text(self)


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
