"""A model of a time to an event, on rows that are scored exactly. Times are shares of the horizon.

The definitions are scikit-survival's: Harrell's C, and the AUROC and Brier score at the horizon, in which
each row is weighted by the inverse of its chance to be uncensored (Uno et al. 2007; Graf et al. 1999).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.outcomes.scores.intervals import FEW_ROWS, Estimate, Grouping, Z, keyed, mean, share_below
from pipeline.outcomes.scores.risks import quantile_groups

RISK_GROUPS = 10  # at most, in the calibration plot
CURVE_POINTS = 60


def concordance(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> Estimate | None:
    """Return Harrell's C with its limits, or None if no two rows can be compared.

    It is the share of comparable pairs in which the earlier event has the higher risk. A tie counts a half.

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
    total = pairs.sum()
    index = right.sum() / total
    earlier, higher = _later_and_lower(-exits[events], -ranks[events], -exits, -ranks)
    variance = ((right + higher - index * (pairs + earlier)) ** 2).sum() / total**2
    half = _half_width(variance, events.sum())
    return float(index), index - half, min(1.0, index + half)


def _half_width(variance: float, rows: int) -> float:
    """A few rows give no estimate of spread, so they get at least that of ranks drawn at random."""
    least = 1 / 12 / rows if rows < FEW_ROWS else 0
    return Z * np.sqrt(max(variance, least))


def _later_and_lower(
    exits: np.ndarray, ranks: np.ndarray, own_exits: np.ndarray, own_ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `own` rows, count those that leave after it, and those of them that rank below it.

    Those who leave later are a prefix of the rows, and a prefix is a few blocks of 2^k, as in a Fenwick tree.
    """
    order = np.argsort(-exits, kind="stable")
    later = np.searchsorted(-exits[order], -own_exits)
    lowest = min(ranks.min(), own_ranks.min())
    ranks = ranks[order] - lowest
    own_ranks = own_ranks - lowest
    lower = np.zeros(len(later))
    width = 1 + max(ranks.max(), own_ranks.max())
    for level in range(len(exits).bit_length()):
        keys = np.sort((np.arange(len(exits)) >> level) * width + ranks)
        asked = np.flatnonzero(later >> level & 1)
        blocks = (later[asked] >> level) - 1
        sought = blocks * width + own_ranks[asked]
        position = (np.searchsorted(keys, sought) + np.searchsorted(keys, sought, "right")) / 2
        lower[asked] += position - (blocks << level)
    return later, lower


class _RiskSets(NamedTuple):
    """The distinct times, and the numbers of rows at each."""

    times: np.ndarray
    died: np.ndarray
    censored: np.ndarray
    at_risk: np.ndarray


def _risk_sets(times: np.ndarray, events: np.ndarray) -> _RiskSets:
    distinct, rows = np.unique(times, return_inverse=True)
    died = np.bincount(rows, events, len(distinct))
    left = np.bincount(rows, minlength=len(distinct))
    return _RiskSets(distinct, died, left - died, left[::-1].cumsum()[::-1])


def martingale_residuals(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Return each row's event, less Nelson and Aalen's cumulative hazard at its time."""
    distinct, died, _, at_risk = _risk_sets(times, events)
    return events - (died / at_risk).cumsum()[np.searchsorted(distinct, times)]


def kaplan_meier(
    times: np.ndarray, events: np.ndarray, at: np.ndarray | Sequence[float] | float
) -> np.ndarray:
    """Return the survival at the times `at`, as (estimate, low, high) x those times.

    The limits are Wilson's, for as many rows as Greenwood's variance implies.
    """
    distinct, died, _, at_risk = _risk_sets(times, events)
    places = np.searchsorted(distinct, at, "right")
    alive = np.append(1, (1 - died / at_risk).cumprod())[places]
    greenwood = np.append(0, (died / at_risk / np.maximum(at_risk - died, 1)).cumsum())[places]
    is_between_0_and_1 = alive % 1 > 0
    implied = (1 - alive) / (alive * greenwood + 1e-300)
    sizes = np.where(is_between_0_and_1, implied, at_risk[(places - 1).clip(min=0)])
    centre = (alive * sizes + Z**2 / 2) / (sizes + Z**2)
    half = Z * np.sqrt(alive * (1 - alive) * sizes + Z**2 / 4) / (sizes + Z**2)
    return np.array([alive, centre - half, centre + half]).clip(0, 1)


def curve_keys(times: np.ndarray, survival: np.ndarray) -> list[dict[str, object]]:
    """Return the report's points of a survival curve, which is (estimate, low, high) x times."""
    return [
        {"time": time, **keyed(survival=each)} for time, each in zip(times.tolist(), survival.T, strict=True)
    ]


def survival_keys(
    risks: np.ndarray,
    scores: np.ndarray,
    times: np.ndarray,
    events: np.ndarray,
    groupings: Sequence[Grouping],
) -> dict[str, object]:
    """Return the report's figures for everyone, for groups of like risk and for each subgroup.

    `risks` are those at the horizon. The `scores` rank alike, with no ties from rounding.
    """

    def figures(rows: np.ndarray | slice) -> dict[str, object]:
        index = concordance(times[rows], events[rows], scores[rows])
        return keyed(c_index=index) | _at_horizon(risks[rows], times[rows], events[rows])

    calibration = []
    for rows in quantile_groups(risks, int(np.clip(len(risks) // 60, 2, RISK_GROUPS))):
        compared = keyed(predicted=mean(risks[rows]), observed=_risk(times[rows], events[rows]))
        if compared["observed"] is not None:
            calibration.append({"rows": int(rows.sum()), **compared})
    groups = [
        {"column": grouping.column, "value": name, "rows": int(rows.sum()), **figures(rows)}
        for grouping in groupings
        for name, rows in grouping.groups()
    ]
    return figures(slice(None)) | {"calibration": calibration, "subgroups": groups}


def _risk(times: np.ndarray, events: np.ndarray) -> np.ndarray | None:
    """Return the risk by the horizon with its limits, or None if the last row was censored before then."""
    found = 1 - kaplan_meier(times, events, 1.0)[[0, 2, 1]]
    return found if times.max() >= 1 or found[0] == 1 else None


def _at_horizon(risks: np.ndarray, times: np.ndarray, events: np.ndarray) -> dict[str, object]:
    """Return the mean and the observed risk, and the AUROC and Brier score with weights for censoring."""
    rates = keyed(predicted_rate=mean(risks), observed_rate=_risk(times, events))
    if times.max() == 1:  # follow-up was cut at the horizon, so those who reached it are free of the event
        times = np.where(~events & (times == 1), 2.0, times)
    cases = events & (times <= 1)
    controls = times > 1
    if not (cases.any() and controls.any()):
        return rates | keyed(auroc=None, brier=None)
    distinct, died, censored, at_risk = _risk_sets(times, events)
    followed = np.append(1, (1 - censored / np.maximum(at_risk - died, 1)).cumprod())
    weights = (cases | controls) / followed[np.searchsorted(distinct, np.minimum(times, 1), "right")]
    ranked = np.sort(risks[controls])
    shares = weights[cases] / weights[cases].sum()
    below = share_below(risks[cases], ranked)
    order = np.argsort(risks[cases])
    above = 1 - np.append(0, shares[order].cumsum())[np.searchsorted(risks[cases][order], ranked)]
    area = shares @ below
    variance = shares**2 @ (below - area) ** 2 + above.var() / len(ranked)
    half = _half_width(variance, min(len(below), len(ranked)))
    return rates | keyed(
        auroc=(area, area - half, min(1, area + half)), brier=mean(weights * (cases - risks) ** 2)
    )
