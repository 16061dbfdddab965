"""`device=`. A job that is meant for a GPU runs there or is refused."""

import re
from typing import Any

from gougu.backends.engine import CPU, Engine
from gougu.space.metrics import Metric


def engine_for(device: Any, metric: Metric, *inputs: Any) -> Engine:
    """Without a device, it is that of the first CUDA tensor among the inputs, or else the CPU."""
    if device is None:
        device = next((each.device for each in inputs if getattr(type(each), "is_cuda", None) and each.is_cuda), "cpu")
    if (name := str(device)) == "cpu":
        return CPU
    if not re.fullmatch(r"cuda(:\d+)?", name):
        raise ValueError(f"device must be 'cpu', 'cuda' or one such as 'cuda:1', not {device!r}")
    if not metric.formula.is_product:
        raise ValueError(f"a GPU serves cosine, dot and euclidean, and not {metric}; use device='cpu'")
    try:
        from gougu.gpu.engine import GpuEngine
    except ModuleNotFoundError as error:
        missing = f"device={name!r} needs the gpu extra, and {error.name} is missing"
        raise ValueError(f"{missing}; in gougu's folder, run: pip install '.[gpu]'") from None
    return GpuEngine.on(name)
