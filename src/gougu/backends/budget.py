"""How much memory a streamed job may use."""

import numbers
import os
import re

from gougu.kernels import memory

_UNITS = {"": 1} | {
    letter + suffix: base**power for power, letter in enumerate("kmgt", 1) for suffix, base in (("", 1000), ("i", 1024))
}
_LEAST = 1000


def as_bytes(name: str, amount: object) -> int:
    size = 0.0
    if isinstance(amount, numbers.Real) and not isinstance(amount, bool):
        size = float(amount)
    elif match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([kmgt]i?|)b?\s*", str(amount).lower()):
        size = float(match[1]) * _UNITS[match[2]]
    if not _LEAST <= size < 2**63:
        raise ValueError(f"{name} must be an amount of memory, such as '2GB' or '500MB', not {amount!r}")
    return int(size)


def budget(amount: object = None) -> int:
    """The amount given, or else `GOUGU_MEMORY`, or else half of what is free."""
    if amount is not None:
        return as_bytes("memory", amount)
    setting = os.environ.get("GOUGU_MEMORY")
    return as_bytes("GOUGU_MEMORY", setting) if setting else max(memory.available() // 2, _LEAST)
