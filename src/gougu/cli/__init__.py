"""The `gougu` command. Each subcommand imports the library only when it runs, so that `--help` is quick."""

import sys

import typer

from gougu.cli import console, example, info, search

app = typer.Typer(
    help="Exact vector similarity search.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (search.search, example.example, info.info):
    app.command()(command)


def main() -> None:
    console.announce_compiling()
    try:
        app(prog_name="gougu")
    except (ValueError, OSError, MemoryError) as error:
        console.note(f"error: {console.describe(error)}")
        sys.exit(1)
