"""How much more memory this process can have."""

from contextlib import suppress
from pathlib import Path

import psutil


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
