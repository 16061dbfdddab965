"""The doctor's findings, on arrays."""

import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import gougu as gg
from benchmarks import faults
from gougu import example
from tests.data import embeddings

RAW = np.load(example.VECTORS).astype(np.float32)
UNIT = RAW / np.linalg.norm(RAW, axis=1, keepdims=True)
ROWS, QUERIES = embeddings(1500), embeddings(60, seed=1)
PRODUCTS = ["cosine", "dot", "euclidean"]


def codes(report):
    return [each.code for each in report.findings if each.severity != "info"]


def model_folder(path, similarity=None, normalises=False):
    modules = [{"type": f"sentence_transformers.models.{name}"} for name in ["Pooling", "Normalize"][: 1 + normalises]]
    (path / "modules.json").write_text(json.dumps(modules))
    if similarity:
        (path / "config_sentence_transformers.json").write_text(json.dumps({"similarity_fn_name": similarity}))
    return path


_PLANTED = [case for case in faults.planted(UNIT[30:], UNIT[:30]) if case.code != "hubness"]


@pytest.mark.parametrize("case", _PLANTED, ids=lambda case: f"{case.code}, {case.strength}")
def test_a_fault_planted_in_real_embeddings_comes_first(case):
    report = gg.doctor(**case.arguments())
    assert faults.is_named_first(case, report), report
    assert report.findings[0].example.after
    assert json.loads(report.to_json())["findings"][0]["code"] == case.code


def test_a_hub_is_information():
    rows = gg.normalize(np.vstack([np.eye(64)[0], np.random.default_rng(0).normal(size=(900, 64)) + 6 * np.eye(64)[0]]))
    turned = rows @ np.linalg.qr(np.random.default_rng(1).normal(size=(64, 64)))[0]
    report = gg.doctor(turned, metric="cosine")
    assert report.ok
    assert (report.findings[0].code, report.findings[0].rows[0]) == ("hubness", 0)


