"""Reads the binary formats. Arrays are mapped where the format allows, and nothing is ever unpickled."""

import io
import json
import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from gougu.files.contents import Contents, require_room
from gougu.kernels.rows import Array

_TENSOR_TYPES = {"BF16": "<u2", "BOOL": "?"} | {
    f"{letter}{8 * size}": f"<{letter.lower()}{size}"
    for letter in "FIU"
    for size in (1, 2, 4, 8)
    if (letter, size) != ("F", 1)
}
_LONGEST_NPY_HEADER = 1 << 14
_LONGEST_HEADER = 100_000_000  # as in the safetensors specification


_ALL = slice(None)


def _only(load: Callable[[slice], Any], height: int) -> Contents:
    return Contents(arrays={"vector": lambda rows=_ALL: load(rows)}, heights={"vector": height})


def _mapped(path: Path, offset: int, dtype: Any, shape: tuple[int, ...], rows: slice) -> Array:
    """Only these rows are mapped, and their pages go with the array."""
    start, stop, _ = rows.indices(shape[0])
    row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
    own = max(stop - start, 0), *shape[1:]
    return np.memmap(path, dtype, "r", offset + start * row_bytes, own) if math.prod(own) else np.empty(own, dtype)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """The shape, whether it is stored by column, the type, and where the values start."""
    start = io.BytesIO(file.read(_LONGEST_NPY_HEADER))  # NumPy would allocate whatever length it declares
    is_first_version = np.lib.format.read_magic(start)[0] == 1
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    return *read(start), start.tell()


