"""Where a command may write: never in place of an input."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path


def check_destinations(outputs: Iterable[tuple[Path | None, Collection[str]]], inputs: Collection[Path]) -> None:
    """Refuse before the work starts whatever would be refused after it. Each output comes with its extensions."""
    taken: set[Path] = set()
    for path, extensions in outputs:
        if path is None:
            continue
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise ValueError(f"{path} is also an input; name another output file")
        if path.resolve() in taken:
            raise ValueError(f"{path} is named for two outputs; give each its own file")
        if path.suffix.lower() not in extensions:
            raise ValueError(f"cannot tell a format from the name {path}; end it with {', '.join(extensions)}")
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise ValueError(f"cannot write {path}; name a file in a folder that exists and can be written to")
        taken.add(path.resolve())
