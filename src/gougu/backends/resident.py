"""Rows that lie in a GPU's memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gougu.kernels.rows import Array


@dataclass(frozen=True, eq=False)
class Resident:
    """A tensor that answers the few questions which are asked of an array. Rows picked by number come to the host."""

    tensor: Any
    kept: dict[Any, Any] | None = None  # for what is made from the rows, if they are ours and so never change

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.tensor), self.tensor.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self.tensor.dtype).removeprefix("torch.").replace("bfloat16", "float32"))

    @property
    def like(self) -> Array:
        """An empty array of their type."""
        return np.empty(0, self.dtype)

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return self if rows.indices(len(self)) == (0, len(self), 1) else Resident(self.tensor[rows])
        return np.asarray(Resident(self.tensor[np.array(rows) if isinstance(rows, np.ndarray) else rows]))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        rows = self.tensor.cpu()
        return np.asarray((rows.float() if rows.element_size() < self.dtype.itemsize else rows).numpy(), dtype)
