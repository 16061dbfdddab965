import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gougu as gg
from tests import data


@pytest.mark.parametrize("queries", ["", "asked.csv"])
def test_an_index_answers_as_its_file_does(gougu, queries):
    Path("asked.csv").write_text("INCOME;Age;id;name\n52000;69;q;zed\n")
    gougu("index build people.csv -m euclidean --scale zscore -o people.gougu")
    truth, _ = gougu(f"search people.csv {queries} -k 2 -m euclidean --scale zscore")
    found, _ = gougu(f"search people.gougu {queries} -k 2")
    assert found.equals(truth.drop("name", *([] if queries else ["query_name"])))


@pytest.mark.parametrize("kind", ["flat", "kdtree", "ivf", "hnsw", "lsh"])
def test_build_add_remove_and_search(gougu, kind):
    np.save("rows.npy", rows := data.make("plain", 300, 8))
    np.save("more.npy", rows[:3] + 9)
    gougu(f"index build rows.npy -m euclidean --kind {kind} --recall 0.9 --queries rows.npy -o rows.idx")
    assert "Added 3 rows" in gougu("index add rows.idx more.npy")[1]
    Path("gone.txt").write_text("5\r\n 301 \n\n")
    assert "Removed 3 rows" in gougu("index remove rows.idx 7 --from gone.txt")[1]
    found, _ = gougu("search rows.idx more.npy -k 2 -m euclidean")
    assert set(found["id"]) == {300, 302}
    shown, _ = gougu("index info rows.idx", as_text=True)
    assert all(fact in " ".join(shown.split()) for fact in ("rows: 300", f"kind: {kind}", "metric: euclidean", "0.9"))


def test_ids_take_the_indexs_type(gougu):
    gougu("index build people.csv -m euclidean -o people.gougu")
    Path("more.csv").write_text("income,id,age\n1,7,2\n3,8,4\n")
    gougu("index add people.gougu more.csv")
    assert "add --upsert" in gougu("index add people.gougu more.csv", status=1)[1]
    assert "replaced 2" in gougu("index add people.gougu more.csv --upsert")[1]
    assert gg.Index.open("people.gougu").get(["7", "007"]).tolist() == [[2, 1], [30, 52000]]
    gougu("index remove people.gougu --from more.csv 007")
    assert gg.Index.open("people.gougu").ids.tolist() == ["b", "c", "d"]


def test_later_files_are_read_as_the_first_was(gougu):
    Path("a.csv").write_text("sku;x;y\n1;1,5;2,5\n2;3,1;4,2\n3;5;7\n")
    gougu("index build a.csv --id sku --decimal , -m euclidean -o a.gougu")
    Path("new.csv").write_text("sku;x;y\n4;1.235;2.501\n")
    gougu("index add a.gougu new.csv")
    assert gg.Index.open("a.gougu").get(4).tolist() == [1235, 2501]
    for content, message in [
        ("id;x;y\n1;0;0\n", "no column 'sku'"),
        ("sku;pay;age\n1;0;0\n", "lacks the index's columns"),
    ]:
        Path("other.csv").write_text(content)
        assert message in gougu("index add a.gougu other.csv --upsert", status=1)[1]
    Path("gone.csv").write_text("id,sku\n1,3\n")
    gougu("index remove a.gougu --from gone.csv --from new.csv")
    assert gg.Index.open("a.gougu").ids.tolist() == [1, 2]


def test_texts(gougu):
    gougu("index build texts.csv --text Text -o texts.gougu")
    truth, _ = gougu("search texts.csv --text Text --query cat --query 下雨")
    assert gougu("search texts.gougu --query cat --query 下雨")[0].equals(truth.drop("Text"))
    pl.DataFrame({"Text": ["cat"]}).write_csv("new.csv")
    gougu("index add texts.gougu new.csv")
    assert gougu("search texts.gougu new.csv -k 1")[0].select("id", "distance").row(0) == (300, 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search people.gougu -m cosine", "measures by euclidean"),
        ("search people.gougu --scale zscore", "cannot be changed"),
        ("search people.gougu --query cat", "name the --model"),
        ("search cut.gougu", "cut.gougu is damaged"),
        ("pairs people.gougu -m dot --max-distance 1", "is an index"),
        ("index remove people.gougu b nobody", "no row with the id 'nobody'"),
        ("index add people.gougu bare.csv", "has no ids"),
        ("index add missing.gougu people.csv", "No such file"),
        ("index build people.csv -m dot -o texts.csv", "is not a .csv file"),
        ("index build people.csv -m dot -o bare", "is not an index"),
        ("index build people.csv -m dot --kind kdtree -o new.gougu", "the kinds that can"),
        ("index info people.csv", "is not a gougu index"),
    ],
)
def test_refusals_change_nothing(gougu, line, message):
    gougu("index build people.csv -m euclidean -o people.gougu")
    Path("cut.gougu").write_bytes((before := Path("people.gougu").read_bytes())[:-9])
    for name in ("bare.csv", "bare"):
        Path(name).write_text("age,income\n1,2\n")
    assert message in gougu(line, status=1)[1]
    assert Path("people.gougu").read_bytes() == before


def test_commands_that_change_one_file_at_once_lose_nothing(gougu):
    gougu("index build people.csv -m euclidean -o people.gougu")
    for name in "xyz":
        Path(f"{name}.csv").write_text(f"id,age,income\n{name},1,2\n")
    lines = [*(f"add people.gougu {name}.csv" for name in "xyz"), "remove people.gougu b"]
    running = [subprocess.Popen([sys.executable, "-m", "gougu", "index", *line.split()]) for line in lines]
    assert [process.wait() for process in running] == [0] * 4
    assert sorted(gg.Index.open("people.gougu").ids) == ["007", "c", "d", "x", "y", "z"]
