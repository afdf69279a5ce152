"""A risk score on the test rows: predicted against observed, cut-offs, and the ROC and calibration curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.outcomes.scores.intervals import Grouping, auroc, keyed, mean, proportion

CUTOFFS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
CALIBRATION_BINS, ROC_POINTS = 10, 200
NO_RISKS = {
    "predicted_rate": None,
    **keyed(observed_rate=None),
    **dict.fromkeys(("cutoffs", "calibration", "subgroups")),
}


def risk_keys(risks: np.ndarray, events: np.ndarray, groupings: Sequence[Grouping]) -> dict[str, Any]:
    cutoffs = [each for each in CUTOFFS if each in (0.1, 0.2, 0.5) or 0.002 <= np.mean(risks >= each) <= 0.98]
    groups = [
        {"column": grouping.column, "value": name, **_group_keys(risks[rows], events[rows], cutoffs)}
        for grouping in groupings
        for index, name in enumerate(grouping.names)
        if (rows := grouping.members == index).any()
    ]
    return {**_rates(risks, events, cutoffs), "calibration": _calibration(risks, events), "subgroups": groups}


def roc_curve(risks: np.ndarray, events: np.ndarray) -> list[list[float]]:
    """The false-alarm rate and the sensitivity, from the highest cut-off down."""
    if len(set(events)) < 2:
        return []
    cutoffs = np.unique(np.quantile(risks, np.linspace(0, 1, ROC_POINTS), method="nearest"))[::-1]
    sides = (np.sort(risks[~events]), np.sort(risks[events]))
    return [[0.0, 0.0], *np.transpose([1 - np.searchsorted(s, cutoffs) / len(s) for s in sides]).tolist()]


def _rates(risks: np.ndarray, events: np.ndarray, cutoffs: Sequence[float]) -> dict[str, Any]:
    lines = []
    for cutoff in cutoffs:
        flagged = risks >= cutoff
        estimates = keyed(
            sensitivity=_share(flagged[events]),
            specificity=_share(~flagged[~events]),
            ppv=_share(events[flagged]),
            flagged=_share(flagged),
        )
        lines.append({"cutoff": cutoff, **estimates})
    return {"predicted_rate": float(risks.mean()), **keyed(observed_rate=_share(events)), "cutoffs": lines}


def _calibration(risks: np.ndarray, events: np.ndarray) -> list[dict[str, Any]]:
    count = int(np.clip(len(risks) // 30, 2, CALIBRATION_BINS))
    bins = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    return [
        {"rows": int(rows.sum()), "predicted": float(risks[rows].mean())}
        | keyed(observed=_share(events[rows]))
        for rows in (bins == index for index in np.unique(bins))
    ]


def _share(marks: np.ndarray) -> tuple[float, float, float] | None:
    return proportion(int(marks.sum()), len(marks)) if len(marks) else None


def _group_keys(risks: np.ndarray, events: np.ndarray, cutoffs: Any) -> dict[str, Any]:
    scores = keyed(
        auroc=auroc(risks, events) if len(set(events)) == 2 else None, brier=mean((risks - events) ** 2)
    )
    return {"rows": len(risks), **scores, **_rates(risks, events, cutoffs)}
