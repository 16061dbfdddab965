"""The report's histograms: lengths, and cosines."""

import numpy as np

from gougu.diagnosis.pipeline import NO_ROW, Pipeline
from gougu.diagnosis.report import Plot
from gougu.diagnosis.survey import Survey
from gougu.kernels.rows import Array
from gougu.search.scorer import paired
from gougu.space.metrics import METRICS

_BINS = 60


def _histograms(title: str, series: dict[str, Array], edges: Array, is_logarithmic: bool = False) -> Plot:
    shares = {
        name: np.histogram(values.clip(*edges[[0, -1]]), edges)[0] / len(values)
        for name, values in series.items()
        if len(values)
    }
    return Plot(title, edges, shares, is_logarithmic)


def lengths(survey: Survey, of_queries: Array) -> Plot:
    series = {"rows": survey.lengths[survey.sound], "queries": of_queries[of_queries > 0]}
    least, most = (float(pick([pick(each) for each in series.values() if len(each)])) for pick in (np.min, np.max))
    is_wide = most > 20 * least
    return _histograms(
        "Lengths", series, (np.geomspace if is_wide else np.linspace)(least * 0.95, most * 1.05, _BINS + 1), is_wide
    )


def cosines(survey: Survey, pipeline: Pipeline) -> Plot:
    formula, sample, nearest = METRICS["cosine"].formula, survey.sample, pipeline.found.rows[:, :1]
    left, right = np.random.default_rng(0).integers(len(sample), size=(2, 5000))
    asking = np.flatnonzero(nearest != NO_ROW)
    series = {
        "unrelated rows": 1 - paired(sample, sample, formula, (left[left != right], right[left != right])),
        "a query and its first result": 1
        - paired(pipeline.queries[asking], pipeline.rows[nearest[asking].ravel()], formula),
    }
    least = min(each.min(initial=0.9) for each in series.values())
    return _histograms("Cosine similarities", series, np.linspace(np.floor(5 * least) / 5, 1, _BINS + 1))
