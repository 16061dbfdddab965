"""Whether data and queries were treated alike: their lengths, and the model that made them."""

from dataclasses import replace
from functools import partial

import numpy as np

from gougu.diagnosis.exam import Exam, severity_of
from gougu.diagnosis.pipeline import NO_ROW, Pipeline, compare
from gougu.diagnosis.queries import Embed, Queries, embedded, stored_rows
from gougu.diagnosis.report import percent
from gougu.diagnosis.survey import SAME_LENGTH, Survey
from gougu.kernels.rows import AnyRows, Array, dense, in_form_of, working_type
from gougu.kernels.sparse import Sparse
from gougu.search.scorer import norms, paired
from gougu.space.metrics import METRICS

_COSINE = METRICS["cosine"]
# Of the distance between unrelated rows. Quantised weights and other runtimes move an embedding by less.
_SAME_EMBEDDING, _SAME_DECODED_EMBEDDING = 0.04, 0.7


def rescaled(rows: AnyRows, factors: Array) -> AnyRows:
    factors = factors.astype(working_type(rows))
    if isinstance(rows, Sparse):
        return rows.with_values(rows.rows.values * factors[rows.row_of_each_value()])
    return rows * factors[:, None]


def sound_queries(exam: Exam, queries: Queries) -> Queries:
    """Reports those that are not finite or are zero, and returns the rest."""
    lengths = norms(queries.vectors, strict=False)
    is_zero = (lengths == 0) & (exam.survey.looks_embedded or exam.survey.is_even)
    for code, is_bad, what in (
        ("non-finite", ~np.isfinite(lengths), "hold NaN or infinity"),
        ("zero-vectors", is_zero, "are all zeros"),
    ):
        if is_bad.any():
            message = f"{is_bad.sum():,} of the {len(queries):,} queries {what}, so their results mean nothing."
            exam.report(code, "error", queries[np.flatnonzero(is_bad)], message, "Refuse them before searching.", None)
    return queries[np.flatnonzero(np.isfinite(lengths) & ~is_zero)]


def _factors(survey: Survey, lengths: Array, may_differ: bool) -> Array:
    """What would bring each query to the rows' length. It is 1 for those that need nothing."""
    ones, typical = np.ones(len(lengths)), float(np.median(lengths))
    if survey.common_length and not survey.is_discrete:
        is_off = (np.abs(lengths / survey.common_length - 1) > SAME_LENGTH) & (lengths > 0)
        if survey.is_mixed:  # the queries may be like either kind of row
            is_off &= np.abs(np.log(typical / np.median(survey.lengths[survey.unlike_rows]))) > np.log(2)
        return np.divide(survey.common_length, lengths, out=ones, where=is_off)
    is_unit = np.abs(lengths - 1) < SAME_LENGTH / 4
    ratio = max(typical / survey.typical_length, survey.typical_length / (typical or survey.typical_length))
    # One query, or a few, may well be unusual, so they must also lie outside the rows' own range.
    low, high = np.quantile(survey.lengths[survey.sound], [0.01, 0.99])
    if is_unit.any() and not low <= 1 <= high and abs(np.log(survey.typical_length)) > np.log(1.25):
        return np.where(is_unit, survey.typical_length, 1)
    are_off = ratio > (4 if may_differ else 1.5) and not low <= typical <= high
    return ones * survey.typical_length / typical if are_off else ones


def check_query_lengths(exam: Exam, pipeline: Pipeline, origin: str = "queries") -> Pipeline:
    lengths = norms(pipeline.queries)
    factors = _factors(exam.survey, lengths, may_differ=exam.intent.metric == METRICS["dot"])
    if exam.source.is_lossy:  # decoding changes lengths, though seldom by much
        factors[np.abs(np.log(factors)) < np.log(2)] = 1
    if not len(odd := np.flatnonzero(factors != 1)):
        return pipeline
    repaired = replace(pipeline, queries=rescaled(pipeline.queries, factors))
    message = (
        f"{len(odd):,} of {len(lengths):,} {origin} have lengths around {np.median(lengths[odd]):.3g}, "
        f"but the rows' lengths are {exam.survey.describe_lengths()}."
    )
    fix = "Put rows and queries through one function, so that both are normalised or neither is."
    if pipeline.metric == _COSINE:
        exam.report("query-norm-mismatch", "info", exam.queries[odd], f"{message} Cosine ignores that.", fix, None)
        return repaired
    comparison = compare(pipeline.results, repaired)
    severity = severity_of(comparison, "warning")
    if comparison.harm.membership < 0.01:
        message += " The ranking survives, but scores do not, nor any threshold on them."
    exam.report("query-norm-mismatch", severity, exam.queries[odd], message, fix, comparison)
    return repaired


