"""Dask arrays, and a real cluster of worker processes."""

import os
import signal
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

import gougu as gg
from gougu.backends.runners import runner_for
from gougu.kernels import cache, pool
from tests.data import embeddings
from tests.test_shards import assert_same, tied, write_shards

ROWS, QUERIES = tied(400, 40), tied(30, 40, 1)
CHUNKS = (0, 1, 129, 0, 3, 267), (25, 15)

pytestmark = [
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Port 8787"),
    pytest.mark.xdist_group("cluster"),
]


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    # Dask sets OMP_NUM_THREADS=1 in this process too.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=2, threads_per_worker=1, env={"OMP_NUM_THREADS": "2"}, **options) as started,
    ):
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def check_searches(rows):
    for asked in (None, QUERIES, da.from_array(QUERIES, (7, 40))):
        assert_same(
            gg.knn(rows, asked, k=3, metric="cosine"),
            gg.knn(ROWS, None if asked is None else QUERIES, k=3, metric="cosine"),
        )
    options = {"metric": "cosine", "max_distance": 0.6}
    assert_same(gg.within(rows, **options), gg.within(ROWS, **options))
    np.testing.assert_array_equal(gg.duplicate_groups(rows, **options), gg.duplicate_groups(ROWS, **options))


def test_dask_arrays_need_no_cluster(monkeypatch):
    monkeypatch.setenv("GOUGU_MEMORY", "400KB")
    rows = da.from_array(ROWS, CHUNKS)
    check_searches(rows)
    chosen = rows[rows[:, 0] > 0]
    assert_same(gg.knn(chosen, metric="dot"), gg.knn(ROWS[ROWS[:, 0] > 0], metric="dot"))
    assert np.isnan(chosen.shape[0])  # the caller's array is left as it was
    assert (
        gg.doctor(rows, metric="cosine").findings[0].rows.tolist()
        == gg.doctor(ROWS, metric="cosine").findings[0].rows.tolist()
    )


def test_workers_share_an_empty_compile_cache(client, tmp_path):
    client.run(lambda: os.environ.update(GOUGU_CACHE_DIR=str(tmp_path)))
    found = gg.knn(gg.open_shards(ROWS, memory="100KB", scheduler=client), QUERIES, k=3, metric="dot")
    client.run(lambda folder: os.environ.update(GOUGU_CACHE_DIR=folder), str(cache.folder()))
    assert_same(found, gg.knn(ROWS, QUERIES, k=3, metric="dot"))
    assert {path.suffix for path in tmp_path.glob("*/*")} == {""}  # some code, and no draft


def test_chunks_are_read_on_the_workers(client, monkeypatch):
    monkeypatch.setenv("GOUGU_MEMORY", "400KB")
    here = os.getpid()
    rows = da.from_array(ROWS, CHUNKS).map_blocks(lambda chunk: chunk * (os.getpid() != here), dtype=ROWS.dtype)
    check_searches(rows)
    found, expected = (gg.KMeans(4, random_state=0, max_iter=3).fit(each) for each in (rows, ROWS))
    np.testing.assert_array_equal(found.labels_, expected.labels_)


def test_a_task_gets_one_thread(client):
    assert [count for _, count in runner_for(client).map(pool.thread_count, [(None, ())] * 4)] == [1] * 4


def test_a_killed_worker_changes_nothing(client, gougu):
    rows = embeddings(3000, 40)
    shards, killed = gg.open_shards(write_shards(rows, ".npy", [0, 1000, 3000]), memory="2MB", scheduler=client), []

    def kill_one(share):
        if not killed:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)

    assert_same(gg.knn(shards, k=3, metric="cosine", progress=kill_one), gg.knn(rows, k=3, metric="cosine"))
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()


def test_commands_take_a_scheduler(cluster, gougu):
    pattern, option = write_shards(ROWS, ".parquet"), f"--scheduler {cluster.scheduler_address}"
    pl.DataFrame({"user": np.arange(900) % 61, "item": np.arange(900) % 47, "rating": np.arange(900) % 5}).write_csv(
        "r.csv"
    )
    for line in (f"search {pattern} -m cosine", f"dedupe {pattern} -m cosine --max-distance 0.6"):
        assert gougu(f"{line} --memory 2MB {option}")[0].equals(gougu(line)[0])
    for line in ("recommend r.csv", "recommend r.csv --by item --shrinkage 0"):
        assert gougu(f"{line} {option}")[0].equals(gougu(line)[0])


def test_faults_on_a_worker_are_named(client, gougu):
    rows = ROWS.copy()
    rows[350, 2] = np.inf
    shards = gg.open_shards(write_shards(rows, ".npy"), memory="400KB", scheduler=client)
    with pytest.raises(ValueError, match=r"row 350 \(row 217 of part-5.npy\) holds infinity"):
        gg.knn(shards, QUERIES, metric="cosine")
    Path("part-2.npy").write_bytes(b"spoilt since it was opened")
    with pytest.raises(ValueError, match=r"part-2\.npy: it is not a whole"):
        gg.knn(shards, QUERIES, metric="cosine")
    wrong = da.from_delayed(dask.delayed(np.ones)((5, 39)), (5, 40), float)
    with pytest.raises(ValueError, match=r"chunk 1 gives rows of shape \(5, 39\)"):
        gg.knn(da.concatenate([da.ones((5, 40)), wrong]), QUERIES, metric="cosine")
