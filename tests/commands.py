"""Runs commands in this process."""

import io
import logging
import sys
from pathlib import Path

import polars as pl
import pytest

from gougu import cli, example

PEOPLE = "id,name,age,income\n007,ann,30,52000\nb,bo,31,90000\nc,cy,70,52001\nd,=cmd(),30,52000\n"


@pytest.fixture
def gougu(tmp_path, monkeypatch, capsys):
    """Runs a command, and returns what it printed: the CSV as a table, and the messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    Path("people.csv").write_text(PEOPLE)
    pl.DataFrame({"Text": example.texts()}).write_csv("texts.csv")

    def run(line, *more, status=0, as_text=False):
        monkeypatch.setattr(sys, "argv", ["gougu", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        if as_text:
            return printed.out, printed.err
        return pl.read_csv(io.StringIO(printed.out)) if printed.out else None, printed.err

    yield run
    for name in ("compile", "files", "search"):
        logging.getLogger(f"gougu.{name}").handlers.clear()
