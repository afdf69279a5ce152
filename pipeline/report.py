"""The files that describe a release. They are built from released labels and public data alone."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline.datasets import PublicData
from pipeline.files import write_json
from pipeline.labels import ReleasedLabels
from pipeline.pages.release_page import release_page
from pipeline.pages.statement import privacy_statement
from pipeline.scores import score
from pipeline.tables import write_csv

REPORT_FORMAT = 1
INSECURE_WARNING = "The noise was seeded, so this release has no privacy guarantee."


def write_report(
    folder: Path,
    labels: ReleasedLabels,
    public: PublicData,
    probabilities: np.ndarray,
    student: dict[str, Any],
) -> None:
    """`probabilities` are the student's on the test rows; `student` is its public settings."""
    report = {
        "format": REPORT_FORMAT,
        "method": "pate",
        "epsilon": labels.epsilon,
        "delta": labels.delta,
        "unit": labels.settings.get("unit", "row"),
        "sanitized_epsilon": labels.sanitized and labels.sanitized["epsilon"],
        "sanitizer": labels.sanitized and {name: labels.sanitized[name] for name in ("order", "cost")},
        **({"warning": INSECURE_WARNING} if labels.epsilon is None else {}),
        **score(probabilities, public.test_y, public.classes),
        "test_rows": len(public.test_y),
        "pool_rows": len(public.pool),
        "classes": public.classes,
        "aggregator": labels.mechanism.name,
        "nb_teachers": labels.settings["nb_teachers"],
        "queries_asked": labels.answers.nb_asked,
        "queries_answered": labels.answers.nb_answered,
        "mechanism": labels.mechanism.to_json(),
        "settings": {**labels.settings, **student},
    }
    write_json(folder / "report.json", report)
    (folder / "PRIVACY.md").write_text(privacy_statement(labels, report), encoding="utf-8", newline="\n")
    page = release_page(labels, report, public.test_y, probabilities.argmax(axis=1))
    (folder / "report.html").write_text(page, encoding="utf-8", newline="\n")

    answers = labels.answers
    rows, classes = answers.labelled()
    source = np.where(np.isin(rows, answers.rows[answers.answered]), "teachers", "student")
    write_csv(
        folder / "labels.csv", {"row": rows, "label": np.array(public.classes)[classes], "source": source}
    )
