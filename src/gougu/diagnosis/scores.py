"""Whether a search's scores mean what its users take them to."""

import numpy as np

from gougu.diagnosis import formulas
from gougu.diagnosis.answers import Answers
from gougu.diagnosis.exam import Exam
from gougu.diagnosis.pipeline import NO_ROW, PRODUCTS, Pipeline, Results, disorder
from gougu.kernels.rows import Array
from gougu.search.scorer import norms, paired

MISPLACED = "beside the wrong rows"


def _truths(pipeline: Pipeline, rows: Array, is_scored: Array) -> formulas.Truths:
    asking, listed = np.nonzero(is_scored)[0], pipeline.rows[rows[is_scored]]
    pairs = asking, np.arange(len(asking))
    cosine, dot, euclidean, own = (
        paired(pipeline.queries, listed, each.formula, pairs) for each in (*PRODUCTS, pipeline.metric)
    )
    return formulas.Truths(1 - cosine, -dot, euclidean, own, norms(pipeline.queries)[asking])


def _candidates(exam: Exam, pipeline: Pipeline, results: Results) -> tuple[Array, list[formulas.Candidate]]:
    """Which results have a score to judge, and what each formula gives for them."""
    is_scored = (results.rows != NO_ROW) & np.isfinite(results.scores) & (exam.survey.lengths[results.rows] > 0)
    if not is_scored.any():
        return is_scored, []
    return is_scored, formulas.candidates(_truths(pipeline, results.rows, is_scored), pipeline.metric.name)


def _formula(
    exam: Exam, pipeline: Pipeline, fits: list[formulas.Candidate], scaled: tuple[Pipeline, Results] | None
) -> formulas.Candidate:
    """Several formulas coincide on unit vectors. Queries of another length tell them apart."""
    if scaled and len(fits) > 1:
        is_scored, among = _candidates(exam, *scaled)
        names = {among[at].name for at in formulas.best_fits(scaled[1].scores[is_scored], among)} if among else set()
        told = [each for each in fits if each.name in names]
        is_one_minus_dot = told and told[0].name == formulas.ONE_MINUS_DOT and pipeline.metric.name == "dot"
        fits = told if is_one_minus_dot or any(each.is_sound for each in told) else fits
    return min(fits, key=lambda each: (not each.is_sound, each.metric != pipeline.metric.name))


def _falls_with_nearness(scores: Array, distances: Array) -> bool:
    return bool(np.sum((scores - scores.mean()) * (distances - distances.mean())) > 0)


def _follows_truth(scores: Array, distances: Array) -> bool:
    """Whether the scores are a function of the true distances, and not merely near one, as compressed ones are."""
    agreement = disorder(np.take_along_axis(scores, np.argsort(distances, axis=1), 1))
    return bool(np.median(np.minimum(agreement, 1 - agreement)) < 0.01)


def judge(
    exam: Exam, pipeline: Pipeline, answers: Answers, scaled: tuple[Pipeline, Results] | None
) -> tuple[str, str | None]:
    """What the scores are, and what is wrong with that."""
    results, meaning = answers.results, answers.meaning
    is_scored, among = _candidates(exam, pipeline, results)
    is_sound = (results.rows != NO_ROW) & (exam.survey.lengths[results.rows] > 0)
    if answers.has_scores and (is_sound & ~is_scored).any():
        return "not finite", "are NaN or infinite for rows that are sound"
    if is_scored.sum() < 3:
        exam.unchecked.append("The scores: the search gives too few, or none.")
        return "not given", None
    scores, distances = results.scores[is_scored], pipeline.distances(np.where(is_scored, results.rows, NO_ROW))
    if formulas.fit_only_when_sorted(scores, among, np.nonzero(is_scored)[0]):
        return MISPLACED, f"are the right numbers {MISPLACED}"
    fits = [among[at] for at in formulas.best_fits(scores, among)]
    if not fits:
        sound = [each for each in among if each.is_sound]
        is_near = formulas.misses(scores, sound).min() < 0.01 * np.abs(scores).mean()
        if (
            is_near
            or exam.source.is_lossy
            or not _follows_truth(np.where(is_scored, results.scores, np.nan), distances)
        ):
            exam.unchecked.append("The scores' formula: they are approximate, as those from compressed vectors are.")
            return "approximate", None
        return "of no known formula", "follow no formula that a store documents"
    chosen, is_distance = _formula(exam, pipeline, fits, scaled), _falls_with_nearness(scores, distances[is_scored])
    trend = f"{'falls' if is_distance else 'rises'} as rows get nearer"
    if meaning and is_distance != (meaning == "distance"):
        return chosen.name, f"are {chosen.name}, which {trend}, but are used as a {meaning}"
    if chosen.is_sound or (chosen.name == formulas.ONE_MINUS_DOT and (meaning or exam.source.reports_one_minus_dot)):
        return chosen.name, None
    if chosen.name == formulas.ONE_MINUS_DOT:
        return chosen.name, f"are {chosen.name}, which {trend} (if that is meant, say scores='distance')"
    return chosen.name, f"are {chosen.name}, which is neither the distance nor the similarity"
