"""A report, as HTML. Every value passes through Jinja's escaping."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from gougu.diagnosis.report import Report, percent


@cache
def _template() -> Template:
    loader = PackageLoader("gougu.diagnosis", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = percent
    return environment.get_template("page.html")


def render(report: Report, *, is_whole_page: bool) -> str:
    return _template().render(report=report, is_whole_page=is_whole_page)
