"""Gathers what is to be examined, and runs the checks in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gougu.api.index_inputs import preprocesses
from gougu.api.inputs import Input, require_count
from gougu.api.space import AnyMetric, base_metric, fitted
from gougu.backends.blocks import Step
from gougu.diagnosis import alike, answers, geometry, index, lengths, plots, rows
from gougu.diagnosis.exam import Exam
from gougu.diagnosis.model import intent_of
from gougu.diagnosis.pipeline import NO_ROW, K, Pipeline, Results
from gougu.diagnosis.queries import Embed, Queries, given_queries, stored_rows
from gougu.diagnosis.report import Report
from gougu.diagnosis.source import Source
from gougu.diagnosis.survey import Survey
from gougu.files.contents import Hints
from gougu.kernels.rows import AnyRows, in_form_of
from gougu.search.scorer import norms
from gougu.search.unit import any_unit_rows
from gougu.space.metrics import METRICS, Metric

_ASSUMED = METRICS["euclidean"]  # the default of most stores
_FITTED_ROWS = 100_000
_QUERIES_FOR_HUBS = 3  # times as many, since even a hub is near only one row in a hundred
_SCALED_QUERIES, _SCALE = 5, 1.5


@dataclass(frozen=True)
class Brief:
    """What the user has said about the pipeline. `doctor` describes each field."""

    metric: AnyMetric | None = None
    queries: Any = None
    model: Any = None
    search: Any = None
    embed: Embed | None = None
    trained_for: str | Metric | None = None
    text: str | Sequence[str] | None = None
    scores: Literal["similarity", "distance"] | None = None
    sample: int = 300
    hints: Hints = Hints(allows_gaps=True)  # noqa: RUF009

    def __post_init__(self) -> None:
        require_count("sample", self.sample)
        if self.scores not in (None, "similarity", "distance"):
            raise ValueError(f"scores must be 'similarity' or 'distance', not {self.scores!r}")
        if self.embed is not None and not callable(self.embed):
            raise ValueError("embed must be a function from a list of texts to their vectors")

    @property
    def metric_name(self) -> str | None:
        return None if self.metric is None else base_metric(self.metric).name


def _surveyed(source: Source, metric: AnyMetric | None) -> tuple[Survey, Step]:
    """The rows as they are measured, and what makes other vectors like them."""
    survey = Survey.of(source.rows)
    if not (metric is not None and preprocesses(metric) and len(survey.sound)):
        return survey, lambda vectors: in_form_of(survey.sample, vectors)
    names = source.column_names
    space: Any = fitted(metric, Input("source", survey.rows[survey.some_sound_rows(_FITTED_ROWS)], False, names))

    def prepare(vectors: AnyRows) -> AnyRows:
        return space._transform(Input("source", in_form_of(survey.sample, vectors), False, names)).rows

    moved = Survey.of(survey.rows.then(prepare))
    return replace(moved, lengths=np.where(survey.is_finite, moved.lengths, np.nan)), prepare


def _pipeline(exam: Exam, queries: Queries, metric: Metric, k: int = K) -> Pipeline:
    return Pipeline(exam.survey.rows, exam.survey.is_finite, exam.prepare(queries.vectors), queries.own_rows, metric, k)


def _check_search(
    exam: Exam, brief: Brief, given: Queries | None, metric: Metric
) -> tuple[Metric, bool, dict[str, str]]:
    """The metric that the search really uses, whether it normalises its queries, and the facts that were measured."""
    source, search = exam.source, exam.source.search if brief.search is None else brief.search
    if callable(search):
        found = answers.ask(source, search, exam.queries.at_most(-(-brief.sample // 3)), K)
        exam.sampled.append(f"The search was run for {len(found.queries):,} of those queries.")
    else:
        found = answers.from_log(source, search, given, brief.sample, brief.hints)
        usable = np.flatnonzero(np.isfinite(norms(found.queries.vectors, strict=False)))
        found = replace(
            found, queries=found.queries[usable], results=Results(*(each[usable] for each in found.results))
        )
        exam.sampled.append(f"{len(found.queries):,} queries of the log were checked.")
    presumed = _pipeline(exam, found.queries, metric, found.results.rows.shape[1])
    if (found.results.rows == presumed.own_rows[:, None]).any():  # "more like this" leaves the row itself out
        presumed = replace(presumed, own_rows=np.full(len(found.queries), NO_ROW))
    observed = index.as_observed(presumed, found.results, exam.is_metric_assumed)
    scaled = None
    if callable(search):
        few = found.queries.at_most(_SCALED_QUERIES)
        few = replace(few, vectors=alike.rescaled(few.vectors, np.full(len(few), _SCALE)))
        scaled = _pipeline(exam, few, observed.metric), answers.ask(source, search, few, K).results
    found = replace(found, meaning=brief.scores or found.meaning)
    facts = index.check_answers(replace(exam, queries=found.queries), observed, found, scaled)
    return observed.metric, observed.queries is not presumed.queries, facts


def _check_vectors(exam: Exam, brief: Brief, pipeline: Pipeline, are_given: bool) -> None:
    stored = pipeline
    if are_given:  # first, so that the rows' own faults are measured with sound queries
        pipeline = alike.check_query_lengths(exam, pipeline)
    rows.check_non_finite(exam, pipeline)
    rows.check_zeros(exam, pipeline)
    if len(zeros := np.flatnonzero(exam.survey.lengths == 0)):
        pipeline = pipeline.without(zeros)
    rows.check_precision(exam, pipeline)
    pipeline = rows.check_duplicates(exam, pipeline)
    pipeline = lengths.check_lengths_and_metric(exam, *lengths.check_columns(exam, pipeline))
    if brief.embed:
        alike.check_embeddings(exam, stored, brief.embed, brief.sample, are_given)
    elif are_given:
        alike.check_query_directions(exam, pipeline)

    geometry.check_anisotropy(exam, pipeline)
    geometry.check_hubs(exam, pipeline, _QUERIES_FOR_HUBS * brief.sample)


def _gaps(exam: Exam, brief: Brief) -> Iterator[str]:
    """What could not be checked."""
    source, intent = exam.source, exam.intent
    if exam.is_metric_assumed:
        yield f"The metric: none was declared or given, so harm is measured under {_ASSUMED}."
    if not (intent.metric or intent.failure):
        reason = "name it, or say so yourself" if brief.model is None else "its configuration does not say"
        yield f"What the model was trained for: {reason}."
    if intent.needs_prefixes:
        yield "Whether texts get the prefixes 'query: ' and 'passage: ', which this model wants."
    if not brief.embed:
        yield "Whether the vectors match their texts: that needs the function that embeds them."
    if not brief.embed and brief.queries is None:
        yield "Whether queries are treated as the rows were: no queries were given."
    if brief.search is None and source.search:
        yield "What the application does with the store's results: that needs its own search, or a log."
    elif brief.search is None:
        yield "Order, recall and scores: no search or log was given."
    if source.is_lossy:
        yield (
            "Lengths, copies and true recall: the index holds compressed vectors. Pass the originals, with its search."
        )
    yield from source.notes


def examine(source: Source, brief: Brief) -> Report:
    if not len(source.rows):
        raise ValueError(f"{source.name} has no rows")
    stated = brief.metric if source.metric is None else source.metric
    given = None if brief.queries is None else given_queries(source, brief.queries, brief.embed, brief.hints)
    intent, (survey, prepare) = intent_of(brief.model, brief.trained_for), _surveyed(source, stated)
    own = stored_rows(source, survey.some_sound_rows(brief.sample))
    exam = Exam(source, survey, intent, source.texts(brief.text), own, prepare, is_metric_assumed=stated is None)
    facts = {"rows": f"{len(source.rows):,} of {source.rows.dims:,} dimensions"}
    exam.sampled.append("Every row was read for NaN, zeros, lengths and copies.")
    if not len(survey.sound):
        rows.check_non_finite(exam, None)
        rows.check_zeros(exam, None)
        return Report(source.name, facts, exam.ranked(), exam.sampled, ["All else: no row is sound."], [], [])

    if given and len(sound := alike.sound_queries(exam, given)):
        exam.queries = sound.at_most(brief.sample)
    kind = "stored rows as queries" if exam.queries.are_stored else "of the queries"
    exam.sampled.append(f"Harm was measured by exact search of all rows, for {len(exam.queries):,} {kind}.")
    exam.sampled.append(f"Precision and columns were judged on {len(survey.sample):,} rows.")
    metric, normalises = _ASSUMED if stated is None else base_metric(stated), False
    measured: dict[str, str] = {}
    authority = "as declared" if source.metric is not None else "as given"
    if brief.search is not None or source.search:
        presumed, (metric, normalises, measured) = metric, _check_search(exam, brief, given, metric)
        authority = "as the results show" if metric != presumed or stated is None else authority
        exam.is_metric_assumed = False
    believed = brief.metric if brief.metric is not None else source.metric
    if believed is not None and base_metric(believed) != metric and not intent.metric:
        exam.intent = replace(
            intent, metric=base_metric(believed), authority="your word" if brief.metric else "the store's settings"
        )

    pipeline = _pipeline(exam, exam.queries, metric)
    pipeline = replace(pipeline, queries=any_unit_rows(pipeline.queries)) if normalises else pipeline
    are_given = normalises or not exam.queries.are_stored
    _check_vectors(exam, brief, pipeline, are_given)
    exam.unchecked += _gaps(exam, brief)
    facts |= {"metric": "unknown" if exam.is_metric_assumed else f"{metric}, {authority}", "trained for": str(intent)}
    facts |= {"lengths": survey.describe_lengths()} | measured
    drawn = [
        plots.lengths(survey, norms(pipeline.queries) if are_given else np.empty(0)),
        plots.cosines(survey, pipeline),
    ]
    unreachable = [intent.failure] if intent.failure else []
    return Report(source.name, facts, exam.ranked(), exam.sampled, exam.unchecked, unreachable, drawn)
