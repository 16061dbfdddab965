"""The doctor's adapters, against the real stores."""

import json
import os
import re
import socket
import traceback
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gougu as gg
from gougu.diagnosis.address import parse
from gougu.diagnosis.opening import opened
from gougu.diagnosis.stores import Choice
from gougu.files.contents import Hints
from tests.data import embeddings

# The clients' own warnings are not ours to mend.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")

COUNT, PAGE = 450, 200
UNIT = embeddings(COUNT, 32)
MIXED = UNIT * np.where(np.arange(COUNT) % 200 == 40, 6, 1)[:, None].astype(np.float32)
IDS = 1000 + 3 * np.arange(COUNT)
TEXTS = [f"text {row}" for row in range(COUNT)]
PRODUCTS = ["cosine", "dot", "euclidean"]


def client_of(package):
    return pytest.importorskip(package, reason=f"needs {package}, from the stores extra")


def small_pages(monkeypatch, store):
    monkeypatch.setattr(f"gougu.diagnosis.stores.{store}.PAGE_ROWS", PAGE)


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def codes(report):
    return [each.code for each in report.findings if each.severity != "info"]


def check(source, metric, scores, ids=IDS):
    """Every row is read, the metric and the scores are understood, and the three long rows are named."""
    with opened(source, Choice(), Hints()) as found:
        assert sorted(map(str, found.contents.ids)) == sorted(map(str, ids))
    by_text = dict(zip(TEXTS, MIXED, strict=True))
    report = gg.doctor(source, sample=30, embed=lambda texts: [by_text[text] for text in texts], queries=UNIT[:30])
    assert (report.facts["metric"], report.facts["scores"]) == (f"{metric}, as declared", scores)
    assert codes(report) == ([] if metric == "cosine" else ["mixed-norms"]), report
    if metric != "cosine":
        assert sorted(map(str, report.findings[0].ids)) == sorted(map(str, np.array(ids)[[40, 240, 440]]))
    return report


@pytest.mark.parametrize("metric", ["dot", "euclidean"])
@pytest.mark.parametrize("recipe", ["IDMap,Flat", "IDMap2,HNSW32", "IVF4,Flat", "IDMap,PQ8x4,RFlat", "IDMap,IVF4,Flat"])
def test_faiss(recipe, metric, tmp_path):
    faiss = client_of("faiss")
    index = faiss.index_factory(32, recipe, faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_INNER_PRODUCT)
    index.train(MIXED)
    index.add_with_ids(MIXED, IDS)
    for name, value in {"IVF": ("nprobe", 4), "RFlat": ("k_factor_rf", 45), "HNSW": ("efSearch", 200)}.items():
        if name in recipe:
            faiss.ParameterSpace().set_index_parameter(index, *value)
    before = faiss.serialize_index(index).tobytes()
    (tmp_path / "saved.faiss").write_bytes(before)
    for source in (index, tmp_path / "saved.faiss"):
        check(source, metric, "dot product" if metric == "dot" else "squared Euclidean distance")
    assert faiss.serialize_index(index).tobytes() == before


def test_faiss_traps():
    faiss = client_of("faiss")
    raw = UNIT * np.random.default_rng(0).lognormal(0, 0.3, (COUNT, 1)).astype(np.float32)
    misbuilt = faiss.IndexIVFFlat(faiss.IndexFlatIP(32), 32, 1)
    indexes = [misbuilt, *(faiss.index_factory(32, each) for each in ("L2norm,Flat", "IVF11,Flat", "SQ4"))]
    for index, rows in zip(indexes, (raw, raw, UNIT, UNIT), strict=True):
        index.train(rows)
        index.add(rows)
    assert codes(gg.doctor(misbuilt, metric="dot")) == ["metric-mismatch"]
    assert gg.doctor(indexes[1], metric="cosine", queries=raw[:20]).ok
    assert codes(gg.doctor(indexes[2])) == ["low-recall"]
    compressed = gg.doctor(indexes[3], trained_for="cosine", queries=UNIT[:20])
    assert compressed.ok
    assert any("compressed" in line for line in compressed.unchecked)


@pytest.mark.parametrize(
    ("space", "metric", "scores"),
    [
        ("cosine", "cosine", "cosine distance"),
        ("ip", "dot", "1 - dot product"),
        ("l2", "euclidean", "squared Euclidean distance"),
    ],
)
def test_chroma(space, metric, scores, tmp_path, monkeypatch):
    chromadb = client_of("chromadb")
    small_pages(monkeypatch, "chroma")
    ids = [f"doc-{id}" for id in IDS]
    with chromadb.PersistentClient(tmp_path, chromadb.Settings(anonymized_telemetry=False)) as client:
        docs = client.create_collection("docs", configuration={"hnsw": {"space": space}}, embedding_function=None)
        docs.add(ids, MIXED, documents=TEXTS, metadatas=[{"n": row} if row % 2 else None for row in range(COUNT)])
        check(docs, metric, scores, ids)
    before = snapshot(tmp_path)
    assert "were embedded again" in " ".join(check(f"chroma:{tmp_path}#docs", metric, scores, ids).sampled)
    with pytest.raises(ValueError, match="no collection 'dogs'; it has: 'docs'"):
        gg.doctor(f"chroma:{tmp_path}#dogs")
    assert snapshot(tmp_path) == before


