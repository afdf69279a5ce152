"""Estimates with 95% intervals for the chance in which rows were scored."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Z = 1.959964  # half the width of a 95% interval, in deviations
Estimate = tuple[float, float, float]  # the value, then its limits
EstimateLike = Sequence[float] | np.ndarray  # the same three numbers, in any container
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
SIGNED = ("calibration_slope", "calibration_intercept", "net_benefit")  # figures that may be below 0
FEW_ROWS = 10  # under which the rows' own variance is not trusted


def is_enough(name: str, rows: float, noise: float, rows_per_unit: float = 1.0) -> bool:
    """Say whether a noisy figure is shown, given the rows that it is a mean over and their noise.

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
    """Say whether a report's figure is hidden. A noisy one that `is_enough` turned down has no interval.

    >>> is_too_few("auroc", (0.3, 0.9), "test"), is_too_few("auroc", (0.3, 0.9), "holdout")
    (True, False)
    """
    if interval is None:
        return True
    return scored_on != "holdout" and not interval[1] - interval[0] <= WIDEST.get(name, 0.4)


def described(report: Mapping[str, Any], name: str, form: str, rows: str = "") -> str:
    """Format a figure with its interval for the terminal. `rows` says what it was scored on."""
    on = f" on {rows}" if rows else ""
    interval = report[f"{name}_interval"]
    if is_too_few(name, interval, report["scored_on"]):
        return f"too few to tell{on}"
    return f"{report[name]:{form}}{on} ({interval[0]:{form}} to {interval[1]:{form}})"


def keyed(**estimates: EstimateLike | None) -> dict[str, object]:
    """Return the report's keys `name` and `name_interval`, which are None where there is no estimate."""
    keys: dict[str, object] = {}
    for name, estimate in estimates.items():
        if estimate is None or not np.isfinite(estimate).all():
            keys[name] = None
            keys[f"{name}_interval"] = None
        else:
            least = -math.inf if name in SIGNED else 0.0
            keys[name] = float(estimate[0])
            keys[f"{name}_interval"] = [max(least, float(estimate[1])), float(estimate[2])]
    return keys


def mean(values: np.ndarray, most: float = 1.0) -> Estimate:
    """Return the mean with normal limits, of which the upper is at most `most`."""
    centre = float(values.mean())
    half = Z * (values.std(ddof=1) if len(values) > 1 else most / 2) / math.sqrt(len(values))
    return centre, centre - half, min(most, centre + half)


def proportion(hits: int, size: int) -> Estimate:
    """Return the share of hits, with Wilson's limits."""
    centre = (hits + Z**2 / 2) / (size + Z**2)
    half = Z * math.sqrt(hits * (size - hits) / size + Z**2 / 4) / (size + Z**2)
    low = max(0.0, centre - half) if hits else 0.0
    high = min(1.0, centre + half) if hits < size else 1.0
    return hits / size, low, high


def auroc(values: np.ndarray, positive: np.ndarray) -> Estimate:
    """Return the AUROC of the values for telling the `positive` rows from the rest, with DeLong's limits."""
    placements = (
        share_below(values[positive], np.sort(values[~positive])),
        share_below(values[~positive], np.sort(values[positive])),
    )
    half = Z * math.sqrt(sum(_placement_variance(side) / len(side) for side in placements))
    area = float(placements[0].mean())
    return area, area - half, min(1.0, area + half)


def share_below(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return the share of the sorted array `ordered` that is below each value. A tie counts a half."""
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))


def _placement_variance(placements: np.ndarray) -> float:
    if len(placements) >= FEW_ROWS:
        return placements.var(ddof=1)
    # A few rows give no estimate of spread, so they get that of ranks drawn at random.
    return max(placements.var(), 1 / 12)


@dataclass(frozen=True, eq=False)
class Grouping:
    """The subgroups into which one column parts the rows."""

    column: str
    names: list[str]
    members: np.ndarray = field(repr=False)  # each row's group

    def groups(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name of each group that has any rows, and a mask of those rows."""
        for index, name in enumerate(self.names):
            rows = self.members == index
            if rows.any():
                yield name, rows
