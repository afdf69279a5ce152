"""report.html. It is built from the report and what that was scored on, so it is as public as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.reports.pages import render
from pipeline.reports.pages.scorecard import Curve, cards
from pipeline.reports.scores.assessment import Assessment
from pipeline.reports.scores.numbers import NumberAssessment

MAX_TABLE_CLASSES = 12  # with more, the confusion matrix is a picture
LISTED_MISTAKES = 15
MAX_LOG_ODDS = 10


def release_page(
    report: dict[str, Any], assessment: Assessment | NumberAssessment, curves: Sequence[Curve]
) -> str:
    is_number = isinstance(assessment, NumberAssessment)
    scorecard, reach = cards(curves, np.inf if is_number else MAX_LOG_ODDS)
    shown = {"scorecard": scorecard, "reach": reach, "unshown_curves": len(curves) - len(scorecard)}
    parts = (
        _number_parts(assessment)
        if isinstance(assessment, NumberAssessment)
        else _class_parts(report, assessment)
    )
    return render("report.html.jinja", **report, **shown, **parts, is_number=is_number)


def _number_parts(assessment: NumberAssessment) -> dict[str, Any]:
    from pipeline.reports.pages.charts import prediction_chart

    return {"plot": prediction_chart(assessment.points) if assessment.points else None}


def _class_parts(report: dict[str, Any], assessment: Assessment) -> dict[str, Any]:
    classes, sizes = report["classes"], assessment.sizes
    confusion = np.empty((0, 0)) if assessment.confusion is None else assessment.confusion
    shares = confusion / np.maximum(sizes[: len(confusion), None], 1)
    cells = [
        {"row": row, "column": column, "count": confusion[row, column], "share": shares[row, column]}
        for row, column in np.argwhere(confusion).tolist()
    ]
    mistakes = sorted(
        (cell for cell in cells if cell["row"] != cell["column"]), key=lambda cell: -cell["count"]
    )
    return {
        "confusion": confusion.tolist() if len(classes) <= MAX_TABLE_CLASSES else None,
        "cells": cells,
        "mistakes": mistakes[:LISTED_MISTAKES],
        "sizes": sizes.tolist(),
        "plots": _plots(report, assessment),
    }


def _plots(report: dict[str, Any], assessment: Assessment) -> dict[str, str]:
    if not report["calibration"]:
        return {}
    from pipeline.reports.pages import charts

    roc = {"roc": charts.roc_chart(assessment.roc)} if assessment.roc else {}
    return {**roc, "calibration": charts.calibration_chart(report["calibration"])}
