"""Whether what a search returns agrees with the exact answer: its metric, its order and its rows."""

from dataclasses import replace

import numpy as np

from gougu.diagnosis import scores
from gougu.diagnosis.answers import Answers
from gougu.diagnosis.exam import Exam
from gougu.diagnosis.pipeline import NO_ROW, PRODUCTS, Comparison, Pipeline, Results, compare, disorder
from gougu.diagnosis.report import Severity, percent
from gougu.kernels.rows import Array
from gougu.search.unit import any_unit_rows
from gougu.space.metrics import METRICS

_GOOD_RECALL, _FAIR_RECALL, _POOR_RECALL = 0.99, 0.92, 0.7


def _misses(comparison: Comparison) -> Array:
    """For each query, the share of its results that do not belong. Those that are missing are another fault."""
    returned = comparison.before.rows != NO_ROW
    return (returned & ~comparison.is_right).sum(axis=1) / np.maximum(returned.sum(axis=1), 1)


def as_observed(presumed: Pipeline, results: Results, is_assumed: bool) -> Pipeline:
    """The pipeline that explains the results best. The search may use another metric, or normalise its queries."""

    def error(pipeline: Pipeline) -> float:
        comparison = compare(results, pipeline)
        disordered = np.minimum(comparison.disordered, 1 - comparison.disordered)  # either way round
        return float(_misses(comparison).mean() + disordered.mean() / 2)

    if (own_error := error(presumed)) < 1 - _GOOD_RECALL:
        return presumed
    others = [replace(presumed, metric=each) for each in PRODUCTS if each != presumed.metric]
    others.append(replace(presumed, metric=METRICS["euclidean"], queries=any_unit_rows(presumed.queries)))
    errors = [error(each) for each in others]
    return others[int(np.argmin(errors))] if min(errors) < own_error / (1.1 if is_assumed else 2) - 0.005 else presumed


def _are_farthest(exam: Exam, pipeline: Pipeline, comparison: Comparison) -> Array:
    """Whether each query's results are farther from it than most rows are."""
    some = exam.survey.some_sound_rows(30)
    typical = np.quantile(pipeline.distances(np.broadcast_to(some, (len(pipeline.queries), len(some)))), 0.9, axis=1)
    returned = np.isfinite(comparison.distances)
    are_far = ((comparison.distances >= typical[:, None]) & ~comparison.is_right).sum(axis=1)
    return are_far > 0.8 * returned.sum(axis=1)


def _check_order(exam: Exam, pipeline: Pipeline, comparison: Comparison, are_scores_own: bool) -> Array:
    """Returns which queries get the farthest rows."""
    are_farthest = _are_farthest(exam, pipeline, comparison)
    wrong, by_score = disorder(comparison.distances), disorder(comparison.before.scores)
    # An approximate index is a little out of order, but it follows its own scores.
    has_scores = are_scores_own & np.isfinite(comparison.before.scores).any(axis=1)
    follows_scores = has_scores & ((by_score == 0) | (by_score == 1))
    is_reversed = ((wrong > 0.9) & (not exam.source.is_lossy)) | (np.median(wrong) > 0.6)
    is_far_from_sorted = (wrong > 0.25) & (_misses(comparison) < 0.1)
    is_shuffled = ~follows_scores & (is_far_from_sorted | ((wrong > 0) & (by_score > 0)))
    for is_affected, what, fix in (
        (
            are_farthest,
            "the farthest rows in place of the nearest",
            "Sort distances rising and similarities falling, before taking the first k.",
        ),
        (
            is_reversed,
            "the right rows, farthest first",
            "Keep the store's order. If results are sorted again, distances rise and similarities fall.",
        ),
        (
            is_shuffled,
            "rows in no order of nearness, as after a lookup by id",
            "Sort by the score again after the lookup.",
        ),
    ):
        if is_affected.mean() > 0.02:
            message = f"For {is_affected.sum():,} of {len(wrong):,} queries, the search returns {what}."
            severity: Severity = "warning" if is_affected is is_shuffled else "error"
            exam.report("reversed-order", severity, exam.queries[np.flatnonzero(is_affected)], message, fix, comparison)
            break
    return are_farthest


