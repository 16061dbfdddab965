"""Faults of scale: a column that outweighs the rest, uneven lengths, and a metric that the model was not made for."""

from dataclasses import replace
from functools import partial

import numpy as np

from gougu.diagnosis.exam import Exam, intruders, severity_of
from gougu.diagnosis.pipeline import Comparison, Pipeline, compare
from gougu.diagnosis.report import percent
from gougu.diagnosis.survey import Survey
from gougu.files.choice import listed
from gougu.kernels.rows import Array, working_type
from gougu.kernels.sparse import Sparse
from gougu.search.unit import any_unit_rows
from gougu.space.metrics import METRICS

_COSINE = METRICS["cosine"]
_DOMINANT = 4  # times the size of the large columns among the rest
_DECODING_NOISE = 0.12  # how much lengths that were equal vary after coarse compression
_HARMFUL_DOMINANCE = 0.08  # of the top results


def _scaled(factors: Array, rows: Array) -> Array:
    return rows * factors.astype(working_type(rows))


@np.errstate(all="ignore")
def _column_sizes(sample: Array, by_spread: bool) -> Array:
    sample = sample.astype(np.float64) / np.abs(sample).max()
    if by_spread:
        return sample.std(axis=0)
    return np.sqrt(np.mean(sample**2, axis=0))


def check_columns(exam: Exam, pipeline: Pipeline) -> tuple[Pipeline, Survey]:
    """Also returns a survey of the repaired rows, since such a column makes lengths uneven too."""
    survey = exam.survey
    if isinstance(survey.sample, Sparse):
        exam.unchecked.append("Dominant columns and anisotropy, which say little about sparse rows.")
        return pipeline, survey
    sizes = _column_sizes(survey.sample, by_spread=pipeline.metric.formula.family == "minkowski")
    varying = sizes[sizes > 0]
    if len(varying) < 2:
        return pipeline, survey
    ordinary = np.quantile(varying, 0.9 if len(varying) >= 20 else 0.5, method="lower")
    dominant = np.flatnonzero(sizes > _DOMINANT * ordinary)
    # Where sizes fall off steadily, as those of principal components do, the first are meant to weigh most.
    if not len(dominant) or sizes.max() < 2.5 * sizes[sizes <= _DOMINANT * ordinary].max():
        return pipeline, survey
    factors = np.ones(len(sizes))
    factors[dominant] = np.median(varying if len(varying) >= 20 else ordinary) / sizes[dominant]
    repaired = pipeline.then(partial(_scaled, factors))
    repaired = repaired.then(any_unit_rows) if survey.is_even else repaired
    comparison = compare(pipeline.results, repaired)
    names = exam.source.column_names or exam.source.contents.vector_names
    columns = listed([names[at] for at in dominant] if len(names) == len(sizes) else dominant.tolist())
    share = percent((sizes[dominant] ** 2).sum() / (sizes**2).sum())
    message = (
        f"Column{'s' * (len(dominant) > 1)} {columns} of {len(sizes):,} outweigh{'s' * (len(dominant) == 1)} the rest, "
        f"at up to {1 / factors.min():,.0f} times their size, with {share} of the sum of squares."
    )
    fix = (
        "Give the columns one scale before indexing, as gougu.Space(metric, scale='zscore') does, "
        "or drop a column that is no feature."
    )
    # An exact search may still rank well. One in float32 cannot, once the other columns are lost in its rounding.
    is_swamping = (
        pipeline.metric.formula.family != "minkowski" and (sizes[dominant] ** 2).sum() > 0.999 * (sizes**2).sum()
    )
    message += " In float32, the other columns are mostly lost in rounding." * bool(is_swamping)
    is_harmful = comparison.harm.membership >= _HARMFUL_DOMINANCE or is_swamping
    exam.report(
        "dominant-feature",
        severity_of(comparison, "warning") if is_harmful else "info",
        intruders(comparison),
        message,
        fix,
        comparison,
    )
    return (repaired, Survey.of(repaired.rows)) if is_harmful else (pipeline, survey)


def _under(exam: Exam, pipeline: Pipeline) -> str:
    return f"If the metric is {pipeline.metric}" if exam.is_metric_assumed else f"Under {pipeline.metric}"


