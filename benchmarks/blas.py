"""Keeps the rivals on their best matrix product, since a slow one would flatter gougu."""

from collections.abc import Iterable

from threadpoolctl import threadpool_info

from gougu.kernels import isa

# OpenBLAS's kernels for each vector width, widest first. FAISS's old release knows the first name of each.
_KERNELS = {"avx512f": ("SkylakeX", "Cooperlake", "SapphireRapids"), "avx2": ("Haswell", "Zen")}


def require_widest(target: isa.Target, in_use: Iterable[str]) -> None:
    widest = next((names for feature, names in _KERNELS.items() if target.has(feature)), None)
    if widest and (narrow := sorted(set(in_use).difference(widest))):
        raise SystemExit(
            f"A rival's OpenBLAS runs its {narrow[0]} kernels, which leave part of this CPU's vectors unused. "
            f"Run this command again with OPENBLAS_CORETYPE={widest[0]}."
        )


def check() -> None:
    """Call once the rivals are imported: each brings an OpenBLAS of its own."""
    loaded = (each["architecture"] for each in threadpool_info() if each["internal_api"] == "openblas")
    require_widest(isa.host(), loaded)
