"""A scorecard's curves, laid out for the report. They hold users' text, so they are not matplotlib's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.reading.encodings import Column

MAX_CURVES, MAX_BARS = 120, 8
WIDTH, HEIGHT = 200, 110


@dataclass(frozen=True)
class Curve:
    column: Column
    values: list[float]  # the last stands for a missing cell
    points: list[float]
    spread: float  # how much the column moves a typical row's log-odds


def cards(curves: Sequence[Curve], most: float) -> tuple[list[dict[str, Any]], float]:
    """All on one scale, which runs from minus to plus the second value."""
    shown = curves[:MAX_CURVES]
    furthest = min(most, max((abs(points) for curve in shown for points in curve.points), default=0)) or 1
    step = 10.0 ** np.floor(np.log10(furthest)) / 2
    reach = float(f"{np.ceil(furthest / step) * step:.3g}")
    return [_card(curve, reach) for curve in shown], reach


def _card(curve: Curve, reach: float) -> dict[str, Any]:
    column, values, points = curve.column, np.array(curve.values), np.array(curve.points)
    if column.type == "category" or len(values) <= 2:
        # The last two are nearly always equal, and say little.
        listed = np.argsort(-np.abs(points[: max(1, len(points) - 2)]), kind="stable")[:MAX_BARS]
        bars = [
            {"name": column.text(values[at]), "points": points[at], "length": min(1, abs(points[at]) / reach)}
            for at in sorted(listed, key=lambda index: -points[index])
        ]
        return {"name": column.name, "bars": bars, "more": max(0, len(points) - 2 - MAX_BARS)}
    across = WIDTH * (values[:-1] - values[0]) / (values[-2] - values[0])
    down = HEIGHT / 2 * (1 - points[:-1] / reach)
    return {
        "name": column.name,
        "bars": None,
        "line": " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True)),
        "ends": [(column.text(values[index]), points[index]) for index in (0, -2)],
    }