def _check_mixture(exam: Exam, pipeline: Pipeline, survey: Survey) -> Pipeline:
    unlike = survey.unlike_rows
    alike = np.setdiff1d(survey.sound, unlike, assume_unique=True)
    message = (
        f"{exam.count(alike)} of length {survey.common_length:.3g}, and {len(unlike):,} of lengths around "
        f"{np.median(survey.lengths[unlike]):.3g}, as when only some batches are normalised."
    )
    fix, odd = exam.source.remedies.normalize, unlike
    if exam.intent.length_matters:
        odd, fix = alike if survey.common_length == 1 else unlike, "Embed these rows again, as the others were."
        repaired = pipeline.without(min(alike, unlike, key=len))
    elif pipeline.metric == _COSINE:
        exam.report("mixed-norms", "info", unlike, f"{message} Cosine ignores that.", "None is needed.", None)
        return pipeline
    else:
        repaired = pipeline.then(any_unit_rows)
    comparison = compare(pipeline.results, repaired)
    message += f" {_under(exam, pipeline)}, length then decides which rows are found."
    exam.report("mixed-norms", severity_of(comparison, "warning"), odd, message, fix, comparison)
    return repaired


def _report_mismatch(exam: Exam, pipeline: Pipeline, comparison: Comparison) -> None:
    wanted, remedies = exam.intent.metric, exam.source.remedies
    message = f"The search ranks by {pipeline.metric}, but the right metric is {exam.intent}."
    fix = remedies.switch_to(str(wanted))
    if wanted == _COSINE and pipeline.metric.formula.is_product:
        fix += f" Or else keep the metric: {remedies.normalize}"
    exam.report("metric-mismatch", severity_of(comparison), intruders(comparison), message, fix, comparison)


def _check_spread(exam: Exam, pipeline: Pipeline, survey: Survey) -> Pipeline:
    repaired = pipeline.then(any_unit_rows)
    comparison = compare(pipeline.results, repaired)
    effect = "long rows win" if pipeline.metric.name == "dot" else "rows of the query's length or less win"
    message = (
        f"Lengths run {survey.describe_lengths()}. {_under(exam, pipeline)}, "
        f"{effect} over those that point the same way."
    )
    fix = exam.source.remedies.normalize
    if survey.is_discrete and survey.looks_embedded:
        fix = "If these are quantised embeddings, turn them back into floats before searching, or search under cosine."
    if not exam.intent.metric:
        fix += f" If length carries meaning here, name the model, or say trained_for='{pipeline.metric}'."
    elif not exam.is_metric_assumed:
        _report_mismatch(exam, pipeline, comparison)
    severity = severity_of(comparison)
    severity = "warning" if exam.is_metric_assumed and severity == "error" else severity
    exam.report("norm-spread", severity, intruders(comparison), message, fix, comparison)
    return repaired


def check_lengths_and_metric(exam: Exam, pipeline: Pipeline, survey: Survey) -> Pipeline:
    intent, metric, is_even = exam.intent, pipeline.metric, survey.is_even
    if exam.source.is_lossy and np.log(survey.lengths[survey.sound]).std() < _DECODING_NOISE:
        return pipeline
    wants_direction = intent.metric == _COSINE or (
        not intent.metric and (metric.name == "dot" or survey.looks_embedded)
    )
    if survey.is_mixed:
        pipeline, is_even = _check_mixture(exam, pipeline, survey), not intent.length_matters
    elif not is_even and wants_direction and metric != _COSINE and (metric.formula.is_product or not intent.metric):
        return _check_spread(exam, pipeline, survey)

    if survey.is_even and survey.common_length == 1 and intent.metric == METRICS["dot"]:
        message = f"The right metric is {intent}, so length carries meaning, but every row has been normalised."
        exam.report(
            "metric-mismatch", "info", survey.sound[:0], message, "Store the vectors as the model gives them.", None
        )
    if not intent.metric or intent.metric == metric or exam.is_metric_assumed:
        return pipeline
    if is_even and metric.formula.is_product and intent.metric.formula.is_product:  # all three then rank alike
        return pipeline
    repaired = replace(pipeline, metric=intent.metric)
    _report_mismatch(exam, pipeline, compare(pipeline.results, repaired))
    return repaired
