"""Compiled code on disk, so that only the first process on a machine waits for the compiler.

Numba's own cache misses edits in other files, fails where nothing can be written, and keeps an index that
two processes can garble. This one holds a file per piece of code, named by all that the code depends on.
"""

import hashlib
import logging
import os
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba
import platformdirs

logger = logging.getLogger("gougu.compile")

_COMPILED_LAYERS = "kernels", "space", "search", "cluster", "kinds", "recommend"
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """None for a user who has no home, as in many containers."""
    if chosen := os.environ.get("GOUGU_CACHE_DIR"):
        return Path(chosen)
    if shared := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(shared) / "gougu"
    with suppress(RuntimeError):
        return platformdirs.user_cache_path("gougu")
    return None


@cache
def _build() -> str:
    """Names the sources and the compiler."""
    package = Path(__file__).parents[1]
    settings = sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK
    digest = hashlib.sha256(repr(settings).encode())
    for source in sorted(source for layer in _COMPILED_LAYERS for source in package.glob(f"{layer}/*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _path(key: str) -> Path:
    if (home := folder()) is None:
        raise FileNotFoundError
    return home / _build() / hashlib.sha256(key.encode()).hexdigest()[:32]


def read(key: str) -> bytes | None:
    """The code saved under `key`. On None the caller compiles, which is announced here."""
    with suppress(OSError):
        content = _path(key).read_bytes()
        code = content[_DIGEST_BYTES:]
        if hashlib.sha256(code).digest() == content[:_DIGEST_BYTES]:
            return code
    logger.debug("compiling %s", key)
    return None


def write(key: str, code: bytes) -> None:
    """Save `code` if the folder allows. If not, the next process compiles again."""
    with suppress(OSError):
        path = _path(key)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
