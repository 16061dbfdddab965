"""`search`, `pairs`, `dedupe` and `thresholds` on tables and text, run in this process."""

from pathlib import Path

import h5py
import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gougu as gg
from gougu import cli
from gougu.search import threshold
from tests import data
from tests.commands import PEOPLE


def test_ids_and_other_columns_reach_the_output(gougu):
    Path("asked.csv").write_text("INCOME;Age;id;name\n52000;69;q;zed\n")
    table, messages = gougu("search people.csv asked.csv -m euclidean -k 1")
    assert table.columns == ["query", "rank", "id", "distance", "similarity", "name", "query_name"]
    assert table.drop("similarity").row(0) == ("q", 1, "c", 2**0.5, "cy", "zed")
    assert "the vectors are the columns 'age', 'income'" in messages


def test_a_users_column_never_displaces_one_of_ours(gougu):
    Path("a.csv").write_text("id,key,rank,v\n5,a,first,[1]\n6,b,second,[2]\n")
    table, _ = gougu("search a.csv -m dot --id key")
    assert table.select("query", "rank", "id", "id_2", "rank_2").row(0) == ("a", 1, "b", 6, "second")


def test_the_preprocessing_options_make_a_space(gougu):
    table, _ = gougu("search people.csv -m manhattan --clip 0 0.9 --scale minmax --group age=3 --group 1=1")
    space = gg.Space("manhattan", clip=(0, 0.9), scale="minmax", groups=[(0, 3), (1, 1)])
    assert_array_equal(table["distance"], gg.knn(gg.read_vectors("people.csv").vectors, metric=space).distances.ravel())


def test_a_group_may_be_a_column_of_vectors(gougu):
    rows = data.make("plain", 30, 6)
    pl.DataFrame({"price": rows[:, 0], "v": rows[:, 1:]}).write_parquet("a.parquet")
    table, _ = gougu("search a.parquet --vector price,v -m euclidean --group v=4 --group price=1")
    expected = gg.knn(rows, metric=gg.Space("euclidean", groups=[(range(1, 6), 4), (0, 1)]))
    assert_array_equal(table["id"], expected.ids.ravel())


def test_a_benchmark_file_gives_its_test_rows_as_queries(gougu):
    with h5py.File("a.hdf5", "w") as file:
        file["train"], file["test"] = [[0.0], [5.0]], [[4.0]]
    assert gougu("search a.hdf5 a.hdf5 -m euclidean")[0]["distance"].to_list() == [1, 4]


def test_a_query_may_be_one_vector(gougu):
    np.save("one.npy", [70, 52001])
    assert gougu("search people.csv one.npy -m euclidean -k 1")[0]["id"].to_list() == ["c"]


def test_typed_queries_in_two_languages(gougu):
    table, _ = gougu("search texts.csv --text text -k 1 --query 行李丢了 --query", "Lost SUITCASE")
    assert table.select("query", "Text").rows() == [
        ("行李丢了", "我的行李在机场弄丢了。"),
        ("Lost SUITCASE", "The airline lost my suitcase."),
    ]


@pytest.mark.filterwarnings("ignore")
def test_a_model_embeds_with_its_own_prompts(gougu):
    library = pytest.importorskip("sentence_transformers", reason="the text extra is not installed")
    prompts = {"query": "question: ", "document": "passage: "}
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", prompts=prompts)
    model.save("model")
    table, _ = gougu("search texts.csv --text text --model model -k 1 --query", "my luggage went missing")
    assert table["Text"].item() == "The airline lost my suitcase."
    pair = model.encode(["question: my luggage went missing", "passage: The airline lost my suitcase."])
    assert table["similarity"].item() == pytest.approx(gg.similarities(*pair), abs=1e-5)
    assert "cannot load the model './none'" in gougu("search texts.csv --text text --model ./none", status=1)[1]


@pytest.mark.parametrize(
    ("name", "read"), [("out.parquet", pl.read_parquet), ("out.arrow", pl.read_ipc), ("out.csv", pl.read_csv)]
)
def test_pairs_stream_into_one_file(gougu, name, read, monkeypatch):
    monkeypatch.setattr(threshold, "_STREAMED_AT_ONCE", 500)
    rows = data.make("plain", 500, 6)
    np.save("a.npy", rows)
    gougu(f"pairs a.npy -m cosine --min-similarity 0.8 -o {name}")
    expected = gg.within(rows, metric="cosine", min_similarity=0.8)
    assert read(name).columns == ["left", "right", "distance", "similarity"]
    np.testing.assert_equal([column.to_numpy() for column in read(name)], list(vars(expected).values()))
    assert not list(Path().glob(".*"))


def test_no_pairs_still_give_a_header(gougu):
    table, _ = gougu("pairs people.csv -m dot --min-similarity 1e30")
    assert (len(table), table.columns[-2:]) == (0, ["left_name", "right_name"])


def test_dedupe_keeps_all_columns_and_says_what_it_dropped(gougu):
    _, messages = gougu("dedupe people.csv -m euclidean --max-distance 0 -o kept.csv --dropped why.jsonl")
    assert Path("kept.csv").read_text() == PEOPLE[: PEOPLE.index("d,=")]
    assert pl.read_ndjson("why.jsonl").rows() == [("d", "007", 0, 1, "=cmd()", "ann")]
    assert "Kept 3 of 4 rows" in messages


