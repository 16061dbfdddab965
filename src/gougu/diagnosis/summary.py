"""A report, for a terminal."""

import io
from itertools import zip_longest

from rich.console import Console, Group, RenderableType
from rich.table import Table

from gougu.diagnosis.report import Example, Finding, Hit, Report
from gougu.text.terminal import plain

_COLOURS = {"error": "bold red", "warning": "bold yellow", "info": "bold blue"}
_SHOWN_HITS = 5


def _labelled(lines: dict[str, RenderableType], width: int = 9) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", min_width=width, no_wrap=True)
    table.add_column(overflow="fold")
    for label, line in lines.items():
        table.add_row(f"  {label}", plain(line) if isinstance(line, str) else line)
    return table


def _hit(hit: Hit | None) -> RenderableType:
    if hit is None:
        return ""
    score = "" if hit.score is None else f" ({hit.score:.4g})"
    return plain(f"{' ' if hit.is_shared else '*'} {hit.id}{score} {hit.text or ''}", "" if hit.is_shared else "bold")


def _example(example: Example) -> Group:
    table = Table.grid(padding=(0, 3), expand=True)
    for _ in range(2):
        table.add_column(no_wrap=True, ratio=1)
    table.add_row("  now (* is not in both)", "  repaired", style="dim")
    for before, after in zip_longest(example.before[:_SHOWN_HITS], example.after[:_SHOWN_HITS]):
        table.add_row(_hit(before), _hit(after))
    return Group(plain(example.query), table)


def _finding(finding: Finding) -> Group:
    lines: dict[str, RenderableType] = {"what": finding.message}
    if finding.severity != "info":
        lines |= {"queries" if finding.names_queries else "rows": finding.named_rows} if len(finding.rows) else {}
        lines |= {"harm": str(finding.harm or "cannot be measured")}
        if finding.example and finding.harm and finding.harm.overall:
            lines |= {"query": _example(finding.example)}
        lines |= {"fix": finding.fix}
    return Group("", plain(f"{finding.severity}: {finding.code}", _COLOURS[finding.severity]), _labelled(lines))


def summary(report: Report) -> Group:
    remarks = [
        Group("", plain(title, "bold"), *(_labelled({"-": line}, 0) for line in lines))
        for title, lines in report.remarks.items()
    ]
    head = plain(report.source, "bold"), _labelled(dict(report.facts))
    verdict = plain(f"{report.verdict}.", "bold green" if report.ok and not report.unreachable else "bold red")
    return Group(*head, *map(_finding, report.findings), *remarks, "", verdict)


def as_text(report: Report) -> str:
    text = io.StringIO()
    Console(file=text, width=110, color_system=None, force_jupyter=False).print(summary(report))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
