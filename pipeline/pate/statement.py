"""The privacy statement and labels.csv of a PATE release, from released labels and public rows alone."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline.datasets.public_rows import PublicData
from pipeline.outcomes.recalibration import Recalibration
from pipeline.pate.answers import SCORE_STEP
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.privacy.accounting.costs import GaussianCost
from pipeline.release.statement import INSECURE_WARNING, Evidence, Statement, write_statement
from pipeline.storage.csv_files import write_csv


def write_report(
    folder: Path,
    labels: ReleasedLabels,
    public: PublicData,
    evidence: Evidence,
    student: dict[str, Any],
) -> None:
    """`student` is its public settings."""
    names = public.outcome.vote_names
    details = {
        "sanitized_epsilon": labels.sanitized and labels.sanitized["epsilon"],
        "sanitizer": labels.sanitized and {name: labels.sanitized[name] for name in ("order", "cost")},
        "aggregator": labels.mechanism.name,
        "nb_teachers": labels.settings["nb_teachers"],
        "queries_asked": labels.answers.nb_asked,
        "queries_answered": labels.answers.nb_answered,
        "mechanism": labels.mechanism.to_json(),
        "cost": labels.cost or labels.mechanism.cost().to_json(),
    }
    warning = INSECURE_WARNING if labels.epsilon is None else None
    statement = Statement("pate", labels.epsilon, labels.delta, labels.settings | student, details, warning)
    released = np.bincount(labels.answers.labelled()[1], minlength=len(names)).tolist()
    wording = {"title": labels.mechanism.title, "accounting": _accounting(labels), "released": released}
    write_statement(folder, statement, public, evidence, **wording)

    answers = labels.answers
    rows, classes = answers.labelled()
    source = np.where(np.isin(rows, answers.rows[answers.answered]), "teachers", "student")
    columns = {"row": rows, "label": np.array(names)[classes], "source": source}
    if answers.scores is not None:
        recalibration = Recalibration.from_json(labels.recalibration)
        columns |= public.outcome.score_columns(SCORE_STEP * answers.scores, recalibration)
    write_csv(folder / "labels.csv", columns)


def _accounting(labels: ReleasedLabels) -> str:
    if labels.sanitized:
        return "Renyi differential privacy"
    if isinstance(labels.mechanism.cost(), GaussianCost):
        return "Gaussian differential privacy"
    return "the privacy-loss distribution"