def test_a_chroma_collection_is_repaired_into_a_file(gougu):
    chromadb = client_of("chromadb")
    with chromadb.PersistentClient("db", chromadb.Settings(anonymized_telemetry=False)) as client:
        docs = client.create_collection("docs", embedding_function=None)
        docs.add(TEXTS, MIXED * (np.arange(COUNT) != 7)[:, None], documents=TEXTS, metadatas=[{"n": 1}] * COUNT)
    gougu("doctor chroma:db", status=1, as_text=True)
    gougu("fix chroma:db -o fixed.parquet", as_text=True)
    fixed = pl.read_parquet("fixed.parquet")
    assert fixed.drop("vector").row(7) == ("text 8", "text 8", '{"n": 1}')
    np.testing.assert_allclose(fixed["vector"].to_numpy(), np.delete(UNIT, 7, 0), atol=1e-6)
    recipe = re.search(r"```py\n(.*?)```", (Path(__file__).parents[1] / "docs/doctor.md").read_text("utf-8"), re.DOTALL)
    with chromadb.PersistentClient("db", chromadb.Settings(anonymized_telemetry=False)) as client:
        exec(recipe[1].replace("repaired.", "fixed."), {"polars": pl, "json": json, "gougu": gg, "client": client})
        assert client.get_collection("repaired").get("text 8")["metadatas"] == [{"n": 1}]


@pytest.mark.parametrize(
    ("distance", "metric", "scores"),
    [
        ("Cosine", "cosine", "cosine similarity"),
        ("Dot", "dot", "dot product"),
        ("Euclid", "euclidean", "Euclidean distance"),
    ],
)
def test_qdrant(distance, metric, scores, tmp_path, monkeypatch):
    qdrant = client_of("qdrant_client")
    small_pages(monkeypatch, "qdrant")
    settings, is_named = qdrant.models.VectorParams(size=32, distance=distance), metric == "dot"
    ids = [str(uuid.UUID(int=int(id))) for id in IDS] if is_named else IDS.tolist()
    with closing(qdrant.QdrantClient(path=str(tmp_path))) as client:
        client.create_collection("docs", {"dense": settings} if is_named else settings)
        vectors = {"dense": MIXED.tolist()} if is_named else MIXED.tolist()
        payloads = [{"text": text, "id": text if row % 2 else row} for row, text in enumerate(TEXTS)]
        client.upsert("docs", qdrant.models.Batch(ids=ids, vectors=vectors, payloads=payloads))
        check((client, "docs"), metric, scores, ids)
        before = snapshot(tmp_path)
        check(f"qdrant:{tmp_path}#docs", metric, scores, ids)  # while the client holds the folder's lock
        assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("kind", "metric", "scores"),
    [
        ("COSINE", "cosine", "cosine similarity"),
        ("IP", "dot", "dot product"),
        ("L2", "euclidean", "squared Euclidean distance"),
    ],
)
def test_milvus(kind, metric, scores, tmp_path, monkeypatch):
    milvus, servers = client_of("pymilvus"), client_of("milvus_lite.server_manager").server_manager_instance
    small_pages(monkeypatch, "milvus")
    with closing(milvus.MilvusClient(str(tmp_path / "m.db"))) as client:
        client.create_collection("docs", 32, primary_field_name="key", metric_type=kind)
        rows = zip(IDS.tolist(), MIXED.tolist(), TEXTS, strict=True)
        client.insert("docs", [{"key": id, "vector": vector, "text": text} for id, vector, text in rows])
        check(client, metric, scores)
    servers.release_server(str(tmp_path / "m.db"))
    before = snapshot(tmp_path)
    check(f"milvus:{tmp_path}/m.db#docs", metric, scores)
    assert snapshot(tmp_path) == before


@pytest.fixture
def postgres(monkeypatch):
    """An empty database, and its address."""
    if not (server := os.environ.get("GOUGU_TEST_POSTGRES")):
        pytest.skip("set GOUGU_TEST_POSTGRES to the URL of a server with pgvector, as .ci/run does")
    psycopg, name = client_of("psycopg"), f"test_{uuid.uuid4().hex}"
    small_pages(monkeypatch, "pgvector")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(f"{server}/{name}", autocommit=True) as connection:
            connection.execute("CREATE EXTENSION vector")
            yield connection, f"{server}/{name}"
        admin.execute(f"DROP DATABASE {name}")


