"""`doctor`."""

from collections.abc import Sequence
from typing import Any, Literal

from gougu.api.space import AnyMetric
from gougu.diagnosis.examination import Brief, examine
from gougu.diagnosis.opening import opened
from gougu.diagnosis.queries import Embed
from gougu.diagnosis.report import Report
from gougu.diagnosis.stores import Choice
from gougu.space.metrics import Metric


def doctor(
    source: Any,
    *,
    metric: AnyMetric | None = None,
    queries: Any = None,
    model: Any = None,
    search: Any = None,
    embed: Embed | None = None,
    trained_for: str | Metric | None = None,
    text: str | Sequence[str] | None = None,
    scores: Literal["similarity", "distance"] | None = None,
    collection: str | None = None,
    vector: str | Sequence[str] | None = None,
    id: str | None = None,
    sample: int = 300,
) -> Report:
    """Find out why a similarity search is wrong, and by how much. Nothing is written.

    `source` is an array, a file, a gougu index, a store's client or an address such as "chroma:./db#docs".
    `collection`, `vector` and `id` choose within it. The rest is optional, and each part lets more be checked:

    - `metric`: the one that you believe the search uses.
    - `model`: the name or folder of the model that made the vectors. `trained_for` names its metric yourself.
    - `queries`: real ones, as vectors, a file, or texts for `embed`.
    - `search`: your own function from a query vector and k to (ids, scores), or a log of its results.
      `scores` says whether you take those for a "similarity" or a "distance".
    - `embed`: your function from a list of texts to vectors. `text` is the texts, or the column that holds them.

    Harm is measured on `sample` queries. docs/doctor.md lists the findings.

    >>> report = doctor([[3, 4], [0, 0], [4, 3], [1, 7]], metric="cosine")
    >>> report.ok, report.findings[0].code, report.findings[0].rows.tolist()
    (False, 'zero-vectors', [1])
    """
    brief = Brief(metric, queries, model, search, embed, trained_for, text, scores, sample)
    with opened(source, Choice(collection, vector, id, brief.metric_name), brief.hints) as found:
        return examine(found, brief)
