"""Chooses between reading files whole and streaming them."""

from pathlib import Path
from typing import Any

from gougu.backends.budget import budget
from gougu.files import formats
from gougu.files.contents import Hints
from gougu.files.sharded import has_windows, read_sharded
from gougu.files.vectors import Chooser, Vectors, read


def read_as_needed(
    pattern: Path, choose: Chooser, hints: Hints, memory: int | None = None, client: Any = None
) -> Vectors:
    """They are streamed if a budget or a cluster is given, or if they would take much of the free memory."""
    paths, limit = formats.shards(pattern), budget(memory)
    is_large = all(map(has_windows, paths)) and sum(path.stat().st_size for path in paths) > limit / 2
    if is_large or memory is not None or client is not None:
        return read_sharded(paths, choose, hints, memory=limit, client=client)
    return read(pattern, choose, hints)