@pytest.mark.parametrize("source", ["a.parquet", "a.npy"])
@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx", "parquet", "arrow", "jsonl", "npy", "npz"])
def test_what_dedupe_writes_can_be_read_again(gougu, source, extension):
    rows = np.array([[-0.5, 1], [2, 0.1], [-0.5, 1], [3, 3]])
    np.save("a.npy", rows)
    pl.DataFrame({"id": [0, 1, 2, 3], "v": rows}).write_parquet("a.parquet")
    gougu(f"dedupe {source} -m euclidean --max-distance 0 -o out.{extension}")
    found = gg.read_vectors(f"out.{extension}")
    assert_array_equal(found.vectors, rows[[0, 1, 3]])
    assert found.ids.tolist() == (
        [0, 1, 2] if extension == "npy" or (source, extension) == ("a.npy", "npz") else [0, 1, 3]
    )


def test_dedupe_of_sparse_rows_and_of_text(gougu):
    sparse.save_npz("a.npz", sparse.csr_array([[1, 0], [2, 0], [0, 1]]))
    gougu("dedupe a.npz -m cosine --min-similarity 1 -o out.npz")
    assert sparse.load_npz("out.npz").toarray().tolist() == [[1, 0], [0, 1]]
    Path("a.csv").write_bytes("编号,内容\n1,今天下午有大雨\n2,我对花生过敏\n3,今天下午有大雨!\n".encode("gbk"))
    assert gougu("dedupe a.csv --text 内容 --min-similarity 0.9")[0]["编号"].to_list() == [1, 2]


def test_text_stays_text_in_a_spreadsheet(gougu):
    texts = ["=1+1", "{=A1}", "@SUM(A1)", "+x", "-x", "http://example.com", "-1.5"]
    pl.DataFrame({"id": [2**60 + at for at in range(7)], "=name": texts, "v": np.eye(7)}).write_parquet("a.parquet")
    table, _ = gougu("dedupe a.parquet -m dot --min-similarity 5")
    assert table["'=name"].to_list() == ["'=1+1", "{=A1}", "'@SUM(A1)", "'+x", "'-x", "http://example.com", "-1.5"]
    gougu("dedupe a.parquet -m dot --min-similarity 5 -o out.xlsx")
    ids, names, _ = openpyxl.load_workbook("out.xlsx").active.columns
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in names] == [
        (text, "s", None) for text in ["=name", *texts]
    ]
    assert ids[2].value == str(2**60 + 1)


def test_text_stays_text_on_a_terminal(capsys):
    cli.console.show(["[bold]name"], [["\x1b[2J[red]x:smile:"]])
    printed = capsys.readouterr().out
    assert "[bold]name" in printed
    assert "\\x1b[2J[red]x:smile:" in printed


def test_thresholds(gougu):
    rows = data.make("plain", 300, 8)
    rows[:15] = rows[15:30]
    np.save("a.npy", rows)
    table, histogram = gougu("thresholds a.npy -m cosine")
    nearest = gg.knn(rows, k=1, metric="cosine").distances
    assert_array_equal(table["nearest_distance"], np.quantile(nearest, table["quantile"], method="inverted_cdf"))
    assert_allclose(
        table["random_similarity"], 1 - gg.distance_quantiles(rows, table["quantile"], metric="cosine"), atol=2e-3
    )
    assert "nearest neighbours" in histogram
    assert histogram.count("% ") > 20
    gougu("thresholds a.npy -m cosine --plot a.png")
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search people.csv", "name the metric"),
        ("search people.csv -m dot --id nom", "the columns are: 'id', 'name', 'age', 'income'"),
        ("search people.csv -m dot --vector name", "row 0 holds 'ann' in column 'name'"),
        ("search people.csv -m dot --query cat", "--query needs --text"),
        ("search texts.csv --text text --query zzz", "has learned no word of 'zzz'"),
        ("search texts.csv --text text --scale zscore", "scale='zscore' would make the sparse rows"),
        ("search people.csv -m dot --group height=1", "must be COLUMNS=WEIGHT"),
        ("search p*.csv -m dot -o people.csv", "people.csv is also an input"),
        ("search . -m dot", "is a folder"),
        ("pairs people.csv -m dot", "either --max-distance or --min-similarity"),
        ("dedupe people.csv -m dot --max-distance 0 -o a.csv --dropped a.csv", "named for two outputs"),
        ("dedupe texts.csv --text text --max-distance 0 -o a.npy --dropped b.csv", "cannot hold sparse rows"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_file(gougu, line, message):
    table, messages = gougu(line, status=1)
    assert table is None
    assert message in messages.splitlines()[-1]
    assert sorted(path.name for path in Path().iterdir()) == ["people.csv", "texts.csv"]


@pytest.mark.parametrize(("name", "header"), [("a.csv", "text\n"), ("a.txt", "")])
def test_a_single_column_of_text_is_not_split(gougu, name, header):
    texts = ["one; two", "three, four; five", "six; seven", "!!!", "???"]
    Path(name).write_text(header + "\n".join([*texts, "!!!"]))
    assert gougu(f"dedupe {name} --text text -m euclidean --max-distance 0")[0]["text"].to_list() == texts


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_bytes_within_records_and_formula_like_ids_come_through(gougu, extension):
    pl.DataFrame({"id": ["-", "@a"], "v": [[1], [2]], "image": [{"data": [b"\xff"]}] * 2}).write_parquet("a.parquet")
    gougu(f"dedupe a.parquet -m euclidean --max-distance 0 -o out.{extension}")
    assert gg.read_vectors(f"out.{extension}").ids.tolist() == ["-", "@a"]
    assert "/w==" in Path(f"out.{extension}").read_text()
