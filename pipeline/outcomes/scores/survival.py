"""A model of a time to an event, on rows that are scored exactly. Times are shares of the horizon.

The definitions are scikit-survival's: Harrell's C, and the AUROC and Brier score at the horizon, in which
each row is weighted by the inverse of its chance to be uncensored (Uno et al. 2007; Graf et al. 1999).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.outcomes.scores.intervals import FEW_ROWS, Estimate, Grouping, Z, keyed, mean

RISK_GROUPS, CURVE_POINTS = 10, 60


def concordance(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> Estimate | None:
    """The share of comparable pairs in which the earlier event has the higher risk. A tie counts a half.

    >>> concordance(np.array([1, 2, 3, 4]), np.array([True, True, False, True]), np.array([9, 1, 2, 0]))[0]
    0.8
    """
    ranks = np.unique(risks, return_inverse=True)[1]
    # One who is censored on the day of an event outlived it. Two events of one day cannot be compared.
    exits = 2 * np.unique(times, return_inverse=True)[1] + ~events
    pairs, right = np.zeros((2, len(times)))
    pairs[events], right[events] = _later_and_lower(exits, ranks, exits[events], ranks[events])
    if not pairs.any():
        return None
    index, total = right.sum() / pairs.sum(), pairs.sum()
    earlier, higher = _later_and_lower(-exits[events], -ranks[events], -exits, -ranks)
    variance = ((right + higher - index * (pairs + earlier)) ** 2).sum() / total**2
    half = Z * np.sqrt(max(variance, 1 / 12 / events.sum() if events.sum() < FEW_ROWS else 0))
    return float(index), index - half, min(1.0, index + half)


def _later_and_lower(
    exits: np.ndarray, ranks: np.ndarray, own_exits: np.ndarray, own_ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `own` rows: how many leave after it, and how many of those rank below it.

    Those who leave later are a prefix of the rows, and a prefix is a few blocks of 2^k, as in a Fenwick tree.
    """
    order, lowest = np.argsort(-exits, kind="stable"), min(ranks.min(), own_ranks.min())
    later = np.searchsorted(-exits[order], -own_exits)
    ranks, own_ranks, lower = ranks[order] - lowest, own_ranks - lowest, np.zeros(len(later))
    width = 1 + max(ranks.max(), own_ranks.max())
    for level in range(len(exits).bit_length()):
        keys = np.sort((np.arange(len(exits)) >> level) * width + ranks)
        asked = np.flatnonzero(later >> level & 1)
        blocks = (later[asked] >> level) - 1
        sought = blocks * width + own_ranks[asked]
        lower[asked] += (np.searchsorted(keys, sought) + np.searchsorted(keys, sought, "right")) / 2 - (
            blocks << level
        )
    return later, lower


def _risk_sets(times: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct times, and at each the events, the censored and those at risk."""
    distinct, rows = np.unique(times, return_inverse=True)
    died = np.bincount(rows, events, len(distinct))
    left = np.bincount(rows, minlength=len(distinct))
    return distinct, died, left - died, left[::-1].cumsum()[::-1]


def martingale_residuals(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Each row's event, less Nelson and Aalen's cumulative hazard at its time."""
    distinct, died, _, at_risk = _risk_sets(times, events)
    return events - (died / at_risk).cumsum()[np.searchsorted(distinct, times)]


def kaplan_meier(times: np.ndarray, events: np.ndarray, at: Any) -> np.ndarray:
    """The survival at these times, then Wilson's limits for as many rows as Greenwood's variance implies."""
    distinct, died, _, at_risk = _risk_sets(times, events)
    places = np.searchsorted(distinct, at, "right")
    alive = np.append(1, (1 - died / at_risk).cumprod())[places]
    greenwood = np.append(0, (died / at_risk / np.maximum(at_risk - died, 1)).cumsum())[places]
    sizes = np.where(
        alive % 1 > 0, (1 - alive) / (alive * greenwood + 1e-300), at_risk[(places - 1).clip(min=0)]
    )
    centre = (alive * sizes + Z**2 / 2) / (sizes + Z**2)
    half = Z * np.sqrt(alive * (1 - alive) * sizes + Z**2 / 4) / (sizes + Z**2)
    return np.array([alive, centre - half, centre + half]).clip(0, 1)


def curve_keys(times: np.ndarray, survival: np.ndarray) -> list[dict[str, Any]]:
    """`survival` has the curve, then its limits."""
    return [
        {"time": time, **keyed(survival=each)} for time, each in zip(times.tolist(), survival.T, strict=True)
    ]


def survival_keys(
    risks: np.ndarray,
    scores: np.ndarray,
    times: np.ndarray,
    events: np.ndarray,
    groupings: Sequence[Grouping],
) -> dict[str, Any]:
    """`risks` are those at the horizon. The `scores` rank alike, with no ties from rounding."""

    def figures(rows: Any) -> dict[str, Any]:
        index = concordance(times[rows], events[rows], scores[rows])
        return keyed(c_index=index) | _at_horizon(risks[rows], times[rows], events[rows])

    count = int(np.clip(len(risks) // 60, 2, RISK_GROUPS))
    members = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    calibration = [
        {
            "rows": int(rows.sum()),
            **keyed(predicted=mean(risks[rows]), observed=_risk(times[rows], events[rows])),
        }
        for rows in (members == each for each in np.unique(members))
    ]
    groups = [
        {"column": grouping.column, "value": name, "rows": int(rows.sum()), **figures(rows)}
        for grouping in groupings
        for index, name in enumerate(grouping.names)
        if (rows := grouping.members == index).any()
    ]
    known = [each for each in calibration if each["observed"] is not None]
    return figures(slice(None)) | {"calibration": known, "subgroups": groups}


def _risk(times: np.ndarray, events: np.ndarray) -> np.ndarray | None:
    """By the horizon. It is unknown if the last of the rows was censored before then."""
    found = 1 - kaplan_meier(times, events, 1.0)[[0, 2, 1]]
    return found if times.max() >= 1 or found[0] == 1 else None


def _at_horizon(risks: np.ndarray, times: np.ndarray, events: np.ndarray) -> dict[str, Any]:
    rates = keyed(predicted_rate=mean(risks), observed_rate=_risk(times, events))
    if times.max() == 1:  # follow-up was cut at the horizon, so those who reached it are free of the event
        times = np.where(~events & (times == 1), 2.0, times)
    cases, controls = events & (times <= 1), times > 1
    if not (cases.any() and controls.any()):
        return rates | keyed(auroc=None, brier=None)
    distinct, died, censored, at_risk = _risk_sets(times, events)
    followed = np.append(1, (1 - censored / np.maximum(at_risk - died, 1)).cumprod())
    weights = (cases | controls) / followed[np.searchsorted(distinct, np.minimum(times, 1), "right")]
    ranked, shares = np.sort(risks[controls]), weights[cases] / weights[cases].sum()
    below = (np.searchsorted(ranked, risks[cases]) + np.searchsorted(ranked, risks[cases], "right")) / (
        2 * len(ranked)
    )
    order = np.argsort(risks[cases])
    above = 1 - np.append(0, shares[order].cumsum())[np.searchsorted(risks[cases][order], ranked)]
    area, fewest = shares @ below, min(len(below), len(ranked))
    variance = shares**2 @ (below - area) ** 2 + above.var() / len(ranked)
    half = Z * np.sqrt(max(variance, 1 / 12 / fewest if fewest < FEW_ROWS else 0))
    return rates | keyed(
        auroc=(area, area - half, min(1, area + half)), brier=mean(weights * (cases - risks) ** 2)
    )
