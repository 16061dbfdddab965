"""Traits of the embedding itself, which are information and no fault: hubs and anisotropy."""

from dataclasses import replace
from functools import partial

import numpy as np

from gougu.diagnosis.exam import Exam
from gougu.diagnosis.pipeline import NO_ROW, Pipeline, compare
from gougu.diagnosis.queries import stored_rows
from gougu.diagnosis.report import percent
from gougu.kernels.rows import Array, dense
from gougu.search.unit import unit_rows
from gougu.space.metrics import METRICS

_ANISOTROPIC = 0.5  # the mean cosine of unrelated rows
_HUB_SHARE = 0.012  # of the queries. Sound embeddings of sentences reach about half that
_CENTRING = "If it matters, subtract the mean row and normalise, as gougu.Space('cosine', center='columns') does."


def check_hubs(exam: Exam, pipeline: Pipeline, sample: int) -> None:
    """Stored rows are the queries, since a user's may well be all about one thing."""
    own = stored_rows(exam.source, exam.survey.some_sound_rows(sample))
    exam = replace(exam, queries=own)
    pipeline = replace(pipeline, queries=pipeline.rows[own.places], own_rows=own.places)
    exam.sampled.append(f"Hubs were looked for among the neighbours of {len(own):,} rows.")
    found = pipeline.found.rows
    rows, counts = np.unique(found[found != NO_ROW], return_counts=True)
    expected = found.size / max(pipeline.eligible.sum(), 1)
    order = np.argsort(-counts, kind="stable")
    hubs = rows[order][counts[order] >= max(8 + 5 * expected, _HUB_SHARE * len(found))]
    if len(hubs):
        message = (
            f"{exam.count(hubs)} near a great many others. Row {exam.source.ids(hubs[:1])[0]} is among the nearest "
            f"{pipeline.k} of {percent(counts.max() / len(found))} of the sampled rows."
        )
        comparison = compare(pipeline.results, pipeline.without(hubs))
        exam.report("hubness", "info", hubs, message, f"See whether they are boilerplate. {_CENTRING}", comparison)


def _centred_directions(centre: Array, rows: Array) -> Array:
    units = unit_rows(rows)
    units -= centre.astype(units.dtype)
    return units


def check_anisotropy(exam: Exam, pipeline: Pipeline) -> None:
    if not exam.survey.looks_embedded or (count := len(rows := exam.survey.some_sound_rows(500))) < 10:
        return
    centre = unit_rows(dense(pipeline.rows[rows])).mean(axis=0, dtype=np.float64)
    mean_cosine = (count * (centre**2).sum() - 1) / (count - 1)
    if mean_cosine > _ANISOTROPIC:
        message = (
            f"Unrelated rows have a cosine of about {mean_cosine:.2f}. Rankings hold, as they do for models such as "
            "E5, but a threshold from another model means nothing here."
        )
        centred = replace(pipeline.then(partial(_centred_directions, centre)), metric=METRICS["cosine"])
        fix = f"Read thresholds from the data, with `gougu thresholds`. {_CENTRING}"
        exam.report("anisotropy", "info", rows[:0], message, fix, compare(pipeline.results, centred))
