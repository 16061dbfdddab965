"""Faults of single rows: NaN, zeros, what half precision does to them, and copies."""

import numpy as np

from gougu.diagnosis.exam import Exam, severity_of
from gougu.diagnosis.pipeline import Comparison, Pipeline, Results, compare
from gougu.diagnosis.report import Severity
from gougu.diagnosis.survey import Survey
from gougu.kernels.rows import Ids
from gougu.search import copies

_MANY_COPIES = 0.045  # of the rows
_A_FEW = 10
_CROWD = 50  # copies of one row
_LONGEST_HALF, _LEAST_HALF_VALUE = 65504**0.5, 2.0**-12  # beyond these, squares overflow or vanish in float16
_IN_FLOAT32 = "Normalise in float32, and cast afterwards, as `gougu fix` does."


def _sorted_first(bad: Ids, pipeline: Pipeline) -> Results:
    rows, scores = pipeline.results
    leading = np.broadcast_to(bad[: pipeline.k], (len(rows), len(bad[: pipeline.k])))
    lines = (leading, rows), (np.full(leading.shape, np.nan), scores)
    return Results(*(np.hstack(parts)[:, : pipeline.k] for parts in lines))


def _report_lost_rows(
    exam: Exam, code: str, severity: Severity, rows: Ids, message: str, comparison: Comparison | None
) -> None:
    is_blamed = any(each.code == "half-precision" for each in exam.findings)
    if len(exam.survey.sound) and exam.survey.half_type == "float16" and severity != "info" and not is_blamed:
        cause = (
            f"The values have been through float16, and {exam.count(rows)} lost. In float16 a length above 256 "
            "overflows, so normalising gives zeros, and a guard such as 1e-12 is itself zero, so a zero row gives NaN."
        )
        exam.report("half-precision", severity, rows, cause, f"Embed these rows again. {_IN_FLOAT32}", comparison)
    exam.report(code, severity, rows, message, f"{exam.source.remedies.remove} Then embed them again.", comparison)


def check_non_finite(exam: Exam, pipeline: Pipeline | None) -> None:
    if len(bad := np.flatnonzero(~exam.survey.is_finite)):
        message = (
            f"{exam.count(bad)} missing, or with NaN or infinity. Some indexes never return such a row. torch.topk "
            "and argsort()[::-1] put it first for every query, which is the harm given here."
        )
        comparison = compare(_sorted_first(bad, pipeline), pipeline) if pipeline else None
        _report_lost_rows(exam, "non-finite", "error", bad, message, comparison)


def check_zeros(exam: Exam, pipeline: Pipeline | None) -> None:
    zeros = np.flatnonzero(exam.survey.lengths == 0)
    if not len(zeros):
        return
    message = f"{exam.count(zeros)} all zeros, as failed or empty embeddings are."
    if pipeline is None:
        _report_lost_rows(exam, "zero-vectors", "error", zeros, message, None)
        return
    comparison = compare(pipeline.results, pipeline.without(zeros))
    severity = severity_of(comparison, "warning")
    if pipeline.metric.formula.family != "minkowski":
        message += f" Under {pipeline.metric} they score 0 against everything, so they cannot be found."
    elif exam.survey.looks_embedded or exam.survey.is_even or (exam.intent.metric and not exam.intent.length_matters):
        message += f" Under {pipeline.metric} they lie between all other rows, and push true neighbours out."
    else:
        severity, message = "info", f"{exam.count(zeros)} all zeros, which among measurements may be a true value."
    _report_lost_rows(exam, "zero-vectors", severity, zeros, message, comparison)


def check_precision(exam: Exam, pipeline: Pipeline) -> None:
    survey, kind = exam.survey, exam.survey.half_type
    if not kind or any(each.code == "half-precision" for each in exam.findings):
        return
    lengths = survey.lengths[survey.sound]
    at_risk = survey.sound[(lengths > _LONGEST_HALF) | (lengths < _LEAST_HALF_VALUE * survey.rows.dims**0.5)]
    if kind == "float16" and survey.looks_embedded and len(at_risk):
        message = (
            f"The values are float16, and {exam.count(at_risk)} too long or too short for squares in that type. "
            "Normalising or multiplying them in float16 gives zeros or infinity. The harm is that of losing them."
        )
        comparison = compare(pipeline.without(at_risk).results, pipeline)
        exam.report("half-precision", "warning", at_risk, message, _IN_FLOAT32, comparison)
    else:
        message = f"The values have only {kind}'s precision. That is harmless while sums are taken in float32."
        exam.report("half-precision", "info", at_risk[:0], message, _IN_FLOAT32, None)


def _copies(survey: Survey) -> tuple[Ids, Ids]:
    """Each row that repeats an earlier one, and the first of its kind."""
    members, leaders = (survey.sound[each] for each in copies.suspects(survey.fingerprints[survey.sound], 1))
    pairs = np.stack([members, leaders])[:, members != leaders]
    size, verified = survey.rows.block_rows(), [pairs[:, :0]]
    for start in range(0, pairs.shape[1], size):
        own = pairs[:, start : start + size]
        rows, places = survey.rows[own.ravel()], np.arange(own.size).reshape(2, -1)
        verified.append(own[:, copies.are_equal(rows, rows, (places[0], places[1]))])
    members, leaders = np.hstack(verified)
    return np.sort(members), leaders


def check_duplicates(exam: Exam, pipeline: Pipeline) -> Pipeline:
    surplus, originals = _copies(exam.survey)
    if not len(surplus):
        return pipeline
    rows, counts = np.unique(originals, return_counts=True)
    repaired, total = pipeline.without(surplus), len(exam.survey.lengths)
    comparison = compare(pipeline.results, repaired)
    is_crowded = counts.max() >= max(_CROWD, total / 1000)
    is_natural = exam.survey.is_discrete and exam.survey.rows.dims < 32  # a few small numbers are bound to repeat
    matters = (is_crowded or len(surplus) >= max(_MANY_COPIES * total, _A_FEW + 1)) and not is_natural
    commonest = exam.source.ids(rows[[counts.argmax()]])[0]
    message = (
        f"{exam.count(surplus)} the same as an earlier row, and copies take places in the results. "
        f"Row {commonest} is there {counts.max() + 1:,} times"
    ) + (", as a placeholder for failed embeddings would be." if is_crowded else ".")
    fix = f"These are all but the first of each. {exam.source.remedies.remove}"
    exam.report(
        "duplicates", severity_of(comparison, "warning") if matters else "info", surplus, message, fix, comparison
    )
    return repaired
