"""Estimates with 95% intervals for the chance in which rows were scored."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Z = 1.959964
Estimate = tuple[float, float, float]  # the value, then its limits


def keyed(**estimates: Any) -> dict[str, Any]:
    """As the report has them: `name` and `name_interval`, both None where there is no estimate."""
    keys: dict[str, Any] = {}
    for name, estimate in estimates.items():
        is_known = estimate is not None and np.isfinite(estimate).all()
        keys[name] = float(estimate[0]) if is_known else None
        keys[f"{name}_interval"] = [max(0.0, float(estimate[1])), float(estimate[2])] if is_known else None
    return keys


def mean(values: np.ndarray, most: float = 1.0) -> Estimate:
    centre = float(values.mean())
    half = Z * (values.std(ddof=1) if len(values) > 1 else most / 2) / math.sqrt(len(values))
    return centre, centre - half, min(most, centre + half)


def proportion(hits: int, size: int) -> Estimate:
    """With Wilson's limits."""
    centre = (hits + Z**2 / 2) / (size + Z**2)
    half = Z * math.sqrt(hits * (size - hits) / size + Z**2 / 4) / (size + Z**2)
    low, high = max(0.0, centre - half) if hits else 0.0, min(1.0, centre + half) if hits < size else 1.0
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
    # One row gives no estimate of spread, so it gets the largest that a share can have.
    half = Z * math.sqrt(
        sum((side.var(ddof=1) if len(side) > 1 else 0.25) / len(side) for side in placements)
    )
    area = float(placements[0].mean())
    return area, area - half, min(1.0, area + half)


@dataclass(frozen=True, eq=False)
class Grouping:
    column: str
    names: list[str]
    members: np.ndarray = field(repr=False)  # each row's group
