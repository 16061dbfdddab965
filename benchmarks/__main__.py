"""Runs the benchmarks. To add rows, give a module a `races()` and list it in `SUITES`."""

import argparse
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    blas,
    clustering,
    diagnosis,
    exact_search,
    footprint,
    indexes,
    measuring,
    preparing,
    race,
    recommending,
    sparse_search,
    streaming,
    survey,
)
from gougu.kernels import isa, pool

SUITES = {
    "Exact search": exact_search,
    "Measuring": measuring,
    "Sparse search": sparse_search,
    "Preprocessing and files": preparing,
    "Clustering": clustering,
    "Index": indexes,
    "Recommending": recommending,
    "Doctor": diagnosis,
    "Large data": streaming,
    "Other inputs": survey,
}
_SPECIALISTS = (
    "similaripy",
    "sparse_dot_topn",
    "superkmeans",
    "rabitqlib",
    "hnswlib",
    "usearch",
    "scann",
    "pykdtree",
    "implicit",
    "scikit-surprise",
)
_FOOTPRINT = "Start-up and memory"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
MARKER = "<!-- Everything below is written by `python3 run.py bench`. -->"


def _machine() -> str:
    packages = ", ".join(
        f"{name} {version(name)}"
        for name in ("numba", "numpy", "scipy", "polars", "faiss-cpu", "scikit-learn", *_SPECIALISTS)
    )
    return (
        f"Measured on {pool.thread_count()} threads of a `{isa.host().cpu}` CPU, with the `{isa.in_use().name}` "
        f"tile. Python {platform.python_version()}, {packages}."
    )


def _section(title: str, header: str, rows: Iterable[str]) -> str:
    lines = [f"## {title}", "", header]
    for row in rows:
        print(row, flush=True)
        lines.append(row)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 run.py bench", description="Time gougu beside its rivals.")
    parser.add_argument("only", nargs="?", help="run just the rows that match this pattern, and leave the docs alone")
    parser.add_argument("--section", choices=[*SUITES, _FOOTPRINT], help="run and rewrite just this table")
    given = parser.parse_args()
    blas.check()
    method, _, written = PAGE.read_text(encoding="utf-8").partition(MARKER)
    tables = {text.partition("\n")[0]: f"## {text.strip()}" for text in written.split("\n## ")[1:]}
    for title, suite in SUITES.items():
        if given.section in (None, title):
            chosen = [each for each in suite.races() if re.search(given.only or "", f"{each.work} {each.data}")]
            tables[title] = _section(title, race.HEADER, (each.run() for each in chosen))
    if given.only is None:
        if given.section in (None, _FOOTPRINT):
            tables[_FOOTPRINT] = _section(_FOOTPRINT, footprint.HEADER, footprint.rows())
        sections = [tables[title] for title in (*SUITES, _FOOTPRINT) if title in tables]
        PAGE.write_text("\n\n".join([method + MARKER, _machine(), *sections]) + "\n", encoding="utf-8")


if __name__ == "__main__":  # Dask's workers import this module again
    main()
