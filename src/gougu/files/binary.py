"""Reads the binary formats. Arrays are mapped where the format allows, and nothing is ever unpickled."""

import json
import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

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
_LONGEST_HEADER = 100_000_000  # as in the safetensors specification


def _only(array: Any) -> Contents:
    return Contents(arrays={"vector": lambda: array})


def npy(path: Path) -> Contents:
    try:
        return _only(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise ValueError(f"it is not a whole .npy file of numbers ({error}); write it with np.save") from None


def _declared(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    with archive.open(member) as file:
        is_first_version = np.lib.format.read_magic(file)[0] == 1
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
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

    def load(name: str) -> Array:
        with np.load(path) as arrays:
            return arrays[name]

    if {"format", "shape", "data"} <= shapes.keys():
        from scipy.sparse import load_npz

        require_room(8.0 * load("shape")[0])  # where each row starts
        matrix: Any = load_npz(path)
        if hasattr(matrix, "check_format"):  # SciPy's own conversions trust the indices
            matrix.check_format()
        return _only(matrix.tocsr())
    return _named_arrays(shapes, load)


def _named_arrays(shapes: dict[str, tuple[int, ...]], load: Callable[[str], Array]) -> Contents:
    """The 2-D arrays may be vectors. If they are all of one length, the 1-D arrays of that length are columns."""
    tables = {name: shape[0] for name, shape in shapes.items() if len(shape) == 2}
    lines = {name: load(name) for name, shape in shapes.items() if len(shape) == 1 and {*shape} == {*tables.values()}}
    columns = {
        name: np.char.decode(line.astype("S")) if line.dtype.kind in "SO" else line for name, line in lines.items()
    }
    return Contents(pl.DataFrame(columns), {name: partial(load, name) for name in tables})


def safetensors(path: Path) -> Contents:
    """The library's own loader copies, and has no bfloat16 for NumPy."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, _LONGEST_HEADER):
            raise ValueError(f"it declares a header of {length:,} bytes, and is {size:,} bytes long")
        header = json.loads(file.read(length))

    def load(name: str) -> Array:
        kind, shape, (start, stop) = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
        if kind not in _TENSOR_TYPES:
            raise ValueError(f"{name} is of type {kind}; save it as BF16, F16 or F32")
        dtype = np.dtype(_TENSOR_TYPES[kind])
        if not 0 <= start <= stop <= size - 8 - length or math.prod(shape) * dtype.itemsize != stop - start:
            raise ValueError(f"{name} declares the shape {shape}, which the file does not hold; it may be cut off")
        array = np.memmap(path, dtype, "r", 8 + length + start, tuple(shape))
        return np.left_shift(array, 16, dtype=np.uint32).view(np.float32) if kind == "BF16" else array

    names = [name for name, entry in header.items() if name != "__metadata__" and len(entry["shape"]) == 2]
    return Contents(arrays={name: partial(load, name) for name in names})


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
    raw = np.memmap(path, np.uint8, "r", shape=(size // row_bytes, row_bytes))
    lengths = raw[:, :4].view("<i4")[:, 0]
    for row in np.flatnonzero(lengths != dims)[:1]:
        raise ValueError(f"row {row} declares {lengths[row]:,} values, but row 0 has {dims:,}")
    return _only(raw[:, 4:].view(dtype))


def hdf5(path: Path) -> Contents:
    import h5py

    def load(name: str) -> Array:
        with h5py.File(path, "r") as file:
            dataset = file[name]
            if dataset.external or dataset.is_virtual:
                raise ValueError(f"{name} is kept in other files, which are not followed")
            require_room(float(dataset.size) * dataset.dtype.itemsize)
            return dataset[()]

    shapes: dict[str, tuple[int, ...]] = {}
    with h5py.File(path, "r") as file:  # visiting follows no link to another file
        file.visititems(lambda name, item: shapes.update({name: getattr(item, "shape", None) or ()}))
    return _named_arrays(shapes, load)


def parquet(path: Path) -> Contents:
    source = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
    require_room(source.select(pl.len()).collect().item() * 4.0)
    table = source.collect()
    with path.open("rb") as file:
        saved_by_pandas = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    return Contents(
        table, index_names=[name for name in saved_by_pandas.get("index_columns", []) if isinstance(name, str)]
    )


def arrow(path: Path) -> Contents:
    with path.open("rb", buffering=0) as file:  # Polars reads from the descriptor, which a buffer would move
        is_stream = file.read(6) != b"ARROW1"  # as Hugging Face's datasets are saved
        file.seek(0)
        return Contents(pl.read_ipc_stream(file) if is_stream else pl.read_ipc(file))
