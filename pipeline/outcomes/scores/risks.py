"""A risk score on rows that are scored exactly: calibration, cut-offs, net benefit and the ROC curve."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import scipy

from pipeline.outcomes.scores.intervals import Estimate, Grouping, Z, auroc, keyed, mean, proportion

CUTOFFS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
CALIBRATION_BINS = 10
ROC_POINTS = 200
THRESHOLDS = 20  # of a decision curve
SUREST = 1e-12  # the risk that stands in for an exact 0, which has no log-odds
NO_RISKS = {
    **keyed(predicted_rate=None, observed_rate=None, calibration_slope=None, calibration_intercept=None),
    **dict.fromkeys(("cutoffs", "risk_bands", "calibration", "decision_curve", "subgroups")),
}


def risk_keys(
    risks: np.ndarray, events: np.ndarray, groupings: Sequence[Grouping], stated: Sequence[float]
) -> dict[str, object]:
    """Return the report's figures for a risk score. `stated` are the user's cut-offs."""
    cutoffs = stated or usual_cutoffs([float(np.mean(risks >= each)) for each in CUTOFFS])
    groups = []
    for grouping in groupings:
        for name, rows in grouping.groups():
            figures = _group_keys(risks[rows], events[rows], cutoffs)
            groups.append({"column": grouping.column, "value": name, **figures})
    nb_bins = int(np.clip(len(risks) // 30, 2, CALIBRATION_BINS))
    return {
        **_rates(risks, events, cutoffs),
        **_calibration_line(risks, events),
        "calibration": [_compared(risks[rows], events[rows]) for rows in quantile_groups(risks, nb_bins)],
        "risk_bands": _bands(risks, events, stated) if stated else [],
        "decision_curve": [_net_benefit(risks, events, each) for each in thresholds(events.mean())],
        "subgroups": groups,
    }


def quantile_groups(risks: np.ndarray, count: int) -> list[np.ndarray]:
    """Part the rows at `count` quantiles of their risk, and return a mask of each group that has any."""
    members = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    return [members == each for each in np.unique(members)]


def usual_cutoffs(flagged: Iterable[float]) -> list[float]:
    """Return those of `CUTOFFS` that tell rows apart, given the share of the rows that each flags."""
    pairs = zip(CUTOFFS, flagged, strict=True)
    return [each for each, share in pairs if each in (0.1, 0.2, 0.5) or 0.002 <= share <= 0.98]


def thresholds(rate: float) -> list[float]:
    """Return the thresholds of a decision curve, which reach well past the event's rate.

    >>> thresholds(0.1)[:2], thresholds(0.1)[-1]
    ([0.02, 0.04], 0.4)
    """
    top = next((each for each in (0.02, 0.1, 0.2, 0.4, 0.6) if each >= 3.5 * rate), 0.9)
    return [round(top * step / THRESHOLDS, 6) for step in range(1, THRESHOLDS + 1)]


def treat_all(rate: float, threshold: float) -> float:
    """Return the net benefit of treating everyone, where the event has this rate."""
    return float(rate - (1 - rate) * threshold / (1 - threshold))


def log_odds(risks: np.ndarray) -> np.ndarray:
    return scipy.special.logit(risks.clip(SUREST, 1 - SUREST))


def roc_curve(risks: np.ndarray, events: np.ndarray) -> list[list[float]]:
    """Return pairs of a false-alarm rate and a sensitivity, from the highest cut-off down."""
    if len(set(events)) < 2:
        return []
    cutoffs = np.unique(np.quantile(risks, np.linspace(0, 1, ROC_POINTS), method="nearest"))[::-1]
    sides = (np.sort(risks[~events]), np.sort(risks[events]))
    rates = [1 - np.searchsorted(side, cutoffs) / len(side) for side in sides]
    return [[0.0, 0.0], *np.transpose(rates).tolist()]


def _rates(risks: np.ndarray, events: np.ndarray, cutoffs: Sequence[float]) -> dict[str, object]:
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


def _bands(risks: np.ndarray, events: np.ndarray, cutoffs: Sequence[float]) -> list[dict[str, object]]:
    """Return the rows, and their predicted and observed risks, in each band between the cut-offs."""
    members = np.searchsorted(cutoffs, risks, "right")
    lines = []
    for band, (low, high) in enumerate(itertools.pairwise([0.0, *cutoffs, 1.0])):
        rows = members == band
        lines.append({"from": low, "to": high, **_compared(risks[rows], events[rows])})
    return lines


def _compared(risks: np.ndarray, events: np.ndarray) -> dict[str, object]:
    return {
        "rows": len(risks),
        **keyed(predicted=mean(risks) if len(risks) else None, observed=_share(events)),
    }


def _net_benefit(risks: np.ndarray, events: np.ndarray, threshold: float) -> dict[str, object]:
    """Net benefit is true alarms per row, less false ones x the threshold's odds (Vickers and Elkin 2006)."""
    gains = (risks >= threshold) * np.where(events, 1, -threshold / (1 - threshold))
    return {
        "threshold": threshold,
        **keyed(net_benefit=mean(gains)),
        "treat_all": treat_all(events.mean(), threshold),
    }


def _calibration_line(risks: np.ndarray, events: np.ndarray) -> dict[str, object]:
    """Fit a logistic regression of the events on the log-odds. The intercept is that for a slope of 1."""
    odds = log_odds(risks)
    ones = np.ones((len(risks), 1))
    line = np.column_stack([ones, odds - odds.mean()])
    return keyed(
        calibration_slope=_last_weight(line, 0 * odds, events),
        calibration_intercept=_last_weight(ones, odds, events),
    )


def _last_weight(x: np.ndarray, offsets: np.ndarray, events: np.ndarray) -> Estimate | None:
    """Return the last weight of a logistic regression, with Wald's limits.

    It is None where there is no best fit, as when the risks part the classes perfectly.
    """

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = x @ weights + offsets
        return (np.logaddexp(0, odds) - events * odds).sum(), (scipy.special.expit(odds) - events) @ x

    def hessian(weights: np.ndarray) -> np.ndarray:
        chances = scipy.special.expit(x @ weights + offsets)
        return x.T * (chances * (1 - chances)) @ x + 1e-12 * np.eye(x.shape[1])

    start = np.zeros(x.shape[1])
    options = {"gtol": 1e-8, "maxiter": 50}
    weights = scipy.optimize.minimize(
        loss, start, jac=True, hess=hessian, method="trust-exact", options=options
    ).x
    half = Z * np.sqrt(np.linalg.inv(hessian(weights))[-1, -1])
    return (weights[-1], weights[-1] - half, weights[-1] + half) if half < 100 else None


def _share(indicators: np.ndarray) -> Estimate | None:
    return proportion(int(indicators.sum()), len(indicators)) if len(indicators) else None


def _group_keys(risks: np.ndarray, events: np.ndarray, cutoffs: Sequence[float]) -> dict[str, object]:
    area = auroc(risks, events) if len(set(events)) == 2 else None
    scores = keyed(auroc=area, brier=mean((risks - events) ** 2))
    return {"rows": len(risks), **scores, **_rates(risks, events, cutoffs)}
