"""The `gougu` command. Each subcommand imports the library only when it runs, so that `--help` is quick."""

import io
import sys

import typer

from gougu.cli import cluster, console, dedupe, example, index, info, options, pairs, search, thresholds

app = typer.Typer(
    help="Vector similarity: search, deduplicate and cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_COMMANDS = (
    search.search,
    pairs.pairs,
    dedupe.dedupe,
    thresholds.thresholds,
    cluster.cluster,
    example.example,
    info.info,
)
for command in _COMMANDS:
    app.command()(options.with_groups(command))

_index_app = typer.Typer(help="Build, change and inspect an index file. `gougu search` reads it.", no_args_is_help=True)
for command in (index.build, index.add, index.remove, index.info):
    _index_app.command()(options.with_groups(command))
app.add_typer(_index_app, name="index")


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
