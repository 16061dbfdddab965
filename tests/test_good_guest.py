"""Threads, forks, interrupts, caches and start-up."""

import os
import platform
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gougu as gg
from gougu.kernels import cache, pool
from tests import data
from tests.processes import python

SEARCH = """
import hashlib, logging, numpy as np, gougu as gg
rows = np.random.default_rng(0).standard_normal((700, 50)).astype(np.float32)
def search(metric="cosine"):
    found = gg.knn(rows, metric=metric)
    return hashlib.sha256(found.ids.tobytes() + found.distances.tobytes()).hexdigest()
"""
LOGGED = SEARCH + "logging.basicConfig(); logging.getLogger('gougu.compile').setLevel('DEBUG'); print(search())"


def test_many_threads_search_at_once():
    rows = data.make("plain", 3000, 40)
    expected = gg.knn(rows, metric="dot").ids
    with ThreadPoolExecutor(8) as threads:
        for found in threads.map(lambda _: gg.knn(rows, metric="dot").ids, range(24)):
            np.testing.assert_array_equal(found, expected)


def test_a_helper_that_never_came_keeps_nothing_alive(monkeypatch, use_threads):
    use_threads(2)
    asleep = pool._Helpers()
    monkeypatch.setattr(asleep, "_serve", lambda: None)
    monkeypatch.setattr(pool, "_helpers", asleep)
    rows = np.zeros(3)
    pool.run(rows.fill, [1, 2])
    watched, rows = weakref.ref(rows), None
    assert watched() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork on this system")
def test_a_forked_child_searches_on_threads_of_its_own():
    script = """
import os, threading
from gougu.kernels import pool
pool.thread_count = lambda: 2
before = search()
if os.fork() == 0:
    os._exit(search() != before or threading.active_count() != 2)
assert os.wait()[1] == 0
"""
    python("-c", SEARCH + script)


def test_a_thread_that_outlives_the_main_one_can_search():
    script = "import threading; search(); threading.Timer(0.3, lambda: print(search())).start()"
    assert len(python("-c", SEARCH + script).stdout.strip()) == 64


@pytest.mark.parametrize("kind", ["plain", "ties"])
def test_an_interrupt_ends_a_search_that_would_take_hours(kind):
    rows = np.broadcast_to(data.make(kind, 1, 64), (50_000_000, 64))
    shares = []

    def interrupt(share):
        shares.append(share)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gg.within(rows, data.make("plain", 100_000, 64), metric="euclidean", max_distance=0, progress=interrupt)
    assert shares[0] < 1e-5


def test_an_error_on_a_helper_reaches_the_caller_and_stops_the_rest(use_threads):
    use_threads(2)
    caller, failed, done = threading.current_thread(), threading.Event(), []

    def work(task):
        if threading.current_thread() is not caller:
            failed.set()
            raise OSError("from a helper")
        failed.wait(10)
        done.append(task)

    with pytest.raises(OSError, match="from a helper"):
        pool.run(work, range(1_000_000))
    assert len(done) < 999_999


@pytest.mark.parametrize(("setting", "expected"), [("1", 1), ("2,1", 2), ("99", 3), ("0", 3), ("many", 3), ("", 3)])
def test_threads_heed_affinity_and_the_environment(setting, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 4, 5}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert pool.thread_count() == expected


@pytest.mark.parametrize("arguments", [("-c", "import gougu"), ("-m", "gougu", "search", "--help")])
def test_starting_up_does_not_import_the_compiler(arguments):
    imported = python("-X", "importtime", *arguments).stderr
    assert "gougu" in imported
    assert "numba" not in imported
    assert "llvmlite" not in imported


def test_only_the_first_process_compiles_and_a_damaged_cache_is_rebuilt(tmp_path):
    first, second = (python("-c", LOGGED, GOUGU_CACHE_DIR=tmp_path) for _ in range(2))
    assert "compiling" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")
    for file in tmp_path.glob("*/*"):
        file.write_bytes(file.read_bytes()[:-100])
    assert python("-c", LOGGED, GOUGU_CACHE_DIR=tmp_path).stdout == first.stdout


def test_nothing_is_printed_even_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    done = python("-c", SEARCH + "search()", GOUGU_CACHE_DIR=tmp_path / "file" / "cache")
    assert done.stdout == done.stderr == ""


def test_the_cache_follows_numbas_setting(monkeypatch, tmp_path):
    monkeypatch.delenv("GOUGU_CACHE_DIR", raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert cache.folder().parent == tmp_path


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names an x86 CPU")
def test_the_oldest_cpu_gives_the_same_bits():
    script = SEARCH + "from gougu.kernels import isa; print(isa.in_use().name, search(), search('euclidean'))"
    here = python("-c", script).stdout.split()
    assert python("-c", script, NUMBA_CPU_NAME="generic").stdout.split() == ["portable", *here[1:]]


def test_a_user_with_no_home_goes_without_a_cache(monkeypatch):
    for name in ("GOUGU_CACHE_DIR", "NUMBA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # as when the user has no entry either
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: Path("~").expanduser())
    cache.write("key", b"code")
    assert (cache.folder(), cache.read("key")) == (None, None)
