"""The doctor: its time beside FAISS's exact search and, as `python -m benchmarks.diagnosis`, how often it is right."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np

import gougu as gg
from benchmarks import faults, sets
from benchmarks.race import Entrants, Race

_ROWS, _QUERIES = 30_000, 300


def _beside_faiss(metric: str) -> Entrants:
    data, queries = sets.split(sets.load("tokens"))
    search = partial(faiss.knn, queries, data, 10, faiss.METRIC_INNER_PRODUCT)
    return Entrants(lambda: gg.doctor(data, metric=metric, queries=queries), {"FAISS's search": search})


def _beside_a_tenth() -> Entrants:
    rows = sets.load("tokens")
    tenths = np.array_split(rows, 10)
    return Entrants(
        lambda: gg.doctor(rows, metric="dot"),
        {"ten tenths": lambda: [gg.doctor(each, metric="dot") for each in tenths]},
    )


def races() -> Iterator[Race]:
    yield Race("`doctor`, healthy (cosine)", "tokens", 1, None, partial(_beside_faiss, "cosine"))
    yield Race("`doctor`, faulty (dot)", "tokens", 1, None, partial(_beside_faiss, "dot"))
    yield Race("`doctor`, all rows at once", "tokens", 0.9, None, _beside_a_tenth)


def _e5() -> dict[str, Any]:
    from sentence_transformers import SentenceTransformer

    encode = SentenceTransformer(sets.E5).encode
    texts = np.random.default_rng(0).choice(sets.definitions(), 2000).tolist()
    rows, queries = encode(texts[_QUERIES:], prompt="passage: "), encode(texts[:_QUERIES], prompt="query: ")
    return {"source": rows, "queries": queries, "model": sets.E5}


def healthy() -> Iterator[tuple[str, dict[str, Any]]]:
    wordnet, fashion, tokens = (sets.split(sets.load(name)) for name in ("wordnet", "fashion", "tokens"))
    e5 = _e5()
    for metric in ("cosine", "dot", "euclidean"):
        for name, (rows, queries) in (("wordnet", wordnet), ("E5", (e5["source"], e5["queries"]))):
            yield f"{name}, {metric}", {"source": rows, "metric": metric}
            search = faults.searcher(rows, metric)
            yield (
                f"{name}, {metric}, searched",
                {"source": rows, "metric": metric, "queries": queries, "search": search},
            )
        yield f"E5 by name, {metric}", e5 | {"metric": metric}
        yield f"wordnet in float16, {metric}", {"source": wordnet[0].astype(np.float16), "metric": metric}
    yield "tokens, cosine", {"source": tokens[0], "queries": tokens[1], "metric": "cosine"}
    yield "tokens, dot, as meant", {"source": tokens[0], "queries": tokens[1], "metric": "dot", "trained_for": "dot"}
    yield "pixels", {"source": fashion[0].astype(np.uint8), "queries": fashion[1], "metric": "euclidean"}
    yield "pixels from 0 to 1", {"source": fashion[0] / 255, "metric": "euclidean"}
    yield "a few repeats", {"source": np.vstack([wordnet[0][:3000], wordnet[0][:20]]), "metric": "cosine"}


def main() -> None:
    rows, queries = sets.split(sets.load("wordnet"))
    cases = faults.planted(rows[:_ROWS], queries[:_QUERIES])
    named = first = 0
    for case in cases:
        report = gg.doctor(**case.arguments())
        named += any(each.code == case.code for each in report.findings)
        first += (is_first := faults.is_named_first(case, report))
        if not is_first:
            print(f"{case.code}, {case.strength}:", [(each.code, each.severity, each.harm) for each in report.findings])
    print(f"Of {len(cases)} planted faults, {named} were named and {first} came first.")
    reports = {name: gg.doctor(**arguments) for name, arguments in healthy()}
    for name, report in reports.items():
        print(f"{name}:", [(each.code, each.severity) for each in report.findings], *report.unreachable)
    print(f"Of {len(reports)} healthy sets, {sum(report.ok for report in reports.values())} passed.")


if __name__ == "__main__":
    main()