def _check_count(exam: Exam, pipeline: Pipeline, answers: Answers, comparison: Comparison) -> None:
    counts = (answers.results.rows != NO_ROW).sum(axis=1)
    # Stores differ on whether a zero vector can be returned.
    due = min(pipeline.k, len(exam.survey.sound) - (pipeline.own_rows != NO_ROW).any())
    if len(short := np.flatnonzero(counts < due)):
        message = (
            f"{len(short):,} of {len(counts):,} queries get fewer than the {due} rows they ask for, and as few as "
            f"{counts.min()}. Padding and repeated ids do not count."
        )
        if answers.strangers:
            message += (
                f" Nor do {len(answers.strangers):,} ids that the source lacks, such as {answers.strangers[0]!r}."
            )
        fix = (
            "Filter before or during the search, not after it, and look for a cut-off. "
            f"{exam.source.remedies.try_harder}"
        )
        severity: Severity = "error" if counts.mean() < 0.75 * due else "warning"
        exam.report("short-results", severity, exam.queries[short], message, fix, comparison)


def _check_recall(exam: Exam, pipeline: Pipeline, comparison: Comparison, are_farthest: Array) -> float:
    counted = ~are_farthest & (comparison.before.rows != NO_ROW).any(axis=1)
    recall = 1 - float(_misses(comparison)[counted].mean()) if counted.any() else 1.0
    if recall < _GOOD_RECALL:
        best, returned = comparison.after.rows, comparison.before.rows
        missed = np.unique(best[~(best[:, :, None] == returned[:, None]).any(axis=2) & (best != NO_ROW)])
        message = (
            f"Only {percent(recall)} of what the search returns is "
            f"among the true {pipeline.k} nearest under {pipeline.metric}."
        )
        if recall < 0.05:
            message += " So few suggests that its ids and the source's are out of step."
        severity: Severity = "error" if recall < _POOR_RECALL else "warning" if recall < _FAIR_RECALL else "info"
        exam.report("low-recall", severity, missed, message, exam.source.remedies.try_harder, comparison)
    return recall


def check_answers(
    exam: Exam, pipeline: Pipeline, answers: Answers, scaled: tuple[Pipeline, Results] | None
) -> dict[str, str]:
    """Returns the facts that were measured. `scaled` is a few of the queries at another length, and their results."""
    formula, fault = scores.judge(exam, pipeline, answers, scaled)
    comparison = compare(answers.results, pipeline)
    # Scores of a sound formula are not off, though they are not the ones that gougu would report.
    unscored = replace(comparison, misread=np.zeros_like(comparison.misread))
    are_farthest = _check_order(exam, pipeline, unscored, are_scores_own=formula != scores.MISPLACED)
    in_order = replace(unscored, disordered=np.minimum(unscored.disordered, 1 - unscored.disordered))
    _check_count(exam, pipeline, answers, replace(in_order, lost=np.maximum(in_order.lost - _misses(in_order), 0)))
    recall = _check_recall(exam, pipeline, replace(in_order, lost=_misses(in_order) * ~are_farthest), are_farthest)
    if fault:
        message = f"The scores {fault}. A threshold or a percentage made from them misleads."
        fix = (
            "Keep each score with its id: a lookup by id returns rows in an order of its own."
            if formula == scores.MISPLACED
            else "Report the store's own value. For unit vectors, cosine = 1 - d^2 / 2, "
            "and most stores' Euclidean value is d^2 already."
        )
        only_scores = replace(comparison, lost=unscored.misread, disordered=unscored.misread)
        exam.report("score-formula", "warning", exam.queries, message, fix, only_scores)
    among = ", among the decoded rows" * exam.source.is_lossy
    return {"recall": f"{recall:.3f} at k={pipeline.k}{among}", "scores": formula}
