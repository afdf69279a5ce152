"""Estimates with 95% intervals for the chance in which rows were scored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Z = 1.959964
Estimate = tuple[float, float, float]  # the value, then its limits
# An exact figure whose interval is wider than this says too little to be shown. Shares may be 0.4 wide.
WIDEST = {
    "auroc": 0.3,
    "c_index": 0.3,
    "r2": 0.5,
    "brier": 0.2,
    "calibration_slope": 1.5,
    "calibration_intercept": 1.5,
}
# The same for a noisy figure, as the relative error of the count that it is divided by. A share's is 0.2.
LARGEST_ERRORS = {
    "auroc": 0.35,
    "c_index": 0.35,
    "r2": 0.2,
    "calibration_slope": 0.25,
    "calibration_intercept": 0.3,
}
MARGIN = 2.0  # times enough, for a holdout to be worth its units. The real count varies, too
SIGNED = ("calibration_slope", "calibration_intercept", "net_benefit")
FEW_ROWS = 10


def is_enough(name: str, rows: float, noise: float, rows_per_unit: float = 1.0) -> bool:
    """Whether a noisy figure is shown, given the rows that it is a mean over, and their noise's deviation.

    It never depends on the figure that was drawn. An interval that is cut off at 1 is narrow, so going by
    widths would show the lucky draws, and hide the others.

    >>> is_enough("auroc", 200, noise=10), is_enough("auroc", 30, noise=10), is_enough("auroc", 5, noise=0)
    (True, False, False)
    """
    if rows <= 0:
        return False
    relative_error = math.hypot(noise / rows, math.sqrt(rows_per_unit / rows))
    return relative_error <= LARGEST_ERRORS.get(name, 0.2)


def is_too_few(name: str, interval: Sequence[float] | None, scored_on: str | None) -> bool:
    """Whether a report's figure is hidden. A noisy one that `is_enough` turned down has no interval.

    >>> is_too_few("auroc", (0.3, 0.9), "test"), is_too_few("auroc", (0.3, 0.9), "holdout")
    (True, False)
    """
    if interval is None:
        return True
    return scored_on != "holdout" and not interval[1] - interval[0] <= WIDEST.get(name, 0.4)


def described(report: Mapping[str, Any], name: str, form: str, rows: str = "") -> str:
    """A figure with its interval, for the terminal."""
    on, interval = f" on {rows}" * bool(rows), report[f"{name}_interval"]
    if is_too_few(name, interval, report["scored_on"]):
        return f"too few to tell{on}"
    return f"{report[name]:{form}}{on} ({interval[0]:{form}} to {interval[1]:{form}})"


def keyed(**estimates: Any) -> dict[str, Any]:
    """As the report has them: `name` and `name_interval`, both None where there is no estimate."""
    keys: dict[str, Any] = {}
    for name, estimate in estimates.items():
        is_known = estimate is not None and np.isfinite(estimate).all()
        keys[name] = float(estimate[0]) if is_known else None
        least = -math.inf if name in SIGNED else 0.0
        keys[f"{name}_interval"] = [max(least, float(estimate[1])), float(estimate[2])] if is_known else None
    return keys


def mean(values: np.ndarray, most: float = 1.0) -> Estimate:
    centre = float(values.mean())
    half = Z * (values.std(ddof=1) if len(values) > 1 else most / 2) / math.sqrt(len(values))
    return centre, centre - half, min(most, centre + half)


def proportion(hits: int, size: int) -> Estimate:
    """With Wilson's limits."""
    centre = (hits + Z**2 / 2) / (size + Z**2)
    half = Z * math.sqrt(hits * (size - hits) / size + Z**2 / 4) / (size + Z**2)
    low = max(0.0, centre - half) if hits else 0.0
    high = min(1.0, centre + half) if hits < size else 1.0
    return hits / size, low, high


def auroc(values: np.ndarray, positive: np.ndarray) -> Estimate:
    """With DeLong's limits."""

    def share_below(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        ordered = np.sort(theirs)
        return (np.searchsorted(ordered, ours) + np.searchsorted(ordered, ours, "right")) / (2 * len(ordered))

    placements = (
        share_below(values[positive], values[~positive]),
        share_below(values[~positive], values[positive]),
    )
    # A few rows give no estimate of spread, so they get that of ranks drawn at random.
    spreads = (side.var(ddof=1) if len(side) >= FEW_ROWS else max(side.var(), 1 / 12) for side in placements)
    half = Z * math.sqrt(sum(spread / len(side) for spread, side in zip(spreads, placements, strict=True)))
    area = float(placements[0].mean())
    return area, area - half, min(1.0, area + half)


@dataclass(frozen=True, eq=False)
class Grouping:
    column: str
    names: list[str]
    members: np.ndarray = field(repr=False)  # each row's group
