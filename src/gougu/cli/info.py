"""`gougu info`."""

import platform
from importlib.metadata import version

import gougu as gg
from gougu.cli import console


def info() -> None:
    """Show the versions, the instruction set in use, the threads and the cache."""
    from gougu.kernels import cache, isa, pool

    facts = {
        "gougu": gg.__version__,
        "instruction set": isa.in_use().name,
        "this CPU runs": ", ".join(isa.available()),
        "CPU": isa.host().cpu,
        "threads": pool.thread_count(),
        "compile cache": cache.folder() or "none; set GOUGU_CACHE_DIR",
        "Python": platform.python_version(),
        **{name: version(name) for name in ("numpy", "numba", "llvmlite")},
    }
    console.list_facts(facts)