def _nearest_cosine(pipeline: Pipeline, queries: AnyRows, own_rows: Array) -> float:
    return 1 - float(
        np.nanmedian(replace(pipeline, queries=queries, own_rows=own_rows, metric=_COSINE, k=1).found.scores)
    )


def check_query_directions(exam: Exam, pipeline: Pipeline) -> None:
    """Queries from another model are no nearer to the rows than they would be with their columns shuffled."""
    if not exam.survey.looks_embedded or len(exam.queries) < 10 or len(exam.survey.sound) < 100:
        return
    queries, rows = dense(pipeline.queries)[:48], exam.survey.some_sound_rows(48)
    shuffled = queries[:, np.random.default_rng(0).permutation(queries.shape[1])]
    nearest = partial(_nearest_cosine, pipeline)
    real, chance = (nearest(each, np.full(len(queries), NO_ROW)) for each in (queries, shuffled))
    if real < 1.25 * chance and (own := nearest(pipeline.rows[rows], rows)) > chance + 0.2:
        message = (
            f"A query's nearest row has a cosine of about {real:.2f}. A random vector's has {chance:.2f}, and a stored "
            f"row's {own:.2f}. The queries may come from another model."
        )
        exam.report("embedding-mismatch", "info", exam.queries, message, "Pass embed= to find out.", None)


def check_embeddings(exam: Exam, pipeline: Pipeline, embed: Embed, sample: int, has_queries: bool) -> None:
    if exam.texts is None:
        exam.unchecked.append("Whether the vectors match their texts: the source has no texts; pass them as text=.")
        return
    survey, source = exam.survey, exam.source
    # More rows are drawn than are needed, since some may have no text.
    drawn = np.random.default_rng(0).choice(survey.sound, min(10 * sample, len(survey.sound)), replace=False)
    with_texts = sorted([(row, text) for row, text in zip(drawn, exam.texts.read(drawn), strict=True) if text][:sample])
    if not with_texts:
        exam.unchecked.append("Whether the vectors match their texts: no sampled row has a text.")
        return
    stored = stored_rows(source, np.array([row for row, _ in with_texts]))
    fresh = in_form_of(stored.vectors, embedded(embed, [text for _, text in with_texts]))
    exam.sampled.append(f"{len(stored):,} of the texts in {exam.texts.name!r} were embedded again.")
    fix = (
        "Embed every text again with the model, prefix and pooling that queries get, and keep ids and vectors in step."
    )
    if fresh.shape[1] != source.rows.dims:
        message = f"embed gives {fresh.shape[1]:,} dimensions, and the rows have {source.rows.dims:,}."
        exam.report("embedding-mismatch", "error", stored, message, fix, None)
        return
    gaps = paired(fresh, stored.vectors, _COSINE.formula, strict=False)
    if np.isnan(gaps).any():
        raise ValueError(f"embed returned NaN or infinity for the text of row {stored.names[np.isnan(gaps)][0]}")
    others = np.roll(np.arange(len(stored)), len(stored) // 2)
    unrelated = np.median(paired(stored.vectors, stored.vectors[others], _COSINE.formula)) or 1
    is_stale = gaps > unrelated * (_SAME_DECODED_EMBEDDING if source.is_lossy else _SAME_EMBEDDING)

    exam = replace(exam, queries=stored)
    as_embedded = replace(pipeline, queries=exam.prepare(fresh), own_rows=np.full(len(stored), NO_ROW))
    if not is_stale.any():
        if not has_queries:
            check_query_lengths(exam, as_embedded, "vectors from embed")
        return
    as_stored = replace(as_embedded, queries=exam.prepare(stored.vectors))
    asked = replace(
        as_stored,
        queries=rescaled(as_embedded.queries, norms(as_stored.queries) / np.maximum(norms(as_embedded.queries), 1e-30)),
    )
    comparison = compare(asked.results, as_stored)
    message = (
        f"For {is_stale.sum():,} of {len(stored):,} sampled rows ({percent(is_stale.mean())}), the text now embeds "
        f"elsewhere, at a cosine of about {1 - np.median(gaps[is_stale]):.3f} to the stored vector."
    )
    nearest = asked.rows[asked.found.rows[is_stale, 0]]
    if (
        np.median(paired(asked.queries[np.flatnonzero(is_stale)], nearest, _COSINE.formula))
        < unrelated * _SAME_EMBEDDING / 4
    ):
        message += " The right vectors are stored under other rows, so texts and vectors have slipped out of step."
    elif exam.intent.needs_prefixes:
        message += " This model wants 'passage: ' before stored texts, which only one side may have had."
    severity = severity_of(comparison, "warning")
    exam.report("embedding-mismatch", severity, stored[np.flatnonzero(is_stale)], message, fix, comparison)
