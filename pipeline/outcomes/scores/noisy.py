"""The report's keys from noisy counts. A figure that is mostly noise is None, unless it is a headline one."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.outcomes.scores.bins import VISIBLE, Bins, ratio, resampled, with_limits
from pipeline.outcomes.scores.classes import UNSCORED, class_keys
from pipeline.outcomes.scores.intervals import SIGNED, Z, is_too_few, keyed
from pipeline.outcomes.scores.risks import CUTOFFS, thresholds, treat_all, usual_cutoffs

GROUP_FIGURES = ("auroc", "brier", "predicted_rate", "observed_rate")
CUTOFF_FIGURES = ("sensitivity", "specificity", "ppv", "npv", "flagged")


def shown(**samples: np.ndarray) -> dict[str, Any]:
    """Each is a figure of the real table, then of the resampled ones."""
    found = {}
    for name, values in samples.items():
        estimate = with_limits(values)
        is_hidden = is_too_few(name, estimate[1:].tolist()) or (name in GROUP_FIGURES and estimate[1] <= 0)
        found[name] = None if is_hidden else estimate if name in SIGNED else estimate.clip(0, 1)
    return keyed(**found)


def headline(**samples: np.ndarray) -> dict[str, Any]:
    """Kept however wide their intervals are, since the verdict goes by those."""
    return keyed(**{name: with_limits(values).clip(0, 1) for name, values in samples.items()})


def two_class_keys(
    bins: Bins, counts: Mapping[str, Any], classes: Sequence[str], positive: int, stated: Sequence[float]
) -> dict[str, Any]:
    """`stated` are the user's cut-offs."""
    totals, rate = bins.counts.sum(axis=1), bins.sizes[1] / bins.sizes.sum()
    cutoffs = stated or usual_cutoffs(bins.flagged(CUTOFFS)[0].sum(axis=1) / bins.sizes.sum())
    right = np.abs([1, 0] - ratio(bins.flagged([0.5])[:, 0], totals).clip(0, 1))
    recalls = dict(zip((1 - positive, positive), with_limits(right).clip(0, 1).T, strict=True))
    levels = np.array(thresholds(rate))
    alarms = bins.flagged(levels.tolist())
    benefits = ratio(alarms[..., 1] - alarms[..., 0] * levels / (1 - levels), totals.sum(axis=1)[:, None])
    figures = _group_figures(bins)
    accuracy = ratio((np.nan_to_num(right) * totals).sum(axis=1), totals.sum(axis=1))
    return {
        **headline(accuracy=accuracy, balanced_accuracy=right.mean(axis=1), **figures),
        **class_keys(classes, recalls, bins.sizes),
        **shown(calibration_slope=bins.line[:, 1], calibration_intercept=bins.intercepts()),
        "cutoffs": _cutoff_lines(bins, cutoffs),
        "calibration": [
            {name: value for name, value in line.items() if name not in ("from", "to")}
            for line in _bands(bins, bins.edges[1:-1].tolist())
            if None not in line.values()
        ],
        "risk_bands": _bands(bins, stated) if stated else [],
        "decision_curve": [
            {"threshold": level, **shown(net_benefit=values), "treat_all": treat_all(rate, level)}
            for level, values in zip(levels.tolist(), benefits.T, strict=True)
        ],
        "subgroups": [
            {"column": each["column"], "value": name, **_group_keys(each, at, positive, cutoffs)}
            for each in counts["groups"]
            for at, name in enumerate(each["names"])
        ],
    }


def _group_figures(bins: Bins) -> dict[str, np.ndarray]:
    risks = bins.risks
    found = bins.auroc(), bins.mean(risks**2, (1 - risks) ** 2), bins.mean(risks, risks), bins.mean(0, 1)
    return dict(zip(GROUP_FIGURES, found, strict=True))