@pytest.mark.parametrize("metric", PRODUCTS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_unit_embeddings_are_healthy(metric, dtype):
    rows = UNIT[30:].astype(dtype)
    search = faults.searcher(rows.astype(np.float32), metric)
    report = gg.doctor(rows, metric=metric, queries=UNIT[:30], search=search)
    assert report.ok, report
    assert report.facts["recall"] == "1.000 at k=10"


def test_other_healthy_data(tmp_path, random):
    pixels = (random.random((500, 100)) < random.random((500, 1))) * random.integers(256, size=(500, 100))
    assert gg.doctor(RAW, metric="cosine", queries=UNIT[:20]).ok
    assert gg.doctor(np.vstack([UNIT, UNIT[:5]]), metric="dot").ok
    assert gg.doctor(RAW, metric="dot", model=model_folder(tmp_path, "dot")).ok
    assert gg.doctor(RAW, metric="euclidean", trained_for="euclidean").ok
    for rows in (pixels.astype(np.uint8), pixels / 255, pixels.astype(np.float16), random.normal(size=(500, 3))):
        assert gg.doctor(rows, metric="euclidean").ok


def test_harm_is_what_an_oracle_measures(random):
    rows = ROWS * random.lognormal(0, 0.1, (len(ROWS), 1))
    finding = gg.doctor(rows, metric="dot", queries=QUERIES).findings[0]
    got, right = (np.argsort(-QUERIES.astype(float) @ each.T)[:, :10] for each in (rows, ROWS.astype(float)))
    shared = [[line.tolist().index(row) for row in own if row in line] for own, line in zip(got, right, strict=True)]
    swapped = [np.mean([a > b for at, a in enumerate(own) for b in own[at + 1 :]] or [0]) for own in shared]
    assert finding.harm.membership == pytest.approx(1 - np.mean([len(own) for own in shared]) / 10)
    assert finding.harm.order == pytest.approx(np.mean(swapped), abs=1e-3)
    assert finding.harm.scores == pytest.approx(np.mean(abs(np.linalg.norm(rows, axis=1)[got] - 1) > 0.01), abs=0.01)
    query = int(finding.example.query)
    assert [hit.id for hit in finding.example.before] == got[query].tolist()
    assert [hit.id for hit in finding.example.after] == right[query].tolist()


def test_membership_order_and_scores_are_told_apart():
    def harm(**arguments):
        found = gg.doctor(ROWS, **{"metric": "dot", "queries": QUERIES} | arguments).findings[0].harm
        return found.membership, found.order, found.scores

    assert harm(queries=6 * QUERIES) == (0, 0, 1)
    assert harm(search=faults.searcher(ROWS, "dot", pick=lambda order, k: order[:k][::-1])) == (0, 1, 0)
    assert harm(search=faults.searcher(ROWS, "dot", pick=lambda order, k: order[:5])) == (0.5, 0, 0)


def test_every_row_is_read_whatever_the_blocks(monkeypatch):
    rows = embeddings(40_000, 32)
    rows[[3, 17_001, 39_999]], rows[[5, 30_000], 2], rows[39_000] = 0, (np.nan, np.inf), rows[8]
    rows[777] *= 5
    whole = gg.doctor(rows, metric="euclidean", sample=20)
    named = {each.code: each.rows.tolist() for each in whole.findings}
    assert named == {
        "non-finite": [5, 30_000],
        "zero-vectors": [3, 17_001, 39_999],
        "mixed-norms": [777],
        "duplicates": [39_000],
    }
    monkeypatch.setenv("GOUGU_MEMORY", "13MB")
    assert gg.doctor(rows, metric="euclidean", sample=20).to_json() == whole.to_json()


def test_faults_are_ranked_by_harm(random):
    rows = ROWS * random.lognormal(0, 0.3, (len(ROWS), 1))
    rows[4] = 0
    assert codes(gg.doctor(np.vstack([rows, rows[100:220]]), metric="dot")) == [
        "norm-spread",
        "duplicates",
        "zero-vectors",
    ]


@pytest.mark.parametrize(
    ("similarity", "normalises", "expected"),
    [
        ("dot", False, "dot, from similarity_fn_name"),
        ("cosine", True, "cosine, from similarity_fn_name"),
        ("dot", True, "cosine, from the final Normalize"),
        (None, True, "cosine, from the final Normalize"),
        (None, False, "unknown"),
    ],
)
def test_a_models_metric_is_read_from_its_folder(tmp_path, similarity, normalises, expected):
    report = gg.doctor(UNIT, metric="dot", model=model_folder(tmp_path, similarity, normalises))
    assert report.facts["trained for"].startswith(expected)


def test_other_authorities_on_the_metric(tmp_path):
    report = gg.doctor(RAW, metric="dot", model=model_folder(tmp_path, "dot"), trained_for="cosine")
    assert (report.facts["trained for"], codes(report)[0]) == ("cosine, from your word", "metric-mismatch")
    assert "well-known" in gg.doctor(UNIT, metric="dot", model="text-embedding-3-small").facts["trained for"]
    missing = gg.doctor(UNIT, metric="dot", model=tmp_path / "absent")
    assert "no such folder" in missing.unreachable[0]
    assert "incomplete" in missing.verdict


def test_the_metric_that_the_search_really_uses_is_found():
    report = gg.doctor(RAW, metric="cosine", search=faults.searcher(RAW, "euclidean"))
    assert report.facts["metric"] == "euclidean, as the results show"
    assert codes(report)[0] == "metric-mismatch"
    assert "low-recall" not in codes(report)
    assert gg.doctor(RAW, search=faults.searcher(RAW, "cosine")).ok

    plain = faults.searcher(RAW, "euclidean")
    hidden = gg.doctor(RAW, metric="euclidean", search=lambda query, k: plain(gg.normalize(query), k))
    assert codes(hidden)[0] == "query-norm-mismatch"


@pytest.mark.parametrize(
    ("metric", "convert", "name"),
    [
        ("euclidean", np.square, "squared Euclidean distance"),
        ("euclidean", lambda d: 1 / (1 + d), "1 / (1 + Euclidean distance)"),
        ("cosine", lambda s: 1 - s, "cosine distance"),
        ("cosine", lambda s: s.round(2), "cosine similarity"),
        ("dot", np.negative, "-(dot product)"),
    ],
)
def test_sound_scores_are_named(metric, convert, name):
    report = gg.doctor(ROWS, metric=metric, search=faults.searcher(ROWS, metric, convert))
    assert (report.ok, report.facts["scores"]) == (True, name)


@pytest.mark.parametrize("metric", PRODUCTS)
@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        (lambda ids, scores: (np.sort(ids), scores), {"reversed-order", "score-formula"}),
        (lambda ids, scores: (ids, scores[np.argsort(ids)]), {"score-formula"}),
    ],
)
def test_scores_beside_the_wrong_rows(metric, mix, expected):
    search = faults.searcher(UNIT[30:], metric)
    report = gg.doctor(UNIT[30:], metric=metric, queries=UNIT[:30], search=lambda query, k: mix(*search(query, k)))
    assert set(codes(report)) == expected
    assert report.facts["scores"] == "beside the wrong rows"


