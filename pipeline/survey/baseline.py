"""A baseline table, as papers print it, from a survey's findings.

Its intervals are 95%, and for the noise.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.outcomes.scores.intervals import Z
from pipeline.privacy.vectors import nearest_with_total
from pipeline.reading.encodings import Column
from pipeline.survey.findings import Findings
from pipeline.survey.histogram import Histogram

QUANTILES = {"median": 0.5, "lower quartile": 0.25, "upper quartile": 0.75}


class Line(NamedTuple):
    """One statistic of a column, with the ends of its interval, all formatted for printing."""

    column: str
    statistic: str  # people, share, or a key of QUANTILES
    category: str
    estimate: str
    low: str
    high: str


def baseline_table(findings: Findings) -> list[Line]:
    """Return the numbers of people, then each column's shares or quartiles, over one row of each unit."""
    units, deviation = findings.pooled_units
    label = findings.label
    lines = [Line("", "people", "", *_people(units, deviation))]
    flag = _as_categories(label)
    if not findings.is_quantity:
        for name, at in findings.classes.items():
            count = _adding_up(flag, units)[at if flag is label else int(name)]
            lines.append(Line(label.name, "people", name, *_people(count, np.sqrt(label.variances[at]))))
    for column in (label, *findings.columns):
        lines += _column_lines(column, units, deviation)
    return lines


def _flag_cells(column: Histogram) -> list[int]:
    """Return the cells of 0 and 1, if the column has no other value."""
    is_flag = column.is_whole and column.limits == (0, 1) and {0, 1} <= set(column.edges)
    if not is_flag:
        return []
    return [column.edges.index(value) + 1 for value in (0, 1)]


def _adding_up(column: Histogram, units: float) -> np.ndarray:
    """Return the nearest counts that add up to `units` with none below 0, so that shares make 100%."""
    if column.type != "category":
        return column.counts
    return nearest_with_total(column.counts, column.variances, units)


def _as_categories(column: Histogram) -> Histogram:
    """Turn a flag into the categories 0 and 1, so that people with any other value are shown as such."""
    cells = _flag_cells(column)
    if not cells:
        return column
    homes = np.full(column.size, 2)
    homes[[*cells, -1]] = 0, 1, 3
    return column.merged(homes, type="category", edges=(), categories=("0", "1"), assumed=())


def _people(count: float, deviation: float) -> list[str]:
    """Format a count and the ends of its interval, to the nearest ten."""
    return [f"{max(0, round(count + side * Z * deviation, -1)):.0f}" for side in (0, -1, 1)]


def _column_lines(column: Histogram, units: float, deviation: float) -> Iterator[Line]:
    column = _as_categories(column)
    counts = _adding_up(column, units)

    def share(name: str, at: int) -> Line:
        found = counts[at] / units
        error = np.sqrt(column.variances[at] + (found * deviation) ** 2) / units
        return Line(
            column.name,
            "share",
            name,
            *(f"{np.clip(found + side * Z * error, 0, 1):.3f}" for side in (0, -1, 1)),
        )

    if column.type == "category":
        yield from (share(name, at) for at, name in enumerate((*column.categories, "(other)")))
    elif column.cleaned[:-1].any():
        yield from (Line(column.name, name, "", *_quantile(column, each)) for name, each in QUANTILES.items())
    yield share("(missing)", -1)


def _quantile(column: Histogram, wanted: float) -> list[str]:
    """Format a quantile and the ends of its interval.

    The interval runs between edges of bins, since nothing is known of where in a bin its people are.
    """
    lows, highs = column.spans
    counts = column.cleaned[:-1]
    cdf = counts.cumsum() / counts.sum()
    variances = column.variances[:-1] * (counts > 0)
    influence = np.where(cdf <= wanted, 1 - wanted, wanted)  # of each count on the share below the quantile
    error = Z * np.sqrt(variances @ influence**2 + variances.mean()) / counts.sum()
    levels = np.clip([wanted, wanted - error, wanted + error], 1e-9, 1 - 1e-9)
    at, first, last = np.searchsorted(cdf, levels)

    inside = 1 - (cdf[at] - wanted) * counts.sum() / counts[at]
    value = lows[at] + inside * (highs[at] + column.is_whole - lows[at])
    if column.is_whole:
        value = min(np.floor(value), highs[at])
    values = value, lows[first], highs[last]
    return [
        Column(column.name, column.type).text(each if column.is_whole else float(f"{each:.4g}"))
        for each in values
    ]