def fill(connection, table, rows):
    with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for id, vector, text in zip(IDS.tolist(), rows, TEXTS, strict=True):
            copy.write_row((id, None if vector is None else str(vector.tolist()), text))


@pytest.mark.parametrize(
    ("word", "metric", "scores"),
    [
        ("cosine", "cosine", "cosine distance"),
        ("ip", "dot", "-(dot product)"),
        ("l2", "euclidean", "Euclidean distance"),
    ],
)
def test_pgvector(word, metric, scores, postgres):
    connection, address = postgres
    connection.execute('CREATE TABLE "My %s; docs" (id int PRIMARY KEY, "the ""v""" vector(32), k text)')
    fill(connection, '"My %s; docs"', MIXED)
    connection.execute(f'CREATE INDEX ON "My %s; docs" USING hnsw ("the ""v""" vector_{word}_ops)')
    for source in (connection, f"{address}#My %s; docs"):
        assert "secret" not in check(source, metric, scores).to_html()


def test_pgvector_without_an_index_a_key_or_some_vectors(postgres):
    connection, address = postgres
    connection.execute("CREATE TABLE docs (n int, v halfvec(32), body text); CREATE TABLE other (v vector(2))")
    fill(connection, "docs", [None] * PAGE + [0 * UNIT[0], *UNIT[PAGE + 1 :]])
    with pytest.raises(ValueError, match="name the table of vectors; it has: 'docs', 'other'"):
        gg.doctor(connection)
    assert gg.doctor(f"{address}#docs.v").facts["metric"] == "unknown"
    with connection.transaction():  # the caller's own goes on, and may still write
        report = gg.doctor(connection, collection="docs", metric="cosine", id="n")
        connection.execute("DELETE FROM other")
    named = {each.code: each.ids.tolist() for each in report.findings}
    assert (named["non-finite"], named["zero-vectors"]) == (IDS[:PAGE].tolist(), [IDS[PAGE]])
    assert not {"low-recall", "short-results", "score-formula"} & named.keys()
    with pytest.raises(ConnectionError, match="authentication failed"):
        gg.doctor(address.replace("secret", "wrong"))


@pytest.mark.parametrize(
    ("store", "package"),
    [("chroma", "chromadb"), ("qdrant", "qdrant_client"), ("milvus", "milvus_lite"), ("faiss", "faiss")],
)
def test_nothing_is_made_at_a_mistyped_path(store, package, tmp_path):
    client_of(package)
    for path in (tmp_path / "typo.db", tmp_path)[: 1 if store == "faiss" else 2]:
        with pytest.raises(FileNotFoundError):
            gg.doctor(f"{store}:{path}#docs")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("address", "package"),
    [
        ("postgresql://ann:{}@127.0.0.1:PORT/db#docs", "psycopg"),
        ("pgvector:postgresql://127.0.0.1:PORT/db?user=ann&password={}#docs", "psycopg"),
        ("qdrant:http://127.0.0.1:PORT?api_key={}#docs", "qdrant_client"),
        ("chroma:http://ann:{}@127.0.0.1:PORT#docs", "chromadb"),
        ("milvus:http://ann:{}@127.0.0.1:PORT#docs", "pymilvus"),
    ],
)
def test_an_unreachable_server_is_reported_without_its_password(address, package, gougu, monkeypatch):
    client_of(package)
    monkeypatch.setattr("gougu.diagnosis.stores.milvus.TIMEOUT", 0.2) if package == "pymilvus" else None
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # bound and not listening, so it refuses
        address = address.format("hunter2").replace("PORT", str(unused.getsockname()[1]))
        with pytest.raises(ConnectionError, match=r"cannot read .*127\.0\.0\.1") as failure:
            gg.doctor(address)
        printed = gougu("doctor", address, status=2, as_text=True)
    assert "hunter2" not in "".join([*traceback.format_exception(failure.value), *printed])


@pytest.mark.parametrize(
    "password", ["hunter2", "hun@ter2", "hun#ter2", "hun/ter2", "hun?t=er2", "hun:ter2", "12/ter2"]
)
@pytest.mark.parametrize("tail", ["", "#docs", "?sslmode=require#docs"])
def test_any_password_is_split_off(password, tail):
    address = parse(f"postgresql://ann:{password}@db.example:5432/shop{tail}")
    assert (address.password, address.place) == (password, "postgresql://db.example:5432/shop")
    assert "ter2" not in f"{address} {address!r}"


@pytest.mark.parametrize(
    "text",
    [
        "postgress://ann:hunter2@db/x",
        "pgvector:host=db password=hunter2",
        "host=db password=hunter2",
        "postgresql:/ann:hunter2@db",
        "postgresql://ann:hunter2/db",
    ],
)
def test_a_mistyped_address_is_not_repeated(text, gougu):
    assert "hunter2" not in "".join(gougu("doctor", text, status=2, as_text=True))
    assert not Path("x").exists()
