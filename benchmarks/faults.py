"""Faults to plant in sound embeddings, each at several strengths. The tests plant them too."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    code: str
    strength: str
    arguments: Callable[[], dict[str, Any]]  # for the doctor


def searcher(rows, metric="cosine", convert=lambda score: score, pick=lambda order, k: order[:k]):
    """A search as an application might write it: similarities under cosine and dot, and otherwise distances."""
    lengths = np.linalg.norm(rows, axis=1)

    def search(query, k):
        scores = rows @ query
        if metric == "cosine":
            scores = scores / np.maximum(lengths * np.linalg.norm(query), 1e-30)
        if metric == "euclidean":
            scores = np.sqrt(np.maximum(lengths**2 + query @ query - 2 * scores, 0))
        found = pick(np.argsort(scores if metric == "euclidean" else -scores), k)
        return found, convert(scores[found])

    return search


def _vector_faults(rows, queries, random) -> Iterator[Case]:
    count, dims = rows.shape

    def some(share):
        return random.choice(count, max(int(share * count), 1), replace=False)

    def changed(where, values, **arguments):
        def build():
            damaged = rows.copy()
            damaged[where] = values(damaged[where])
            return {"source": damaged, **arguments}

        return build

    for share in (0, 0.01, 0.1):
        name = f"{share:.0%}" if share else "one row"
        yield Case("non-finite", name, changed(some(share), lambda own: own * np.nan, metric="cosine"))
        for metric in ("cosine", "euclidean"):
            yield Case("zero-vectors", f"{name}, {metric}", changed(some(share), lambda own: 0, metric=metric))
        for metric in ("dot", "euclidean"):
            yield Case("mixed-norms", f"{name}, {metric}", changed(some(share), lambda own: 6 * own, metric=metric))
    raw = random.lognormal(np.log(6), 0.08, (count, 1)).astype(np.float32)
    for share in (0.5, 0.95):
        where = some(share)
        yield Case("mixed-norms", f"{share:.0%}", changed(where, lambda own, at=where: own * raw[at], metric="dot"))
    for share in (0.06, 0.3, 1):
        twice = some(share)
        yield Case(
            "duplicates", f"{share:.0%}", lambda at=twice: {"source": np.vstack([rows, rows[at]]), "metric": "cosine"}
        )
    for spread in (0.05, 0.1, 0.3):
        factors = random.lognormal(0, spread, (count, 1))
        for metric in ("dot", "euclidean"):
            stretch = changed(slice(None), lambda own, by=factors: own * by, metric=metric)
            yield Case("norm-spread", f"{spread:.0%}, {metric}", stretch)
            yield Case(
                "metric-mismatch",
                f"cosine as {metric}, {spread:.0%}",
                lambda build=stretch: build() | {"trained_for": "cosine"},
            )
        stretch = changed(slice(None), lambda own, by=factors: own * by, metric="cosine", trained_for="dot")
        yield Case("metric-mismatch", f"dot as cosine, {spread:.0%}", stretch)
    for share in (0.01, 0.2):
        overflowed = changed(some(share), lambda own: 0, metric="cosine")
        yield Case(
            "half-precision",
            f"{share:.0%} overflowed",
            lambda build=overflowed: {"source": build()["source"].astype(np.float16), "metric": "cosine"},
        )
    yield Case("half-precision", "length 300", lambda: {"source": (300 * rows).astype(np.float16), "metric": "cosine"})
    for factor in (20, 100, 10_000):
        for metric in ("cosine", "euclidean"):
            widened = changed((slice(None), 7), lambda own, by=factor: own * by, metric=metric)
            yield Case("dominant-feature", f"{factor}x, {metric}", widened)
    for factor in (1.2, 6):
        for metric in ("dot", "euclidean"):
            yield Case(
                "query-norm-mismatch",
                f"queries {factor}x, {metric}",
                lambda by=factor, metric=metric: {"source": rows, "queries": by * queries, "metric": metric},
            )
    yield Case(
        "query-norm-mismatch", "raw rows", lambda: {"source": rows * raw, "queries": queries, "metric": "euclidean"}
    )

    texts = {
        "text": [str(row) for row in range(count)],
        "embed": lambda own: rows[list(map(int, own))],
        "metric": "cosine",
    }
    for share in (0.03, 0.3, 1):
        slipped = changed(np.sort(some(share)), lambda own: np.roll(own, 1, axis=0), **texts)
        yield Case("embedding-mismatch", f"{share:.0%} slipped", slipped)
    turn = np.linalg.qr(random.normal(size=(dims, dims)))[0]
    yield Case("embedding-mismatch", "another model", changed(slice(None), lambda own: own @ turn, **texts))

    def unit(values):
        return values / np.linalg.norm(values, axis=-1, keepdims=True)

    offset = unit(random.normal(size=dims))
    for size in (1.5, 3):
        yield Case(
            "anisotropy",
            f"offset {size}",
            changed(slice(None), lambda own, by=size: unit(own + by * offset), metric="cosine"),
        )
    for hubs in (1, 10):
        centres = unit(offset + 0.1 * unit(random.normal(size=(hubs, dims))))
        yield Case(
            "hubness",
            f"{hubs} hubs",
            lambda centres=centres: {"source": np.vstack([unit(rows + 0.9 * offset), centres]), "metric": "cosine"},
        )


def _search_faults(rows, queries) -> Iterator[Case]:
    def searching(metric, **faults):
        return lambda: {
            "source": rows,
            "queries": queries,
            "metric": metric,
            "search": searcher(rows, metric, **faults),
        }

    picks = {
        ("reversed-order", "top k reversed"): lambda order, k: order[:k][::-1],
        ("reversed-order", "farthest k"): lambda order, k: order[::-1][:k],
        ("reversed-order", "in order of id"): lambda order, k: np.sort(order[:k]),
        ("reversed-order", "one query in five"): lambda order, k: order[:k][:: 1 if order[0] % 5 else -1],
        **{("low-recall", f"1 row in {n} unseen"): lambda order, k, n=n: order[order % n > 0][:k] for n in (2, 4, 7)},
        **{("short-results", f"{n} of 10"): lambda order, k, n=n: order[:n] for n in (9, 5, 1)},
        ("short-results", "filtered afterwards"): lambda order, k: order[:k][order[:k] % 3 > 0],
    }
    for (code, strength), pick in picks.items():
        yield Case(code, strength, searching("cosine", pick=pick))
    conversions = {
        "1 - d^2 / sqrt 2": ("euclidean", lambda d: 1 - d**2 / 2**0.5),
        "exp(-d)": ("euclidean", lambda d: np.exp(-d)),
        "1 - exp(-d^2)": ("euclidean", lambda d: 1 - np.exp(-(d**2))),
        "d^2 capped at 1": ("euclidean", lambda d: np.minimum(d**2, 1)),
        "1 - dot": ("dot", lambda dot: 1 - dot),
        "sigmoid(dot / 100)": ("dot", lambda dot: 1 / (1 + np.exp(-dot / 100))),
        "cosine cubed": ("cosine", lambda cosine: cosine**3),
    }
    for strength, (metric, convert) in conversions.items():
        yield Case("score-formula", strength, searching(metric, convert=convert))


def planted(rows: np.ndarray, queries: np.ndarray) -> list[Case]:
    """`rows` and `queries` are of unit length."""
    return [*_vector_faults(rows, queries, np.random.default_rng(0)), *_search_faults(rows, queries)]


def is_named_first(case: Case, report: Any) -> bool:
    is_information = case.code in ("hubness", "anisotropy")
    return bool(report.findings) and report.findings[0].code == case.code and report.ok == is_information
