import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import silhouette_score

import gougu as gg
from tests.test_kmeans import blobs

TOPICS = ["cats purr and cats nap", "stock prices fell as stock traders sold", "北京今天下雨"]


@pytest.fixture
def topics(gougu):
    texts = [f"{topic} w{at}x{row}" for row in range(6) for at, topic in enumerate(TOPICS)]
    pl.DataFrame({"body": texts, "cluster": ["theirs"] * 18}).write_csv("topics.csv")


def test_labels_come_with_every_other_column(gougu):
    table, summary = gougu("cluster people.csv -k 2")
    assert table.columns == ["id", "cluster", "distance", "name", "age", "income"]
    assert table["id"].to_list() == ["007", "b", "c", "d"]
    assert (table["cluster"] == table["cluster"][1]).to_list() == [False, True, False, False]
    assert "007 | d | c" in summary
    assert "4 rows in 2 clusters under euclidean" in summary


@pytest.mark.parametrize(
    ("options", "metric"), [("-m cosine", "cosine"), ("--scale zscore", gg.Space("euclidean", scale="zscore"))]
)
def test_the_command_gives_the_librarys_result(gougu, options, metric):
    np.save("rows.npy", rows := blobs(300, 5, 4))
    summary, _ = gougu(f"cluster rows.npy -k 6 --seed 5 --restarts 3 -o out.parquet {options}", as_text=True)
    model = gg.KMeans(6, metric=metric, n_init=3, random_state=5).fit(rows)
    np.testing.assert_array_equal(pl.read_parquet("out.parquet")["cluster"], model.labels_)
    assert f"{model.mean_distances_[0]:.6g}" in summary


def test_texts_get_their_top_terms(gougu, topics):
    table, summary = gougu("cluster topics.csv --text body -k 3")
    assert table["cluster"].to_list() == table["cluster"][:3].to_list() * 6
    assert table.columns[3] == "body"
    assert table[:, 4].to_list() == ["theirs"] * 18
    assert all(f"  {first}" in summary for first in ("cats, ", "stock, "))
    assert "北京," in summary or "下雨," in summary


def test_a_terminal_gets_the_summary_alone(gougu, monkeypatch):
    Path("odd.csv").write_text("name,x\n\x1b[31m[bold]red,1\nplain,9\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown, notes = gougu("cluster odd.csv -k 2", as_text=True)
    assert r"\x1b[31m[bold]red" in shown
    assert "add -o FILE" in notes


@pytest.mark.parametrize(("counts", "expected"), [("1:6", range(1, 7)), ("2-8:2", [2, 4, 6, 8]), ("8,4,2", [2, 4, 8])])
def test_counts_are_compared(gougu, counts, expected):
    np.save("rows.npy", rows := blobs(400, 10, 4, 0.2))
    table, notes = gougu("cluster rows.npy --plot counts.svg -k", counts)
    assert table["clusters"].to_list() == list(expected)
    assert "highest for 4 clusters" in notes
    model, [line] = gg.KMeans(expected[-1], random_state=0).fit(rows), table.tail(1).to_dicts()
    assert line["inertia"] == pytest.approx(model.inertia_)
    assert line["silhouette"] == pytest.approx(silhouette_score(rows, model.labels_), abs=1e-5)
    assert "silhouette" in Path("counts.svg").read_text()


@pytest.mark.parametrize("source", ["people.csv", "people.csv --vector age", "topics.csv --text body", "same.npy"])
def test_a_picture(gougu, topics, source):
    np.save("same.npy", np.ones((5, 4)))
    gougu(f"cluster {source} -k 2 --plot map.png")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-k 5", "4 rows, too few for 5"),
        ("-k 0", "must be a count"),
        ("-k 5:2", "must be a count"),
        ("-k 1,024", "must be a count"),
        ("-k 2 -m dot", "use 'euclidean' or 'cosine'"),
        ("-k 2 -o people.csv", "also an input"),
    ],
)
def test_refusals(gougu, options, message):
    assert message in gougu(f"cluster people.csv {options}", status=1)[1]
