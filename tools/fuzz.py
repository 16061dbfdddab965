"""Feeds damaged files to the readers and to `Index.open`, under caps on memory and time.

Each must be read, or refused with an error that names it. A case that does anything else is kept, and reported.
"""

import argparse
import copy
import faulthandler
import gzip
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
from safetensors.numpy import save_file
from scipy import sparse

import gougu as gg
from gougu.files.contents import Hints
from gougu.files.ratings import read_ratings
from gougu.files.tables import WRITERS
from gougu.storage import container

_MEMORY, _SECONDS = 6 << 30, 60  # for a case, compiling included
_SPLICES = b"\xff\xff\xff\x7f", b"\0" * 8, b"\xff" * 8, b"9" * 12, b"-1", b"1e999", b'"', b"\n", b",", b"[[[[", b"null"
_ODD_FACTS = None, -1, 0, 2**40, 1e308, "", "cosine", [], [0], {}, True


def _write_samples(folder: Path) -> None:
    rows = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
    table = pl.DataFrame({"id": [f"r{row}" for row in range(40)], "v": rows, "text": "naïve 文本"})
    for suffix, write in WRITERS.items():
        with (folder / f"table{suffix}").open("wb") as file:
            write([table], file)
    pl.DataFrame(rows).write_csv(folder / "columns.csv", separator=";", decimal_comma=True)
    (folder / "packed.csv.gz").write_bytes(gzip.compress((folder / "table.csv").read_bytes()))
    (folder / "words.txt").write_text(
        "40 6\n" + "".join(f"w{at} {' '.join(map(str, row))}\n" for at, row in enumerate(rows))
    )
    (folder / "ratings.dat").write_text(
        "".join(f"{at % 7}::{at % 5}::{at % 4 + 1}::97830{at:04}\n" for at in range(35))
    )
    np.save(folder / "array.npy", rows)
    np.savez(folder / "arrays.npz", v=rows, id=np.arange(40))
    sparse.save_npz(folder / "sparse.npz", sparse.csr_array(rows * (rows > 0)), compressed=False)
    save_file({"v": rows}, folder / "tensor.safetensors")
    np.hstack([np.full((40, 1), 6, np.int32).view(np.float32), rows]).tofile(folder / "rows.fvecs")
    with h5py.File(folder / "groups.h5", "w") as file:
        file["v"], file["id"] = rows, np.arange(40)
    for saved in (Path(__file__).parents[1] / "tests" / "index_files").glob("v*/*.gougu"):
        with suppress(ValueError):  # a recommender's
            gg.Index.open(saved).save(folder / saved.name)


def _damaged(content: bytes, random: np.random.Generator) -> bytes:
    damaged = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 8])):
        near_an_end = int(random.exponential(100)) * random.choice([1, -1])  # where headers and footers are
        at, splice = (
            (near_an_end if random.random() < 0.6 else random.integers(1 << 30)) % len(content),
            _SPLICES[random.integers(len(_SPLICES))],
        )
        stop, new = [
            (at + 1, random.bytes(1)),
            (at + len(splice), splice),
            (at, splice),
            (at + 9, b""),
            (len(content), b""),
        ][random.choice(5, p=[0.45, 0.3, 0.1, 0.1, 0.05])]
        damaged[at:stop] = new
    return bytes(damaged)


def _forge(sample: Path, case: Path, random: np.random.Generator) -> None:
    """Wrong facts or arrays under right checksums."""
    with container.opened(sample, "index") as stored:
        facts, arrays = (
            copy.deepcopy(stored.facts),
            {name: array for name, array in stored.arrays.items() if "padding" not in name},
        )
    if random.random() < 0.5:
        holder, key = facts, random.choice(list(facts))
        while holder[key] and isinstance(holder[key], dict | list) and random.random() < 0.8:
            holder = holder[key]
            key = random.choice(list(holder) if isinstance(holder, dict) else len(holder))
        holder[key] = _ODD_FACTS[random.integers(len(_ODD_FACTS))]
    else:
        name = random.choice([name for name, array in arrays.items() if array.size])
        content = _damaged(arrays[name].tobytes(), random).ljust(arrays[name].nbytes, b"\0")[: arrays[name].nbytes]
        arrays[name] = np.frombuffer(content, arrays[name].dtype).reshape(arrays[name].shape)
    container.save(case, "index", facts, arrays)


def _use(index: gg.Index) -> None:
    # A forged row may be NaN, which a search refuses.
    with suppress(ValueError, RuntimeError):
        index.search(np.ones((3, index.dimensions or 1)))
        index.remove(index.ids[:1])


def _readers(case: Path) -> list[Callable[[], Any]]:
    if case.suffix == ".gougu":
        return [lambda: _use(gg.Index.open(case))]
    if case.suffix == ".dat":
        return [lambda: read_ratings(case, {}, Hints())]
    return [lambda: gg.read_vectors(case), lambda: gg.open_shards(case, memory="10KB")[:50]]


def _work(folder: Path, seed: int, deadline: float) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    samples = sorted((folder / "samples").iterdir())
    while time.time() < deadline:
        random, sample = np.random.default_rng(seed := seed + 1), samples[seed % len(samples)]
        case = folder / f"{seed}-{sample.name}"
        (folder / "last").write_text(str(seed))
        if case.suffix == ".gougu" and random.random() < 0.8:
            _forge(sample, case, random)
        else:
            case.write_bytes(_damaged(sample.read_bytes(), random))
        faulthandler.dump_traceback_later(_SECONDS, exit=True)
        for read in _readers(case):
            try:
                read()
            except ValueError as error:
                if case.name not in str(error):
                    raise
        faulthandler.cancel_dump_traceback_later()
        case.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.worker:
        _work(Path(given.worker[0]), int(given.worker[1]), float(given.worker[2]))
        return
    folder, seed, failures = Path(tempfile.mkdtemp(prefix="gougu-fuzz-")), 0, 0
    (folder / "samples").mkdir()
    _write_samples(folder / "samples")
    deadline = time.time() + given.seconds
    while time.time() < deadline:
        done = subprocess.run(
            [sys.executable, __file__, "--worker", folder, str(seed), str(deadline)],
            capture_output=True,
            text=True,
            errors="replace",
        )
        seed, failures = int((folder / "last").read_text()), failures + bool(done.returncode)
        if done.returncode:
            print(
                *folder.glob(f"{seed}-*"),
                f"status {done.returncode}:",
                *done.stderr.strip().splitlines()[-2:],
                flush=True,
            )
    print(f"{seed:,} cases, {failures} failures")
    sys.exit(bool(failures))


main()
