"""The `gougu` command. Each subcommand imports the library only when it runs, so that `--help` is quick."""

import gc
import io
import sys
from collections.abc import Callable

import typer

from gougu.cli import (
    cluster,
    console,
    dedupe,
    doctor,
    evaluate,
    example,
    fix,
    index,
    info,
    options,
    pairs,
    recommend,
    search,
    thresholds,
)


def _commands(summary: str, *commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    for command in commands:
        group.command()(options.with_groups(command))
    return group


app = _commands(
    "Vector similarity: search, index, deduplicate, cluster, recommend and diagnose.",
    *(search.search, pairs.pairs, dedupe.dedupe, thresholds.thresholds, cluster.cluster),
    *(recommend.recommend, evaluate.evaluate, doctor.doctor, fix.fix, example.example, info.info),
)
app.add_typer(
    _commands(
        "Build, change and inspect an index file, which `gougu search` reads.",
        index.build,
        index.add,
        index.remove,
        index.info,
    ),
    name="index",
)


def run() -> None:
    """`main`, for a process of its own."""
    # Importing and compiling make millions of objects that stay, and collecting among them takes a fifth of the start.
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()


def main() -> None:
    console.announce()
    # What the terminal cannot show is escaped, rather than a reason to fail.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gougu")
    except (ValueError, OSError, MemoryError) as error:
        console.note(f"error: {console.describe(error)}")
        sys.exit(1)
