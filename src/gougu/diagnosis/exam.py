"""What the checks share, and where they put what they find."""

from dataclasses import dataclass, field, replace

import numpy as np

from gougu.backends.blocks import Step
from gougu.diagnosis.model import Intent
from gougu.diagnosis.pipeline import NO_ROW, Comparison, K, Results
from gougu.diagnosis.queries import Queries
from gougu.diagnosis.report import SEVERITIES, Example, Finding, Hit, Severity, percent
from gougu.diagnosis.source import Source, Texts
from gougu.diagnosis.survey import Survey
from gougu.kernels.rows import Array, Ids

_LONGEST_TEXT = 120
_UNMEASURED = 0.01  # where a harm that cannot be measured ranks
_GRAVE, _NOTICEABLE = 0.25, 0.02  # shares of the top results that are lost


def severity_of(comparison: Comparison, at_least: Severity = "info") -> Severity:
    lost = comparison.harm.membership
    return "error" if lost >= _GRAVE else "warning" if lost >= _NOTICEABLE else at_least


def intruders(comparison: Comparison) -> Ids:
    """Rows that were returned and should not have been, the most often returned first."""
    returned = comparison.before.rows
    rows, counts = np.unique(returned[~comparison.is_right & (returned != NO_ROW)], return_counts=True)
    return rows[np.argsort(-counts, kind="stable")]


@dataclass
class Exam:
    source: Source
    survey: Survey
    intent: Intent
    texts: Texts | None
    queries: Queries  # those of the pipeline that is being compared
    prepare: Step  # from the application's vectors to those that are measured
    is_metric_assumed: bool = False
    findings: list[Finding] = field(default_factory=list)
    sampled: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def count(self, rows: Ids) -> str:
        """As in "8 rows (0.1%) are"."""
        share = percent(len(rows) / len(self.survey.lengths))
        return f"1 row ({share}) is" if len(rows) == 1 else f"{len(rows):,} rows ({share}) are"

    def report(
        self, code: str, severity: Severity, rows: Ids | Queries, message: str, fix: str, comparison: Comparison | None
    ) -> None:
        if isinstance(rows, Queries):
            named = rows.places, rows.names, not rows.are_stored
        else:
            named = rows, self.source.ids(rows), False
        harm, example = (comparison.harm, self._example(comparison)) if comparison else (None, None)
        self.findings.append(Finding(code, severity, *named, message, fix, harm, example))

    def _with_causes_first(self, findings: list[Finding]) -> list[Finding]:
        """Zero rows are near all others, which spoils an index as it is built."""
        cause = next(
            (
                each
                for each in findings
                if each.code == "zero-vectors" and each.severity != "info" and not each.names_queries
            ),
            None,
        )
        effect = next((each for each in findings if each.code == "low-recall" and each.severity != "info"), None)
        if not (cause and effect):
            return findings
        rebuild = (
            "The index was built with zero rows in it, and deleting them does not mend that: "
            "build it again without them."
        )
        worse = min(cause, effect, key=findings.index)
        pair = [
            replace(cause, severity=worse.severity, fix=f"{cause.fix} {rebuild}"),
            replace(effect, fix=f"{rebuild} {effect.fix}"),
        ]
        rest = [each for each in findings if each not in (cause, effect)]
        return rest[: findings.index(worse)] + pair + rest[findings.index(worse) :]

    def ranked(self) -> list[Finding]:
        def rank(finding: Finding) -> tuple[int, bool, float]:
            is_trivial = finding.severity == "info" and finding.code == "duplicates"
            return (
                SEVERITIES.index(finding.severity),
                is_trivial,
                -(finding.harm.overall if finding.harm else _UNMEASURED),
            )

        return self._with_causes_first(sorted(self.findings, key=rank))

    def _texts(self, rows: Ids) -> list[str | None]:
        texts = self.texts.read(rows) if self.texts else [None] * len(rows)
        return [text[:_LONGEST_TEXT] + "…" if text and len(text) > _LONGEST_TEXT else text for text in texts]

    def _hits(self, results: Results, query: int, is_shared: Array) -> list[Hit]:
        places = np.flatnonzero(results.rows[query] != NO_ROW)[:K]
        rows, scores = results.rows[query, places], results.scores[query, places]
        lines = self.source.ids(rows).tolist(), self._texts(rows), scores.tolist(), is_shared[places].tolist()
        return [
            Hit(id, text, None if np.isnan(score) else score, shared)
            for id, text, score, shared in zip(*lines, strict=True)
        ]

    def _example(self, comparison: Comparison) -> Example:
        query, before, after = comparison.telling_query(), comparison.before, comparison.after
        name = str(self.queries.names[query])[:_LONGEST_TEXT]
        if self.queries.are_stored:
            [text] = self._texts(self.queries.places[[query]])
            name = f"row {name}" + (f", {text}" if text else "")
        was_returned = np.isin(after.rows[query], before.rows[query])
        return Example(
            name, self._hits(before, query, comparison.is_right[query]), self._hits(after, query, was_returned)
        )
