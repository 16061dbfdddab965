"""From a name on the command line to the contents of its files."""

import glob
import gzip
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from gougu.files import binary, textual
from gougu.files.contents import Contents, Hints

_BINARY: dict[str, Callable[[Path], Contents]] = {
    ".npy": binary.npy,
    ".npz": binary.npz,
    ".safetensors": binary.safetensors,
    ".fvecs": partial(binary.vecs, "<f4"),
    ".bvecs": partial(binary.vecs, "u1"),
    ".ivecs": partial(binary.vecs, "<i4"),
    **dict.fromkeys([".hdf5", ".h5"], binary.hdf5),
    **dict.fromkeys([".parquet", ".pq"], binary.parquet),
    **dict.fromkeys([".arrow", ".feather", ".ipc"], binary.arrow),
}
MAPPED = ".npy", ".safetensors", ".fvecs", ".bvecs", ".ivecs", ".hdf5", ".h5"  # any rows of these can be read alone
_TEXTUAL: dict[str, Callable[[Path, Hints], Contents]] = {
    ".xlsx": textual.sheet,
    **dict.fromkeys([".csv", ".tsv"], textual.delimited),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], textual.json_lines),
    **dict.fromkeys([".txt", ".vec"], textual.spaced),
}


def shards(pattern: Path) -> list[Path]:
    """The file, or the files that match, with part-2 before part-10."""
    if pattern.is_dir():
        raise ValueError(f"{pattern} is a folder; name its files with a quoted pattern, such as '{pattern}/*.parquet'")
    found = [] if pattern.exists() else sorted(glob.glob(str(pattern), recursive=True), key=_in_natural_order)  # noqa: PTH207
    if not found:
        pattern.stat()  # raises the usual error for a missing file
    return [Path(name) for name in found] or [pattern]


def _in_natural_order(name: str) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]


def _reader(path: Path, extension: str, hints: Hints) -> Callable[[Path], Contents]:
    if extension in _BINARY:
        return _BINARY[extension]
    read = _TEXTUAL.get(extension)
    if hints.is_ratings and read not in (textual.sheet, textual.json_lines):
        read = textual.ratings
    if read is None:
        known = ", ".join([*_BINARY, *_TEXTUAL])
        raise ValueError(f"cannot tell the format of {path} from its name; gougu reads {known}, and .gz")
    return lambda file: read(file, hints)


@contextmanager
def opened(path: Path, hints: Hints) -> Iterator[Contents]:
    is_compressed = path.suffix.lower() == ".gz"
    extension = (path.with_suffix("") if is_compressed else path).suffix.lower()
    read = _reader(path, extension, hints)
    with naming_faults(path, extension):
        if not is_compressed:
            yield read(path)
            return
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            plain = Path(folder) / f"plain{extension}"
            with gzip.open(path) as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
            yield read(plain)


@contextmanager
def naming_faults(path: Path, extension: str = "") -> Iterator[None]:
    """Whatever goes wrong within becomes a ValueError that names the file."""
    try:
        yield
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # each parser has its own, for a damaged file
        cause = str(error).strip().partition("\n")[0]
        message = (
            cause if type(error) is ValueError else f"it is damaged, or not a {extension or path.suffix} file ({cause})"
        )
        raise ValueError(f"{path}: {message}") from error
