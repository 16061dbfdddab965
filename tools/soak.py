"""Searches and writes to indexes from eight threads, checks every answer, and reports the memory each minute."""

import argparse
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import gougu as gg

_THREADS, _IDS, _DIMS = 8, 4000, 48
_ROWS = np.random.default_rng(0).normal(size=(_IDS, _DIMS)).astype(np.float32)  # an id always has this row
_KEPT = _IDS // 2  # ids below this are never removed
_MOST_GROWTH = 1.1


def _work(indexes: list[gg.Index], number: int, stop: threading.Event) -> Counter[str]:
    random, done = np.random.default_rng(number), Counter[str]()
    own = np.arange(_KEPT + number, _IDS, _THREADS)
    while not stop.is_set():
        index, some = indexes[random.integers(len(indexes))], random.choice(own, 20, replace=False)
        queries = random.normal(size=(random.choice([1, 30]), _DIMS))
        action = str(random.choice(["search", "search", "filter", "knn", "upsert", "remove"]))
        if action == "upsert":
            index.upsert(_ROWS[some], some)
        elif action == "remove":
            index.remove([id for id in some if id in index])
        else:
            only = range(0, _KEPT, 3) if action == "filter" else None
            found = gg.knn(_ROWS, queries, metric="cosine") if action == "knn" else index.search(queries, only=only)
            true = gg.paired_distances(queries.repeat(10, 0), _ROWS[found.ids.ravel()], metric="cosine")
            assert np.array_equal(true, found.distances.ravel())
            assert (np.diff(found.distances) >= 0).all()
        done[action] += 1
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    indexes = [gg.Index(_ROWS, metric="cosine", kind=kind) for kind in ("flat", "kdtree", "ivf", "hnsw", "lsh")]
    stop, sizes = threading.Event(), []
    with ThreadPoolExecutor(_THREADS) as threads:
        workers = [threads.submit(_work, indexes, number, stop) for number in range(_THREADS)]
        try:
            for _ in range(parser.parse_args().minutes):
                time.sleep(60)
                sizes.append(psutil.Process().memory_info().rss)
                print(f"{sizes[-1] / 1e6:.0f} MB", flush=True)
        finally:
            stop.set()
    print(dict(sum((worker.result() for worker in workers), Counter())))
    if sizes[-1] > _MOST_GROWTH * sizes[len(sizes) // 3]:  # by then everything is compiled
        raise SystemExit("memory grew")


main()
