"""A risk score on rows that are scored exactly: calibration, cut-offs, net benefit and the ROC curve."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from pipeline.outcomes.scores.intervals import Estimate, Grouping, Z, auroc, keyed, mean, proportion

CUTOFFS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
CALIBRATION_BINS, ROC_POINTS, THRESHOLDS = 10, 200, 20
SUREST = 1e-12  # the risk that stands in for an exact 0, which has no log-odds
NO_RISKS = {
    **keyed(predicted_rate=None, observed_rate=None, calibration_slope=None, calibration_intercept=None),
    **dict.fromkeys(("cutoffs", "risk_bands", "calibration", "decision_curve", "subgroups")),
}


def risk_keys(
    risks: np.ndarray, events: np.ndarray, groupings: Sequence[Grouping], stated: Sequence[float]
) -> dict[str, Any]:
    """`stated` are the user's cut-offs."""
    cutoffs = stated or usual_cutoffs([np.mean(risks >= each) for each in CUTOFFS])
    groups = [
        {"column": grouping.column, "value": name, **_group_keys(risks[rows], events[rows], cutoffs)}
        for grouping in groupings
        for index, name in enumerate(grouping.names)
        if (rows := grouping.members == index).any()
    ]
    count = int(np.clip(len(risks) // 30, 2, CALIBRATION_BINS))
    tenths = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    bands = _bands(risks, stated)
    return {
        **_rates(risks, events, cutoffs),
        **_calibration_line(risks, events),
        "calibration": [
            _compared(risks[rows], events[rows]) for rows in (tenths == at for at in np.unique(tenths))
        ],
        "risk_bands": [ends | _compared(risks[rows], events[rows]) for ends, rows in bands],
        "decision_curve": [_net_benefit(risks, events, each) for each in thresholds(events.mean())],
        "subgroups": groups,
    }


def usual_cutoffs(flagged: Any) -> list[float]:
    """Those of `CUTOFFS` that tell rows apart, given the share that each flags."""
    pairs = zip(CUTOFFS, flagged, strict=True)
    return [each for each, share in pairs if each in (0.1, 0.2, 0.5) or 0.002 <= share <= 0.98]


def thresholds(rate: float) -> list[float]:
    """Those of a decision curve, which reach well past the event's rate.

    >>> thresholds(0.1)[:2], thresholds(0.1)[-1]
    ([0.02, 0.04], 0.4)
    """
    top = next((each for each in (0.02, 0.1, 0.2, 0.4, 0.6) if each >= 3.5 * rate), 0.9)
    return [round(top * step / THRESHOLDS, 6) for step in range(1, THRESHOLDS + 1)]


def treat_all(rate: float, threshold: float) -> float:
    return float(rate - (1 - rate) * threshold / (1 - threshold))


def log_odds(risks: np.ndarray) -> np.ndarray:
    return scipy.special.logit(risks.clip(SUREST, 1 - SUREST))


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
            npv=_share(~events[~flagged]),
            flagged=_share(flagged),
        )
        lines.append({"cutoff": cutoff, **estimates})
    return {**keyed(predicted_rate=mean(risks), observed_rate=_share(events)), "cutoffs": lines}


def _bands(risks: np.ndarray, cutoffs: Sequence[float]) -> list[tuple[dict[str, float], np.ndarray]]:
    members = np.searchsorted(cutoffs, risks, "right")
    ends = itertools.pairwise([0.0, *cutoffs, 1.0])
    return [({"from": low, "to": high}, members == at) for at, (low, high) in enumerate(ends) if cutoffs]


def _compared(risks: np.ndarray, events: np.ndarray) -> dict[str, Any]:
    return {
        "rows": len(risks),
        **keyed(predicted=mean(risks) if len(risks) else None, observed=_share(events)),
    }


def _net_benefit(risks: np.ndarray, events: np.ndarray, threshold: float) -> dict[str, Any]:
    """For each row: true alarms, less false ones times the threshold's odds (Vickers and Elkin 2006)."""
    gains = (risks >= threshold) * np.where(events, 1, -threshold / (1 - threshold))
    return {
        "threshold": threshold,
        **keyed(net_benefit=mean(gains)),
        "treat_all": treat_all(events.mean(), threshold),
    }


def _calibration_line(risks: np.ndarray, events: np.ndarray) -> dict[str, Any]:
    """Logistic regression of the events on the log-odds. The intercept is that for a slope of 1."""
    odds, ones = log_odds(risks), np.ones((len(risks), 1))
    line = np.column_stack([ones, odds - odds.mean()])
    return keyed(
        calibration_slope=_last_weight(line, 0 * odds, events),
        calibration_intercept=_last_weight(ones, odds, events),
    )


def _last_weight(x: np.ndarray, offsets: np.ndarray, events: np.ndarray) -> Estimate | None:
    """With Wald's limits. None where there is no best fit, as when the risks part the classes perfectly."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = x @ weights + offsets
        return (np.logaddexp(0, odds) - events * odds).sum(), (scipy.special.expit(odds) - events) @ x

    def curvature(weights: np.ndarray) -> np.ndarray:
        chances = scipy.special.expit(x @ weights + offsets)
        return x.T * (chances * (1 - chances)) @ x + 1e-12 * np.eye(x.shape[1])

    options = {
        "jac": True,
        "hess": curvature,
        "method": "trust-exact",
        "options": {"gtol": 1e-8, "maxiter": 50},
    }
    weights = scipy.optimize.minimize(loss, np.zeros(x.shape[1]), **options).x
    half = Z * np.sqrt(np.linalg.inv(curvature(weights))[-1, -1])
    return (weights[-1], weights[-1] - half, weights[-1] + half) if half < 100 else None


def _share(marks: np.ndarray) -> Estimate | None:
    return proportion(int(marks.sum()), len(marks)) if len(marks) else None


def _group_keys(risks: np.ndarray, events: np.ndarray, cutoffs: Any) -> dict[str, Any]:
    scores = keyed(
        auroc=auroc(risks, events) if len(set(events)) == 2 else None, brier=mean((risks - events) ** 2)
    )
    return {"rows": len(risks), **scores, **_rates(risks, events, cutoffs)}
