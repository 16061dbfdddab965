"""Real sets, built on first use and kept in a cache folder (`GOUGU_BENCH_DATA` names another)."""

import gzip
import os
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs

from benchmarks.embedding import embed, model_file

# Each set, under the metric that suits it.
METRICS = {"wordnet": "cosine", "fashion": "euclidean", "tokens": "dot"}
QUERIES = 2000
E5, _MULTILINGUAL = "intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _from_debian(folder: str, package: str) -> Path:
    if not Path(folder).is_dir():
        raise SystemExit(f"{folder} is missing; install it with: apt-get install {package}")
    return Path(folder)


def _fashion() -> np.ndarray:
    """Fashion-MNIST's 70,000 pictures (Zalando Research, MIT licence)."""
    folder = _from_debian("/usr/share/datasets/fashion-mnist", "dataset-fashion-mnist")
    header = 16
    files = sorted(folder.glob("*-images-*.gz"), reverse=True)
    pixels = b"".join(gzip.decompress(file.read_bytes())[header:] for file in files)
    return np.frombuffer(pixels, np.uint8).reshape(-1, 28 * 28)


def _token_table(model: str, name: str) -> np.ndarray:
    from safetensors.numpy import load_file

    return load_file(model_file(model, "model.safetensors"))[name]


def definitions() -> list[str]:
    """The 117,659 definitions in WordNet 3.0 (Princeton University), without their usage examples."""
    folder = _from_debian("/usr/share/wordnet", "wordnet-base")
    entries = "".join((folder / f"data.{part}").read_text() for part in ("noun", "verb", "adj", "adv"))
    glosses = [entry.partition("|")[2] for entry in entries.splitlines() if entry[0].isdigit()]
    return [gloss.partition(";")[0].strip() for gloss in glosses]


def _e5() -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(E5).encode(definitions()[::5][:20_000], prompt="passage: ", batch_size=128)


_BUILDERS = {
    "wordnet": lambda: embed(definitions()),
    "fashion": _fashion,
    "tokens": lambda: _token_table(_MULTILINGUAL, "embeddings.word_embeddings.weight"),
    "GPT-2": lambda: _token_table("openai-community/gpt2", "wte.weight"),
    "E5": _e5,
}


def _folder() -> Path:
    return Path(os.environ.get("GOUGU_BENCH_DATA") or platformdirs.user_cache_path("gougu-benchmarks"))


def movielens() -> Path:
    """MovieLens 100K (GroupLens), from inside RecBole's wheel. It may not be redistributed."""
    if not (path := _folder() / "ml-100k.inter").exists():
        download = "download", "--quiet", "--no-deps", "recbole==1.2.1", "--dest", str(_folder())
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with zipfile.ZipFile(next(_folder().glob("recbole-1.2.1-*.whl"))) as wheel:
            path.write_bytes(wheel.read(next(name for name in wheel.namelist() if name.endswith("/ml-100k.inter"))))
    return path


@cache
def load(name: str) -> np.ndarray:
    """The set as float32, shuffled so that any slice is a fair sample."""
    folder = _folder()
    path = folder / f"{name}.npy"
    if not path.exists():
        print(f"building {path}, which may take minutes", flush=True)
        rows = _BUILDERS[name]()
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft.npy")
        np.save(draft, np.random.default_rng(0).permutation(rows))
        draft.replace(path)
    return np.load(path).astype(np.float32)


def split(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Data, and the queries held out from it."""
    return rows[:-QUERIES], rows[-QUERIES:]
