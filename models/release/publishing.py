"""A model's part of the release folder: its files, its scorecard, and how good it is."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.features.rows import Rows
from models.release.model import ReleasedModel, save_release
from models.release.scorecard import log_odds_weights, write_scorecard, write_weights
from pipeline.datasets.public_rows import PublicData
from pipeline.reports.scores.assessment import Assessment, held_out_rows
from pipeline.reports.scores.numbers import NumberAssessment
from pipeline.reports.statement import Evidence
from pipeline.reports.subgroups import Grouping

SCORED_ANOTHER = (
    "The held-out units have already scored another student of these labels, and can be used only once. "
    "Another --draw would score this one, and be charged."
)
OTHER_SUBGROUPS = (
    "The held-out units were counted once, without some of these --subgroups. "
    "Another --draw would count those, and be charged."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Scoring:
    """What the user asked of the report."""

    positive: int | None = None
    groupings: Sequence[Grouping] = ()  # of the test rows
    holdout: dict[str, Any] | None = None  # with --holdout: the counts, or None if another model got them


def publish_model(
    folder: Path, release: ReleasedModel, public: PublicData, pool: Rows, test: Rows, scoring: Scoring
) -> Evidence:
    model, featurizer, classes = release.fitted, release.featurizer, public.classes
    counts, typical = scoring.holdout and scoring.holdout["counts"], (pool if len(pool) else test)[:5000]
    if release.label_range:
        return _publish_number(folder, release, public, test, typical, scoring)
    positive = scoring.positive
    if positive is None and len(classes) == 2:
        if counts:
            sizes = held_out_rows(counts)
        elif len(public.test_y):
            sizes = np.bincount(public.test_y, minlength=2)
        else:
            sizes = _expected_sizes(release, typical)
        positive = int(sizes[1] <= sizes[0])
    save_release(folder, dataclasses.replace(release, positive=positive))

    if counts:
        assessment = Assessment.of_holdout(counts, classes, positive)
        if {each.column for each in scoring.groupings} - {
            each["column"] for each in counts.get("groups", ())
        }:
            assessment = dataclasses.replace(assessment, notes=(*assessment.notes, OTHER_SUBGROUPS))
    else:
        probabilities = model.probabilities(test)
        assessment = Assessment.of_test_rows(
            probabilities, public.test_y, classes, positive, scoring.groupings
        )
        assessment = dataclasses.replace(assessment, notes=(SCORED_ANOTHER,) if scoring.holdout else ())
    curves, weights = [], log_odds_weights(model, featurizer)
    if weights is not None:
        write_weights(folder, weights, featurizer, classes)
    if weights is not None and positive is not None:
        curves = write_scorecard(
            folder, weights[:, 1] * (1 if positive else -1), featurizer, typical.features
        )
    return Evidence(assessment, curves)


def _publish_number(
    folder: Path, release: ReleasedModel, public: PublicData, test: Rows, typical: Rows, scoring: Scoring
) -> Evidence:
    span, featurizer = release.label_range, release.featurizer
    assert span
    save_release(folder, release)
    if scoring.holdout and scoring.holdout["counts"]:
        assessment = NumberAssessment.of_holdout(scoring.holdout["counts"], span)
    else:
        predicted = span.values(release.fitted.probabilities(test)[:, 0])
        assessment = NumberAssessment.of_test_rows(predicted, span.labels(public.test_y), span)
        assessment = dataclasses.replace(assessment, notes=(SCORED_ANOTHER,) if scoring.holdout else ())
    if (weights := log_odds_weights(release.fitted, featurizer)) is None:
        return Evidence(assessment)
    points = span.step * weights[:, 1]
    points[-1] += span.middle
    return Evidence(assessment, write_scorecard(folder, points, featurizer, typical.features))


def _expected_sizes(release: ReleasedModel, typical: Rows) -> np.ndarray:
    """Of each class, by the model's own risks. With no public rows, a table's one row is all missing."""
    encoding = release.featurizer.encoding
    if len(typical) == 0 and encoding.kind == "table":
        typical = Rows(np.full((1, *encoding.shape), np.nan, dtype=np.float32), release.featurizer)
    return release.fitted.probabilities(typical).sum(axis=0)
