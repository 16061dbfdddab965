"""The command, as a process."""

import io
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import gougu as gg
from gougu import example
from gougu.kernels import isa
from gougu.storage import atomic
from tests import data
from tests.processes import python

ROWS = data.make("plain", 400, 48)


def gougu(*arguments, **options):
    return python("-m", "gougu", *arguments, **options)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", ROWS)
    np.save("queries.npy", ROWS[:2] + 1)


def assert_holds(table, found):
    queries, k = found.ids.shape
    assert table.columns == ["query", "rank", "id", "distance", "similarity"]
    assert table.select("query", "rank").rows() == [(query, rank + 1) for query in range(queries) for rank in range(k)]
    for column, expected in zip(table[:, 2:], (found.ids, found.distances, found.similarities), strict=True):
        np.testing.assert_array_equal(column, expected.ravel())


def test_a_pipe_gets_csv_with_every_digit():
    done = gougu("search", "data.npy", "queries.npy", "--metric", "minkowski", "--p", 3, "-k", 4)
    assert_holds(pl.read_csv(io.StringIO(done.stdout)), gg.knn(ROWS, ROWS[:2] + 1, k=4, metric=gg.minkowski(3)))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", pl.read_csv),
        ("out.TSV", lambda path: pl.read_csv(path, separator="\t")),
        ("out.parquet", pl.read_parquet),
        ("out.arrow", pl.read_ipc),
        ("out.jsonl", pl.read_ndjson),
    ],
)
def test_the_extension_picks_the_format(name, read):
    done = gougu("search", "data.npy", "--metric", "cosine", "-o", name, "--verbose")
    assert done.stdout == ""
    assert "8-bit screen" in done.stderr
    assert_holds(read(name), gg.knn(ROWS, metric="cosine"))


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="no terminals on this system")
def test_a_terminal_gets_a_table_and_a_progress_bar():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "gougu", "search", "data.npy", "--metric", "dot"]
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        while b"a pipe" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"Searching" in shown
    assert b"similarity" in shown
    assert b"first 50 of 4,000 rows" in shown
    assert b"query,rank" not in shown


def test_a_reader_that_leaves_early_causes_no_complaint():
    command = [sys.executable, "-m", "gougu", "search", "data.npy", "--metric", "dot", "-k", "399"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"query,rank")
        process.stdout.close()
        assert b"rror" not in process.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npy", "missing.npy: No such file"),
        ("text.npy", "text.npy: it is not a whole .npy file"),
        ("cut.npy", "cut.npy: it is not a whole .npy file"),
        ("objects.npy", "objects.npy: it is not a whole .npy file"),
        ("data.npy bad.npy -o out.csv", "queries row 1 holds NaN"),
        ("data.npy -o data.npy", "data.npy is also an input"),
        ("data.npy -o out.doc", "end it with .csv"),
        ("data.npy -o nowhere/out.csv", "cannot write nowhere/out.csv"),
        ("data.npy --p 3", "--metric minkowski and --p go together"),
        ("\x1b[2J[red].npy", "\\x1b[2J[red].npy: No such file"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(arguments, message, tmp_path):
    (tmp_path / "text.npy").write_text("1,2\n3,4\n")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "data.npy").read_bytes()[:-5])
    np.save("objects.npy", np.array([{}, {}]))
    np.save("bad.npy", ROWS[:2] * [[1], [np.nan]])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = gougu("search", *arguments.split(), "--metric", "dot", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = [line for line in done.stderr.splitlines() if not line.startswith("Compiling")]
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_and_fail():
        with atomic.replacing(tmp_path / "data.npy") as file:
            file.write(b"half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_and_fail()
    np.testing.assert_array_equal(np.load("data.npy"), ROWS)
    assert len(list(tmp_path.iterdir())) == 2


def test_the_example_says_when_it_compiles_and_crosses_languages(tmp_path):
    first, second = (gougu("example", "suitcase", GOUGU_CACHE_DIR=tmp_path / "cache") for _ in range(2))
    assert first.stderr.count("Compiling") == 1
    assert "Compiling" not in second.stderr
    assert "行李" in first.stdout
    assert len(example.texts()) == len(np.load(example.VECTORS)) == 300


def test_info_names_the_instruction_set():
    assert f"instruction set: {isa.in_use().name}\n" in gougu("info").stdout
