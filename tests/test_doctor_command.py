"""`gougu doctor` and `gougu fix`."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import gougu as gg
from gougu import example
from gougu.files.tables import WRITERS

RAW = np.load(example.VECTORS).astype(np.float32)[:120, :48]
UNIT = gg.normalize(RAW)


def save(table, name):
    with Path(name).open("wb") as file:
        WRITERS[Path(name).suffix]([table], file)


def broken(as_columns=False):
    rows = RAW.copy()
    rows[3], rows[5, 1] = 0, np.nan
    vectors = (
        {f"x{at}": column for at, column in enumerate(rows.T)} if as_columns else {"v": pl.Series(rows).arr.to_list()}
    )
    return pl.DataFrame({"id": [f"{row:04}" for row in range(120)], **vectors, "text": example.texts()[:120]})


def test_exit_codes_and_reports(gougu):
    np.save("raw.npy", RAW)
    np.save("nearly.npy", np.vstack([RAW, 0 * RAW[0]]))
    assert "No errors or warnings" in gougu("doctor raw.npy -m cosine", as_text=True)[0]
    shown, _ = gougu("doctor raw.npy -m dot -o r.html -o r.json", status=1, as_text=True)
    printed, _ = gougu("doctor raw.npy -m dot --json --fail-on never", as_text=True)
    assert json.loads(printed) == json.loads(Path("r.json").read_text())
    assert "norm-spread" in shown
    assert "norm-spread" in Path("r.html").read_text("utf-8")
    gougu("doctor nearly.npy -m cosine", status=1, as_text=True)
    gougu("doctor nearly.npy -m cosine --fail-on error", as_text=True)
    for line in (
        "absent.npy",
        "raw.npy -m l2",
        "raw.npy -m cosine --model ./absent",
        "raw.npy -o r.txt",
        "raw.npy --embed",
    ):
        gougu(f"doctor {line}", status=2, as_text=True)


def test_what_search_writes_is_a_log_and_an_index_is_a_source(gougu):
    save(broken().slice(6), "data.parquet")
    save(broken().slice(50, 20).with_columns("q" + pl.col("id")), "queries.csv")
    gougu("index build data.parquet -m cosine -o data.gougu")
    gougu("search data.parquet -m cosine -o own.csv")
    gougu("search data.parquet queries.csv -m dot -o log.csv")
    for line in ("data.gougu", "data.parquet -m cosine --log own.csv"):
        assert json.loads(gougu(f"doctor {line} --json", as_text=True)[0])["facts"]["recall"] == "1.000 at k=10"
    printed, _ = gougu(
        "doctor data.parquet -m cosine --queries queries.csv --log log.csv --json", status=1, as_text=True
    )
    assert json.loads(printed)["findings"][0]["code"] == "metric-mismatch"


@pytest.mark.parametrize("as_columns", [False, True])
@pytest.mark.parametrize("suffix", WRITERS)
def test_fix_keeps_every_column_and_sets_bad_rows_aside(gougu, suffix, as_columns):
    table = broken(as_columns)
    save(table.fill_nan(None) if as_columns else table, f"in{suffix}")
    before = Path(f"in{suffix}").read_bytes()
    shown, note = gougu(f"fix in{suffix} -m dot -o out{suffix} --rejects bad.parquet", as_text=True)
    assert "No errors or warnings" in shown
    assert "set 2 aside" in note
    fixed = gg.read_vectors(f"out{suffix}")
    assert fixed.table.columns == table.columns
    assert fixed.table["id", "text"].equals(table["id", "text"][np.delete(np.arange(120), [3, 5])])
    np.testing.assert_allclose(fixed.vectors, np.delete(UNIT, [3, 5], 0), atol=1e-6)
    assert pl.read_parquet("bad.parquet")["id", "row", "reason"].rows() == [
        ("0003", 3, "zero-vector"),
        ("0005", 5, "non-finite"),
    ]
    assert Path(f"in{suffix}").read_bytes() == before


@pytest.mark.parametrize("name", ["gaps.parquet", "gaps.csv", "gaps.jsonl"])
def test_missing_vectors_are_findings(gougu, name):
    save(pl.DataFrame({"id": ["a", "b", "c", "d", "e"], "v": [None, [1.5, 2.0], [], [2.0, None], [3.0, 1.0]]}), name)
    assert gg.doctor(name, metric="cosine").findings[0].ids.tolist() == ["a", "c", "d"]


@pytest.mark.parametrize("cell", ["n/a", "#N/A", "#DIV/0!", "NULL", "?"])
def test_a_spreadsheets_gaps_are_set_aside(gougu, cell):
    Path("in.csv").write_text(f"id,x,y\na,3,4\nb,{cell},1\nc,0,2\n")
    gougu("fix in.csv -m cosine -o out.csv", as_text=True)
    assert pl.read_csv("out.csv").rows() == [("a", 0.6, 0.8), ("c", 0, 1)]
    assert pl.read_csv("out.rejects.csv")["id"].to_list() == ["b"]


def test_half_precision_is_normalised_before_it_is_cast(gougu):
    np.save("half.npy", (1000 * UNIT).astype(np.float16))
    gougu("fix half.npy -m dot -o out.npy", as_text=True)
    assert np.load("out.npy").dtype == np.float16
    np.testing.assert_allclose(np.load("out.npy"), UNIT, atol=1e-3)
    assert not list(Path().glob("*rejects*"))


def test_lengths_that_carry_meaning_are_kept(gougu):
    save(broken(), "in.parquet")
    gougu("fix in.parquet -m dot --trained-for dot -o out.parquet", as_text=True)
    np.testing.assert_array_equal(gg.read_vectors("out.parquet").vectors, np.delete(RAW, [3, 5], 0))
    assert len(pl.read_parquet("out.rejects.parquet")) == 2


def test_sparse_rows_stay_sparse(gougu):
    sparse.save_npz("in.npz", sparse.csr_array([[3.0, 4, 0], [0, 0, 0], [0, 2, 0]]))
    gougu("fix in.npz -m dot -o out.npz", as_text=True)
    assert sparse.load_npz("out.npz").toarray().tolist() == [[0.6, 0.8, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.parquet -o in.parquet", "also an input"),
        ("in.parquet -o out.npy", "would lose the ids"),
        ("big.npy -o out.npy --no-normalize --dtype float16", "does not fit in float16"),
    ],
)
def test_fix_refuses_to_lose_anything(gougu, line, message):
    save(broken(), "in.parquet")
    np.save("big.npy", 1e6 * RAW)
    assert message in gougu(f"fix {line}", status=2)[1]
    assert not list(Path().glob("out*"))
