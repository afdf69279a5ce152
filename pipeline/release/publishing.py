"""A model's part of the release folder: its files, its scorecard, and how good it is."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from models.features.rows import Rows
from models.release.model import ReleasedModel, save_release
from pipeline.datasets.public_rows import PublicData
from pipeline.outcomes.parts.metrics.base import ReportOptions
from pipeline.release.scorecard import write_tables
from pipeline.release.statement import Evidence

TYPICAL_ROWS = 5000
SCORED_ANOTHER = (
    "The held-out units have already scored another student of these labels, and can be used only once. "
    "Another --draw would score this one, and be charged."
)
OTHER_SUBGROUPS = (
    "The held-out units were counted once, without some of these --subgroups. "
    "Another --draw would count those, and be charged."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Scoring(ReportOptions):
    """All that the report needs beside the model and the public rows."""

    label: str | None = None
    positive: str | None = None
    holdout: dict[str, Any] | None = None  # with --holdout: the counts, or None if another model got them
    findings: Sequence[str] = ()  # to add to those of the figures
    covariance_factor: np.ndarray | None = None  # see `write_tables`


def publish_model(
    folder: Path, release: ReleasedModel, public: PublicData, pool: Rows, test: Rows, scoring: Scoring
) -> Evidence:
    """Save the model and its tables in the folder, and score it: on held-out counts, or else on test rows."""
    counts = scoring.holdout["counts"] if scoring.holdout else None
    typical = (pool if len(pool) else test)[:TYPICAL_ROWS]
    outcome = release.outcome
    if scoring.positive:
        outcome = outcome.with_event(scoring.positive)
    outcome = outcome.with_usual_event(counts, public.test_y, lambda: _typical_outputs(release, typical))
    release = dataclasses.replace(release.with_outcome(outcome), label=scoring.label)
    save_release(folder, release)
    if counts:
        assessment = outcome.metrics.assess_counts(counts, scoring)
        counted = [(each["column"], each["names"]) for each in counts.get("groups", ())]
        if any((each.column, each.names) not in counted for each in scoring.groupings):
            assessment = assessment.with_finding(OTHER_SUBGROUPS)
    else:
        assessment = outcome.metrics.assess(release.fitted.predict(test), public.test_y, scoring)
        if scoring.holdout:
            assessment = assessment.with_finding(SCORED_ANOTHER)
    for finding in scoring.findings:
        assessment = assessment.with_finding(finding)
    curves = write_tables(folder, release, typical, scoring.covariance_factor)
    return Evidence(assessment, curves, scoring.label)


def _typical_outputs(release: ReleasedModel, typical: Rows) -> np.ndarray:
    """Return the outputs on typical rows. A table with no public rows gets one row of missing cells."""
    encoding = release.featurizer.encoding
    if len(typical) == 0 and encoding.kind == "table":
        typical = Rows(np.full((1, *encoding.shape), np.nan, dtype=np.float32), release.featurizer)
    return release.fitted.predict(typical)
