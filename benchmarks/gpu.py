"""Exact search on a GPU, beside PyTorch's product with `topk`. Run it with `python3 run.py gpu`."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import gougu as gg

_K, _TOPICS = 10, 1000
_CHUNKS = 256, 1024, 4096  # queries at a time; the rival gets its best


def _seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(4):  # the first compiles, and each ends by copying its answer to the host
        start, answer = time.perf_counter(), work()
        times.append(time.perf_counter() - start)
    return min(times), answer


def _embeddings(count: int, centres: torch.Tensor) -> torch.Tensor:
    rows = centres[torch.randint(len(centres), (count,), device=centres.device)]
    return torch.nn.functional.normalize(rows + torch.randn_like(rows))


def _product_and_topk(rows: torch.Tensor, queries: torch.Tensor, chunk: int) -> np.ndarray:
    return torch.cat([(own @ rows.T).topk(_K).indices for own in queries.split(chunk)]).cpu().numpy()


def _peak(device: str, size: int) -> float:
    """Operations a second in a large 8-bit matrix product."""
    left, right = torch.randint(-127, 128, (2, size, size), dtype=torch.int8, device=device)
    return 10 * 2 * size**3 / _seconds(lambda: [torch._int_mm(left, right.T) for _ in range(10)][-1][0, 0].item())[0]


def report(device: str, count: int, dims: int, asked: int) -> None:
    torch.manual_seed(0)
    centres = torch.randn(_TOPICS, dims, device=device)
    rows, queries = _embeddings(count, centres), _embeddings(asked, centres)
    ours, found = _seconds(partial(gg.knn, rows, queries, k=_K, metric="dot", device="cuda"))
    on_cpu = gg.knn(rows, queries[:20], k=_K, metric="dot", device="cpu")
    if not (np.array_equal(on_cpu.ids, found.ids[:20]) and np.array_equal(on_cpu.distances, found.distances[:20])):
        raise SystemExit("the GPU's result is not the CPU's")
    share = 2 * count * dims * asked / ours / _peak(device, min(8192, count))
    print(f"{count:,} x {dims:,} rows, {asked:,} queries: {1000 * ours:.1f} ms, {share:.0%} of the measured 8-bit peak")
    for dtype, target in (torch.float32, "must 3x"), (torch.float16, "aim 2x"):
        sides = rows.to(dtype), queries.to(dtype)
        theirs, ids = min(
            (_seconds(partial(_product_and_topk, *sides, chunk)) for chunk in _CHUNKS), key=lambda run: run[0]
        )
        right = np.mean((ids[:, :, None] == found.ids[:, None]).any(axis=2))
        print(f"{dtype} with topk: {1000 * theirs:.1f} ms, {right:.1%} right. gougu is {theirs / ours:.2f}x ({target})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only make sure that there is a GPU")
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    print(torch.cuda.get_device_name())
    if not parser.parse_args().check:
        report("cuda", 1_000_000, 768, 10_000)
