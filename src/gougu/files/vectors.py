"""Reads vectors from files."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from gougu.search.scorer import Array


def read_array(path: Path) -> Array:
    """The array in a .npy file, mapped rather than read. Nothing is unpickled."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, TokenError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers ({error}); write it with np.save") from None
