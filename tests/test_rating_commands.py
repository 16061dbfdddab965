from pathlib import Path

import polars as pl
import pytest

import gougu as gg
from gougu.api import evaluation
from gougu.files.contents import Hints
from gougu.files.ratings import read_ratings, read_titles
from tests.test_recommender import generated

ROWS = [("René", "0042", 4.5), ("9", "007X", 0.0), ("9", "0042", 3.0)]


def read(name, content, **named):
    Path(name).write_bytes(content)
    return read_ratings(Path(name), named, Hints())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.dat", "René::0042::4.5\n9::007X::0\n9::0042::3\n\n".encode("latin-1")),
        ("a.csv", '"René";"0042";"4,5"\r\n"9";"007X";"0"\r\n"9";"0042";"3"'.encode("utf-8-sig")),
        ("u.data", "René\t0042\t4.5\n9\t007X\t0\n9\t0042\t3\n".encode()),
        ("a.txt", "René 0042  4.5\n9 007X 0\n9 0042 3\n".encode()),
        ("b.csv", "Ratings so far\n\nStars,note,movieId,userId\n4.5,,0042,René\n0,x,007X,9\n3,,0042,9\n".encode()),
    ],
)
def test_a_file_as_it_comes(gougu, name, content):
    assert read(name, content).rows() == ROWS


def test_what_a_column_is(gougu):
    assert read("a.csv", b"who,what,stars\n1,2,3\n").rows() == [(1, 2, 3)]
    assert read("a.csv", b"1,2,3\n4,5,1.5\n").rows() == [(1, 2, 3), (4, 5, 1.5)]
    assert read("a.csv", b"1,2,881250949\n").columns == ["user", "item", "time"]
    assert read("a.csv", b"ann,x\nann,y\n").rows() == [("ann", "x"), ("ann", "y")]
    assert read("a.csv", b"1,2,3\n", user="1", item="0").rows() == [(2, 1, 3)]
    assert read("a.csv", b"1.0,2,3\n").rows() == [(1, 2, 3)]
    assert read("a.csv", b"rating_id,user_id,movieId,avg_rating,rating,playtime\n9,1,2,8,3,7\n").rows() == [(1, 2, 3)]
    assert read("a.csv", b"user_id,item_id,price\n1,2,3\n").rows() == [(1, 2)]
    assert read("a.csv", b"1;10;5,5;2020-01-05\n2;10;3,5;2020-01-06\n")["rating", "time"].rows() == [(5.5, 1), (3.5, 2)]
    Path("titles.csv").write_text("genre_id,movie_id,author_name,original_title,title\n1,12,Austen,x,Emma\n")
    assert read_titles(Path("titles.csv")) == {"12": "Emma"}
    dated = read("a.csv", b"user,item,rating,date\n1,1,5,2020-10-1\n1,1,2,2020-9-30\n")
    assert evaluation.latest(dated)["rating"].to_list() == [5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1::1::4\n1::2::nan\n", "row 1 holds nan"),
        (b"1::1::4\n1::2::good\n2::2::3\n", "row 1 holds 'good'"),
        (b"1::1::4\n1::2::3\n2\n", "row 2 has no item"),
        (b"1,1,4\n" * 20 + b"1,2,3,5\n", "row 20 has more cells"),
        (b"ann,x\nbo,y\n", "names or ids"),
        (b"review_id,user_id,business_id,stars\n1,2,3,4\n", "name one with --item-column"),
        (b"user,item\n", "no rows"),
    ],
)
def test_an_unreadable_line_is_named(gougu, content, message):
    with pytest.raises(ValueError, match=message):
        read("a.dat", content)


@pytest.fixture
def ratings(gougu):
    table = pl.DataFrame(dict(zip(["user", "item", "rating"], generated(120, 60, whole=True)[1], strict=True)))
    table = table.sample(fraction=1, shuffle=True, seed=0).with_columns(time=pl.int_range(pl.len()))
    table.write_parquet("ratings.parquet")
    table.write_excel("ratings.xlsx")
    Path("titles.dat").write_text("".join(f'{item:03}::"Film": {item}, again::Drama\n' for item in range(60)))
    return table


@pytest.mark.parametrize("name", ["ratings.parquet", "ratings.xlsx"])
def test_recommend_gives_the_librarys_lists(gougu, ratings, name):
    found, _ = gougu(f"recommend {name} -k 3 --by item --explore 0.5")
    truth = (
        gg.Recommender(by="item").fit(ratings["user"], ratings["item"], ratings["rating"]).recommend(k=3, explore=0.5)
    )
    assert found.drop("score").equals(truth.drop("score"))


def test_titles_reasons_and_the_other_questions(gougu, ratings):
    found, notes = gougu("recommend ratings.parquet --user 3 --user 999 -k 1 --by item --explain --titles titles.dat")
    assert found["title"][0] == f'"Film": {found["item"][0]}, again'
    assert (found["because"][0].count("Film"), found["popular"].to_list()) == (3, [False, True])
    assert "no ratings from the user 999" in notes
    assert 5 not in gougu("recommend ratings.parquet --like 5 -k 99")[0]["item"]
    assert gougu("recommend ratings.parquet --similar-to 5 -k 2")[0]["item"].to_list() == [5, 5]
    members, summary = gougu("recommend ratings.parquet --segments 3 -k 2 --titles titles.dat")
    assert (len(members), members["segment"].drop_nulls().n_unique(), summary.count("Film")) == (120, 3, 6)


def test_evaluate(gougu, ratings):
    found, notes = gougu(
        "evaluate ratings.parquet --split time --similarity cosine,pearson_baseline --similarity ease --explore 1"
    )
    assert found["model"].to_list() == ["popularity"] + ["cosine"] * 2 + ["pearson_baseline"] * 2 + ["ease"] * 2
    assert "rated 4 or more" in notes
    train, test = ratings[: len(ratings) - round(len(ratings) / 5)], ratings[-round(len(ratings) / 5) :]
    predictions = (
        gg.RatingPredictor().fit(train["user"], train["item"], train["rating"]).predict(test["user"], test["item"])
    )
    assert found["rmse"][3] == pytest.approx(((test["rating"] - predictions) ** 2).mean() ** 0.5)
    assert found["rmse"][3] < found["rmse"][0]
    assert found["coverage"][0] < found["coverage"][1]

    ratings.select("user", "item").write_csv("bare.csv")
    assert gougu("evaluate bare.csv")[0]["rmse"].null_count() == 2
    assert "has no time" in gougu("evaluate bare.csv --split time", status=1)[1]