@pytest.mark.parametrize("noise", [1e-4, 1e-3, 1e-2, 1e-1])
def test_approximate_scores_are_not_taken_for_misplaced_ones(noise, random):
    blurred = UNIT[30:] + noise * random.normal(size=UNIT[30:].shape)
    report = gg.doctor(UNIT[30:], metric="cosine", queries=UNIT[:30], search=faults.searcher(blurred))
    assert "score-formula" not in codes(report)


def test_a_distance_that_is_taken_for_a_similarity():
    cosine, dot = (faults.searcher(ROWS, metric, lambda s: 1 - s) for metric in ("cosine", "dot"))
    assert codes(gg.doctor(ROWS, metric="cosine", search=cosine, scores="similarity")) == ["score-formula"]
    assert gg.doctor(ROWS, metric="dot", search=dot, scores="distance").ok


@pytest.mark.parametrize(
    "form",
    [
        lambda ids, scores: (ids.tolist(), scores.tolist()),
        lambda ids, scores: (ids[None], scores[None]),
        lambda ids, scores: list(zip(map(str, ids), scores, strict=True)),
        lambda ids, scores: ids,
    ],
)
def test_forms_that_a_search_may_return(form):
    backwards = faults.searcher(ROWS, pick=lambda order, k: order[:k][::-1])
    assert codes(gg.doctor(ROWS, metric="cosine", search=lambda *asked: form(*backwards(*asked)))) == ["reversed-order"]


def test_padding_and_repeats_are_short_results():
    plain = faults.searcher(ROWS)
    for spoil in (lambda ids: np.where(np.arange(10) < 8, ids, -1), lambda ids: ids[np.arange(10) % 8]):
        report = gg.doctor(ROWS, metric="cosine", search=lambda *asked, spoil=spoil: spoil(plain(*asked)[0]))
        assert codes(report) == ["short-results"]


def test_logs(tmp_path):
    found = gg.knn(ROWS, QUERIES, k=5, metric="cosine")
    columns = {"query": np.arange(60).repeat(5), "id": found.ids.ravel(), "score": found.similarities.ravel()}
    table = pl.DataFrame(columns | {"rank": np.tile(np.arange(5), 60)})
    table.reverse().write_csv(tmp_path / "ranked.csv")
    table.group_by("query").agg("id", "score").write_ndjson(tmp_path / "lines.jsonl")
    for log in (found, (found.ids, found.similarities), pd.DataFrame(columns), table.to_dicts(), *tmp_path.iterdir()):
        report = gg.doctor(ROWS, metric="cosine", queries=QUERIES, search=log)
        assert (report.ok, report.facts["recall"]) == (True, "1.000 at k=5")
    assert codes(gg.doctor(ROWS, metric="cosine", queries=QUERIES, search=table.drop("rank").reverse())) == [
        "reversed-order"
    ]


def test_embed_finds_stale_rows_and_says_when_they_have_slipped():
    texts = example.texts()
    known = dict(zip(texts, UNIT, strict=True))

    def embed(own):
        return [known[text] for text in own]

    assert gg.doctor(UNIT, metric="dot", text=texts, embed=embed, queries=texts[:9]).ok
    assert codes(gg.doctor(RAW, metric="euclidean", text=texts, embed=embed))[0] == "query-norm-mismatch"
    stale = UNIT.copy()
    stale[[10, 200]] = stale[[200, 10]]
    [finding] = gg.doctor(stale, metric="dot", text=texts, embed=embed).findings
    assert (finding.code, finding.rows.tolist()) == ("embedding-mismatch", [10, 200])
    assert "out of step" in finding.message
    assert codes(gg.doctor(UNIT[:, :99], metric="cosine", text=texts, embed=embed)) == ["embedding-mismatch"]


def test_zero_rows_come_before_the_low_recall_that_they_cause():
    rows = ROWS * (np.arange(len(ROWS)) != 4)[:, None]
    report = gg.doctor(rows, metric="cosine", search=faults.searcher(rows, pick=lambda order, k: order[::2][:k]))
    assert codes(report) == ["zero-vectors", "low-recall"]
    assert "build it again" in report.findings[1].fix


