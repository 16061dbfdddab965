"""One file of named arrays and JSON facts: safetensors, aligned for mapping, with checksums. See docs/index-file.md."""

import json
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from gougu.kernels import pool
from gougu.kernels.rows import Array
from gougu.storage.atomic import replacing

VERSION = 1
_OPENING = b'{"__metadata__":{"gougu":"'
_ALIGNMENT = 64
_BLOCK = 1 << 22  # bytes to a checksum
_TYPES = {"BOOL": "?", "U8": "u1", "U32": "<u4", "I64": "<i8", "F32": "<f4", "F64": "<f8"}
_NAMES = {np.dtype(code): name for name, code in _TYPES.items()}


class DamageError(Exception):
    """What a file holds does not fit together."""


def require(condition: Any, what: str) -> None:
    if not condition:
        raise DamageError(what)


@dataclass(frozen=True)
class Stored:
    """Kernels check no index, so an array is handed out only once it is known to be as they expect."""

    facts: dict[str, Any]
    arrays: Mapping[str, Array]
    prefix: str = ""

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def part(self, name: str) -> "Stored":
        return Stored(self.facts, self.arrays, f"{self.prefix}{name}.")

    def array(self, name: str, dtype: DTypeLike | None, *shape: int | None, within: range | None = None) -> Array:
        """None stands for any length, or for either type of float."""
        array = self.arrays[self.prefix + name]
        fits = array.ndim == len(shape) and all(
            want in (None, has) for want, has in zip(shape, array.shape, strict=True)
        )
        require(fits and (array.dtype == dtype if dtype else array.dtype.kind == "f"), f"{name} has the wrong form")
        if within is not None and array.size:
            require(within.start <= array.min() and array.max() < within.stop, f"{name} is out of range")
        return array


def prefixed(name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{name}.{key}": array for key, array in arrays.items()}


def _header(holds: str, facts: dict[str, Any], arrays: Mapping[str, Array]) -> bytes:
    metadata = {"gougu": holds, "version": str(VERSION), "facts": json.dumps(facts)}
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in arrays.items():
        entries[name] = {"dtype": _NAMES[array.dtype], "shape": array.shape, "data_offsets": [end, end + array.nbytes]}
        end += array.nbytes
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def _blocks(arrays: Mapping[str, Array]) -> list[Array]:
    flat = [array.reshape(-1).view(np.uint8) for array in arrays.values()]
    return [each[start : start + _BLOCK] for each in flat for start in range(0, len(each), _BLOCK)]


def _checksums(header: bytes, blocks: list[Array]) -> Array:
    sums = np.full(1 + len(blocks), zlib.crc32(header), "<u4")
    pool.run(lambda at: sums.put(1 + at, zlib.crc32(blocks[at].data)), range(len(blocks)))
    return sums


def save(path: Path, holds: str, facts: dict[str, Any], arrays: Mapping[str, Array]) -> None:
    laid: dict[str, Array] = {}
    for name, array in arrays.items():
        laid[name] = np.ascontiguousarray(array)
        if gap := -array.nbytes % _ALIGNMENT:
            laid[f"{name}.padding"] = np.zeros(gap, np.uint8)
    blocks = _blocks(laid)
    header = _header(holds, facts, laid | {"checksums": np.empty(1 + len(blocks), "<u4")})
    with replacing(path) as file:
        file.write(header)
        file.writelines(block.data for block in [*blocks, _checksums(header, blocks)])


def is_container(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8 + len(_OPENING))[8:] == _OPENING


def _mapped(file: BinaryIO, holds: str) -> Stored:
    start = file.read(8 + len(_OPENING))
    if start[8:] != _OPENING:
        raise _RefusalError(f"is not a gougu {holds}, or its beginning is lost")
    whole = np.asarray(np.memmap(file, np.uint8, "c"))  # changes stay in this process
    end = 8 + int.from_bytes(start[:8], "little")
    require(end <= len(whole) and end % _ALIGNMENT == 0, "it is cut off")
    header = whole[:end].tobytes()
    entries = json.loads(header[8:])
    metadata, arrays = entries.pop("__metadata__"), {}
    if int(metadata["version"]) > VERSION:
        raise _RefusalError(f"has format version {metadata['version']}, which needs a newer gougu; upgrade it")
    for name, entry in entries.items():
        dtype, shape = np.dtype(_TYPES[entry["dtype"]]), [int(length) for length in entry["shape"]]
        start_at, end = end, end + math.prod(shape) * dtype.itemsize
        require(start_at <= end <= len(whole), "it is cut off")
        arrays[name] = whole[start_at:end].view(dtype).reshape(shape)
    require(end == len(whole), "it has bytes after its end")
    require(np.array_equal(arrays.pop("checksums"), _checksums(header, _blocks(arrays))), "a checksum is wrong")
    if metadata["gougu"] != holds:
        raise _RefusalError(f"holds a gougu {metadata['gougu']}, where the {holds} was expected")
    return Stored(json.loads(metadata["facts"]), arrays)


class _RefusalError(Exception):
    pass


@contextmanager
def opened(path: Path, holds: str) -> Iterator[Stored]:
    """Whatever does not fit together, here or within, becomes a ValueError that names the file."""
    try:
        with path.open("rb") as file:
            stored = _mapped(file, holds)
        yield stored
    except _RefusalError as error:
        raise ValueError(f"{path} {error}") from None
    except (DamageError, LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        cause = error if isinstance(error, DamageError) else "its description is garbled"
        raise ValueError(f"{path} is damaged: {cause}; restore it from a copy, or build it again") from error