def _group_keys(
    counts: Mapping[str, Any], at: int, positive: int, cutoffs: Sequence[float]
) -> dict[str, Any]:
    size = len(counts["edges"]) - 1
    bins = Bins.of(counts, positive, slice(at * size, (at + 1) * size))
    if bins.is_visible:
        figures = shown(**_group_figures(bins))
        return {"rows": round(bins.sizes.sum()), **figures, "cutoffs": _cutoff_lines(bins, cutoffs)}
    lines = [{"cutoff": each, **keyed(**dict.fromkeys(CUTOFF_FIGURES))} for each in cutoffs]
    return {"rows": None, **keyed(**dict.fromkeys(GROUP_FIGURES)), "cutoffs": lines}


def _cutoff_lines(bins: Bins, cutoffs: Sequence[float]) -> list[dict[str, Any]]:
    totals, lines = bins.counts.sum(axis=1), []
    for cutoff, above in zip(cutoffs, bins.flagged(cutoffs).swapaxes(0, 1), strict=True):
        below = totals - above
        figures = shown(
            sensitivity=ratio(above[:, 1], totals[:, 1]),
            specificity=ratio(below[:, 0], totals[:, 0]),
            ppv=ratio(above[:, 1], _if_visible(above.sum(axis=1), bins)),
            npv=ratio(below[:, 0], _if_visible(below.sum(axis=1), bins)),
            flagged=ratio(above.sum(axis=1), totals.sum(axis=1)),
        )
        lines.append({"cutoff": cutoff, **figures})
    return lines


def _bands(bins: Bins, cutoffs: Sequence[float]) -> list[dict[str, Any]]:
    ends, lines = [0.0, *cutoffs, 1.0], []
    within = -np.diff(bins.above(ends), axis=1)
    for (low, high), parts in zip(itertools.pairwise(ends), within.swapaxes(0, 1), strict=True):
        counts = parts[..., None] * bins.sliced
        rows = _if_visible(counts.sum(axis=(1, 2)), bins)
        risks = (counts.sum(axis=2) * bins.risks.reshape(len(rows), -1)).sum(axis=1)
        figures = shown(predicted=ratio(risks, rows), observed=ratio(counts[..., 1].sum(axis=1), rows))
        lines.append({"from": low, "to": high, "rows": round(rows[0]) or None, **figures})
    return lines


def _if_visible(rows: np.ndarray, bins: Bins) -> np.ndarray:
    return rows * (rows[0] > VISIBLE * np.hypot(*bins.deviations[:2]))


def many_class_keys(counts: Mapping[str, Any], classes: Sequence[str]) -> dict[str, Any]:
    table = np.array(counts["by_class"]["table"])
    deviation = np.max(counts["by_class"]["deviation"])
    seen = np.flatnonzero(table[:, :2].sum(axis=1) > VISIBLE * deviation)
    if len(seen) == 0:
        return dict(UNSCORED)
    cells = resampled(table[:, :2], deviation, counts["by_class"].get("rows_per_unit", 1.0))
    rows = table[seen, :2].sum()
    recalls = ratio(cells[:, seen, 1], cells[:, seen].sum(axis=2)).clip(0, 1)
    brier = np.clip(1 + 2 * table[seen, 2].sum() / rows, 0, 2)
    # A row's score runs from 0 to 2, which bounds its spread.
    half = Z * np.sqrt(brier * (2 - brier) / rows + 6 * len(seen) * (deviation / rows) ** 2)
    ranked = counts["against_the_rest"]
    areas = np.array([with_limits(Bins.of(ranked[at]).auroc()).clip(0, 1) for at in seen if ranked]).reshape(
        -1, 3
    )
    areas = areas[np.isfinite(areas).all(axis=1)]
    by_class = dict(zip(seen.tolist(), with_limits(recalls).clip(0, 1).T, strict=True))
    return {
        **headline(
            accuracy=ratio(cells[..., 1].sum(axis=1), cells.sum(axis=(1, 2))),
            balanced_accuracy=recalls.mean(axis=1),
        ),
        **keyed(
            auroc=areas.mean(axis=0) if len(areas) else None,
            brier=(brier, brier - half, min(2, brier + half)),
        ),
        **class_keys(classes, by_class, table[:, :2].sum(axis=1).clip(min=0)),
    }