def test_a_search_may_leave_the_row_itself_out():
    assert gg.doctor(ROWS, metric="dot", search=faults.searcher(ROWS, "dot", pick=lambda order, k: order[1 : k + 1])).ok


def test_scores_that_are_nan_and_a_column_that_swamps_float32():
    assert codes(gg.doctor(ROWS, metric="dot", search=faults.searcher(ROWS, "dot", lambda dot: dot * np.nan))) == [
        "score-formula"
    ]
    assert codes(gg.doctor(np.column_stack([ROWS, 2000 + np.arange(len(ROWS)) % 25]), metric="cosine")) == [
        "dominant-feature"
    ]


def test_bad_queries_are_named():
    queries = QUERIES.copy()
    queries[3], queries[5] = np.nan, 0
    found = {
        each.code: (each.rows.tolist(), each.names_queries)
        for each in gg.doctor(ROWS, metric="dot", queries=queries).findings
    }
    assert found == {"non-finite": ([3], True), "zero-vectors": ([5], True)}


def test_sparse_rows_frames_spaces_and_indexes(random):
    rows = gg.normalize(sparse.random_array((300, 200), density=0.1, rng=0, format="csr")).tolil()
    rows[4], rows[9, 0] = 0, np.nan
    assert codes(gg.doctor(rows, metric="cosine", queries=np.ones((2, 200)))) == ["non-finite", "zero-vectors"]

    people = pl.DataFrame(
        {"age": random.normal(40, 9, 300), "kids": random.normal(2, 1, 300), "pay": random.normal(5e4, 1e4, 300)}
    )
    finding = gg.doctor(people, metric="euclidean").findings[0]
    assert (finding.code, "'pay'" in finding.message) == ("dominant-feature", True)
    space = gg.Space("euclidean", scale="zscore")
    assert gg.doctor(people, metric=space).ok
    assert gg.doctor(gg.Index(people, metric=space)).ok

    report = gg.doctor(gg.Index(np.vstack([UNIT, 0 * UNIT[0]]), [f"t{row}" for row in range(301)], metric="cosine"))
    assert [(each.code, each.ids.tolist()) for each in report.findings] == [("zero-vectors", ["t300"])]


@pytest.mark.parametrize(
    "rows", [[[1.0]], [[0, 0]], [[np.nan, 1]], np.ones((40, 3)), [[1e200, 1], [2e200, 3]], [[1e-200, 0], [0, 3e-200]]]
)
@pytest.mark.parametrize("metric", [None, "cosine", "manhattan"])
def test_tiny_and_odd_sources_give_whole_reports(rows, metric):
    report = gg.doctor(rows, metric=metric)
    assert report.verdict in repr(report)
    assert report.verdict in report.to_html()
    assert json.loads(report.to_json())["ok"] == report.ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queries": QUERIES[:, :5]}, "queries has 5 dimensions"),
        ({"queries": ["words"]}, "need embed="),
        ({"search": lambda *asked: faults.searcher(ROWS)(*asked)[::-1]}, "ids first"),
        ({"search": lambda *asked: (["a"], [1])}, "ids such as 'a'"),
        ({"search": {"query": [5000], "id": [1]}}, "query 5000"),
        ({"search": {"a": [1]}}, "columns query and id"),
        ({"text": ["one"]}, "1 entries for 1,500 rows"),
        ({"source": np.empty((0, 3))}, "no rows"),
        ({"source": [1, 2]}, "table of rows"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        gg.doctor(**{"source": ROWS, "metric": "cosine"} | arguments)


def test_users_text_stays_text():
    nasty = "</td><script>alert(1)</script><img src=x onerror=y>\x1b[2J[bold]{{7*7}}"
    table = pl.DataFrame({"id": [f"{nasty}{row}" for row in range(300)], "text": nasty})
    report = gg.doctor(gg.Vectors(RAW, table, ("vector",), "id"), metric="dot")
    tags, texts = [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.extend([tag, *dict(attributes)])

        def handle_data(self, data):
            texts.append(data)

    for page in (report.to_html(), report._repr_html_()):
        Reader().feed(page)
    assert {"svg", "rect"} <= set(tags)
    assert not {"script", "img", "src", "href", "onerror"} & set(tags)
    assert nasty in texts
    assert "\x1b" not in repr(report)
    assert "[bold]" in repr(report)