def npy(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            shape, is_by_column, dtype, offset = _header(file)
        if dtype.hasobject or offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
            raise ValueError("it holds Python objects" if dtype.hasobject else "it is cut off")
    except ValueError as error:
        raise ValueError(f"it is not a whole .npy file of numbers ({error}); write it with np.save") from None
    if len(shape) == 2 and not is_by_column:
        return _only(partial(_mapped, path, offset, dtype, shape), shape[0])
    whole = np.lib.format.open_memmap(path, mode="r")
    if len(shape) == 2:
        return _only(lambda rows: whole[rows], shape[0])
    return _only(lambda rows: whole, min(whole.size, 1))  # one query, or an empty list


def _declared(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    with archive.open(member) as file:
        shape, _, dtype, _ = _header(file)
    if dtype.hasobject:
        raise ValueError(f"{member} holds Python objects, which are never unpickled; save numbers and strings only")
    if math.prod(shape) * dtype.itemsize > archive.getinfo(member).file_size:
        raise ValueError(f"{member} declares the shape {shape}, but holds less than that")
    return shape, dtype


def npz(path: Path) -> Contents:
    """A sparse matrix as SciPy saves it, or arrays of which the 1-D ones are columns."""
    with zipfile.ZipFile(path) as archive:
        require_room(sum(member.file_size for member in archive.infolist()))
        shapes = {name.removesuffix(".npy"): _declared(archive, name)[0] for name in archive.namelist()}

    def load(name: str, rows: slice = _ALL) -> Array:
        with np.load(path) as arrays:
            return arrays[name][rows]

    if {"format", "shape", "data"} <= shapes.keys():
        from scipy.sparse import load_npz

        require_room(8.0 * load("shape")[0])  # where each row starts
        matrix: Any = load_npz(path)
        if hasattr(matrix, "check_format"):  # SciPy's own conversions trust the indices
            matrix.check_format()
        return _only(lambda rows: matrix.tocsr(), matrix.shape[0])
    return _named_arrays(shapes, load)


def _named_arrays(shapes: dict[str, tuple[int, ...]], load: Callable[..., Array]) -> Contents:
    """The 2-D arrays may be vectors. If they are all of one length, the 1-D arrays of that length are columns."""
    tables = {name: shape[0] for name, shape in shapes.items() if len(shape) == 2}
    lines = {name: load(name) for name, shape in shapes.items() if len(shape) == 1 and {*shape} == {*tables.values()}}
    columns = {
        name: np.char.decode(line.astype("S")) if line.dtype.kind in "SO" else line for name, line in lines.items()
    }
    arrays = {name: partial(load, name) for name in tables}
    others = [name for name in shapes if name not in {*tables, *lines}]
    return Contents(pl.DataFrame(columns), arrays, tables, unread=others)


def safetensors(path: Path) -> Contents:
    """The library's own loader copies, and has no bfloat16 for NumPy."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, _LONGEST_HEADER):
            raise ValueError(f"it declares a header of {length:,} bytes, and is {size:,} bytes long")
        header = json.loads(file.read(length))

    def load(name: str, rows: slice = _ALL) -> Array:
        kind, shape, (start, stop) = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
        if kind not in _TENSOR_TYPES:
            raise ValueError(f"{name} is of type {kind}; save it as BF16, F16 or F32")
        dtype = np.dtype(_TENSOR_TYPES[kind])
        if not 0 <= start <= stop <= size - 8 - length or math.prod(shape) * dtype.itemsize != stop - start:
            raise ValueError(f"{name} declares the shape {shape}, which the file does not hold; it may be cut off")
        array = _mapped(path, 8 + length + start, dtype, tuple(shape), rows)
        return np.left_shift(array, 16, dtype=np.uint32).view(np.float32) if kind == "BF16" else array

    names = [name for name, entry in header.items() if name != "__metadata__" and len(entry["shape"]) == 2]
    heights = {name: header[name]["shape"][0] for name in names}
    others = [name for name in header if name not in (*names, "__metadata__")]
    return Contents(arrays={name: partial(load, name) for name in names}, heights=heights, unread=others)


def vecs(dtype: str, path: Path) -> Contents:
    """Each row is its length, as an int32, and then its values."""
    size = path.stat().st_size
    with path.open("rb") as file:
        dims = int.from_bytes(file.read(4), "little", signed=True)
    row_bytes = 4 + dims * np.dtype(dtype).itemsize
    if dims < 1 or size % row_bytes:
        raise ValueError(
            f"its {size:,} bytes are not whole rows of {dims:,} values; it is cut off, or in another format"
        )

    def load(rows: slice) -> Array:
        raw = _mapped(path, 0, np.uint8, (size // row_bytes, row_bytes), rows)
        lengths = raw[:, :4].view("<i4")[:, 0]
        for row in np.flatnonzero(lengths != dims)[:1]:
            raise ValueError(f"row {(rows.start or 0) + row} declares {lengths[row]:,} values, but row 0 has {dims:,}")
        return raw[:, 4:].view(dtype)

    return _only(load, size // row_bytes)


def hdf5(path: Path) -> Contents:
    import h5py

    def load(name: str, rows: slice = _ALL) -> Array:
        with h5py.File(path, "r") as file:
            dataset = file[name]
            if dataset.external or dataset.is_virtual:
                raise ValueError(f"{name} is kept in other files, which are not followed")
            require_room(float(len(range(len(dataset))[rows])) * math.prod(dataset.shape[1:]) * dataset.dtype.itemsize)
            return dataset[rows]

    shapes: dict[str, tuple[int, ...]] = {}
    with h5py.File(path, "r") as file:  # visiting follows no link to another file
        file.visititems(lambda name, item: shapes.update({name: getattr(item, "shape", None) or ()}))
    return _named_arrays(shapes, load)


def parquet(path: Path) -> Contents:
    source = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
    require_room(source.select(pl.len()).collect().item() * 4.0)
    return Contents(source.collect(), index_names=parquet_index_names(path))


def parquet_index_names(path: Path) -> list[str]:
    with path.open("rb") as file:
        saved_by_pandas = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    return [name for name in saved_by_pandas.get("index_columns", []) if isinstance(name, str)]


def arrow(path: Path) -> Contents:
    with path.open("rb", buffering=0) as file:  # Polars reads from the descriptor, which a buffer would move
        is_stream = file.read(6) != b"ARROW1"  # as Hugging Face's datasets are saved
        file.seek(0)
        return Contents(pl.read_ipc_stream(file) if is_stream else pl.read_ipc(file))
