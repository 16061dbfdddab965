"""How much more memory this process can have, and where to put what is read at random."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from gougu.kernels.rows import Array

_HUGE_PAGE = 1 << 21


def aligned(size: int) -> Array:
    """Bytes that begin a cache line."""
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


def on_huge_pages(*arrays: Array) -> list[Array]:
    """Copies of 1-D arrays in a block for which NumPy asks Linux for huge pages, which spare TLB misses."""
    starts = np.cumsum([0, *(-(-array.nbytes // 64) * 64 for array in arrays)])
    if starts[-1] < _HUGE_PAGE / 4:
        return list(arrays)
    block = np.empty(starts[-1] + 2 * _HUGE_PAGE, np.uint8)
    block = block[-block.ctypes.data % _HUGE_PAGE :]
    copies = [block[start:][: array.nbytes].view(array.dtype) for start, array in zip(starts, arrays, strict=False)]
    for copy, array in zip(copies, arrays, strict=True):
        copy[:] = array
    return copies


def available() -> int:
    """In bytes: what is free on the machine, within the limits of this process and of its container."""
    process = psutil.Process()
    used = process.memory_info()
    headroom = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):  # no container, or one whose limit reads "max"
        headroom.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss + used.shared)
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        headroom.append(limit - used.vms)
    return max(min(headroom), 0)
