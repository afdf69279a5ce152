"""A scorecard's curves, laid out for the report. They hold users' text, so they are not matplotlib's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.reading.encodings import Column
from pipeline.release.pages import round_values

MAX_CURVES, MAX_BARS = 120, 8


@dataclass(frozen=True)
class Curve:
    column: Column
    values: list[float]  # the last stands for a missing cell
    points: list[float]
    spread: float  # how much the column moves a typical row's log-odds
    margins: list[float] | None = None  # half the width of its 95% band, where the method gives one
    is_clear: bool | None = None  # whether its effect can be told from none


def cards(curves: Sequence[Curve], most: float) -> tuple[list[dict[str, Any]], float]:
    """All on one scale, which runs from minus to plus the second value."""
    shown = curves[:MAX_CURVES]
    ends = (
        np.abs(curve.points) + np.minimum(curve.margins or 0, np.abs(curve.points).max()) for curve in shown
    )
    furthest = min(most, max((each.max() for each in ends), default=0)) or 1
    step = 10.0 ** np.floor(np.log10(furthest)) / 2
    reach = float(f"{np.ceil(furthest / step) * step:.3g}")
    return [
        {"name": each.column.name, "is_clear": each.is_clear, **_drawn(each, reach)} for each in shown
    ], reach


def _drawn(curve: Curve, reach: float) -> dict[str, Any]:
    column, values, points = curve.column, np.array(curve.values), np.array(curve.points)
    band = np.column_stack([points - (curve.margins or 0), points + (curve.margins or 0)]).clip(-reach, reach)
    if column.type == "category" or len(values) <= 3:
        # A category's last two, of other and missing values, are nearly always equal and say little.
        hidden = 2 if column.type == "category" else int(len(values) == 3)
        listed = np.argsort(-np.abs(points[: max(1, len(points) - hidden)]), kind="stable")[:MAX_BARS]
        bars = [
            {"name": column.text(values[at]), "points": points[at], "band": band[at].tolist()}
            for at in sorted(listed, key=lambda index: -points[index])
        ]
        if column.type == "category" or len(values) == 2 or np.ptp(values[:-1]) == 1:
            return {"bars": bars, "more": max(0, len(points) - hidden - MAX_BARS)}
    ends = values[0], values[-2]
    ticks = ends if column.type == "date" else round_values(*ends)
    return {
        "bars": None,
        "ends": ends,
        "ticks": [
            (each, column.text(each)[:10] if column.type == "date" else f"{each:.4g}") for each in ticks
        ],
        "line": np.column_stack([values, points.clip(-reach, reach)])[:-1].tolist(),
        "band": np.column_stack([values, band])[:-1].tolist(),
    }
