"""The report's keys from noisy counts. A figure that is mostly noise is None, unless it is a headline one."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.outcomes.scores.bins import VISIBLE, Bins, bootstrap_interval, ratio, resampled
from pipeline.outcomes.scores.classes import UNSCORED, class_keys
from pipeline.outcomes.scores.intervals import SIGNED, Z, is_enough, keyed
from pipeline.outcomes.scores.risks import CUTOFFS, thresholds, treat_all, usual_cutoffs
from pipeline.privacy.vectors import nearest_with_total

GROUP_FIGURES = ("auroc", "brier", "predicted_rate", "observed_rate")
BINNING_ERROR = 0.01  # how far the AUROC of a few bins may be from that of their rows
CUTOFF_FIGURES = ("sensitivity", "specificity", "ppv", "npv", "flagged")


def shown(bins: Bins, rows: float, **samples: np.ndarray) -> dict[str, Any]:
    """Figures that are means over so many rows. Each is of the real table, then of the resampled ones."""
    found: dict[str, np.ndarray | None] = dict.fromkeys(samples)
    for name, values in samples.items():
        if is_enough(name, rows, bins.noise, bins.rows_per_unit):
            estimate = bootstrap_interval(values) + (name == "auroc") * BINNING_ERROR * np.array([0, -1, 1])
            found[name] = estimate if name in SIGNED else estimate.clip(0, 1)
    return keyed(**found)


def headline(**samples: np.ndarray) -> dict[str, Any]:
    """Means over all the rows, which are kept wherever those show through the noise."""
    return keyed(**{name: bootstrap_interval(values).clip(0, 1) for name, values in samples.items()})


def two_class_keys(
    bins: Bins, counts: Mapping[str, Any], classes: Sequence[str], positive: int, stated: Sequence[float]
) -> dict[str, Any]:
    """`stated` are the user's cut-offs."""
    totals, rate = bins.counts.sum(axis=1), bins.sizes[1] / bins.sizes.sum()
    cutoffs = stated or usual_cutoffs(bins.flagged(CUTOFFS)[0].sum(axis=1) / bins.sizes.sum())
    right = np.abs([1, 0] - ratio(bins.flagged([0.5])[:, 0], totals).clip(0, 1))
    by_class = zip((1 - positive, positive), bins.sizes, bootstrap_interval(right).clip(0, 1).T, strict=True)
    recalls = {
        index: recall
        for index, size, recall in by_class
        if is_enough("recall", size, bins.noise, bins.rows_per_unit)
    }
    rows, rarer = bins.sizes.sum(), bins.sizes.min()
    levels = np.array(thresholds(rate))
    alarms = bins.flagged(levels.tolist())
    benefits = ratio(alarms[..., 1] - alarms[..., 0] * levels / (1 - levels), totals.sum(axis=1)[:, None])
    figures = _group_figures(bins)
    accuracy = ratio((np.nan_to_num(right) * totals).sum(axis=1), totals.sum(axis=1))
    return {
        **shown(bins, rarer, auroc=figures.pop("auroc"), balanced_accuracy=right.mean(axis=1)),
        **headline(accuracy=accuracy, **figures),
        **class_keys(classes, recalls, bins.sizes),
        **shown(bins, rarer, calibration_slope=bins.line[:, 1], calibration_intercept=bins.intercepts()),
        "cutoffs": _cutoff_lines(bins, cutoffs, bins.sizes),
        "calibration": [
            {name: value for name, value in line.items() if name not in ("from", "to")}
            for line in _bands(bins, bins.edges[1:-1].tolist())
            if None not in line.values()
        ],
        "risk_bands": _bands(bins, stated) if stated else [],
        "decision_curve": [
            {"threshold": level, **shown(bins, rows, net_benefit=values), "treat_all": treat_all(rate, level)}
            for level, values in zip(levels.tolist(), benefits.T, strict=True)
        ],
        "subgroups": [
            {"column": each["column"], "value": name, **_group_keys(group, rate, cutoffs)}
            for each in counts["groups"]
            for name, group in zip(each["names"], _groups(each, positive, bins), strict=True)
        ],
    }


def _group_figures(bins: Bins) -> dict[str, np.ndarray]:
    risks = bins.risks
    found = bins.auroc(), bins.mean(risks**2, (1 - risks) ** 2), bins.mean(risks, risks), bins.mean(0, 1)
    return dict(zip(GROUP_FIGURES, found, strict=True))


def _groups(counts: Mapping[str, Any], positive: int, whole: Bins) -> list[Bins]:
    """One column's groups, with their counts moved as little as makes them add up to the whole's."""
    size = len(counts["edges"]) - 1
    groups = [
        Bins.of(counts, positive, slice(start, start + size))
        for start in range(0, len(counts["table"]), size)
    ]
    sizes = np.array([each.table[:, :2].sum(axis=0) for each in groups])
    # A group whose rows do not show is most likely empty, as (other) and (missing) usually are.
    shown_groups = np.flatnonzero([is_enough("rows", each.sizes.sum(), each.noise) for each in groups])
    hidden_rows = np.delete(sizes, shown_groups, axis=0).sum()
    hidden_noise = groups[0].noise * np.sqrt(2 * (len(groups) - len(shown_groups)))
    hidden_share = hidden_rows / whole.sizes.sum() if hidden_rows > VISIBLE * hidden_noise else 0
    wanted = whole.sizes * max(0, 1 - hidden_share)
    for side in (0, 1) if len(shown_groups) else ():
        own = sizes[shown_groups, side]
        shifts = nearest_with_total(own, np.ones(len(own)), wanted[side]) - own
        for at, shift in zip(shown_groups, shifts, strict=True):
            table = groups[at].table.copy()
            table[:, side] += shift / size
            groups[at] = dataclasses.replace(groups[at], table=table)
    return groups


def _group_keys(bins: Bins, rate: float, cutoffs: Sequence[float]) -> dict[str, Any]:
    """What is shown goes by the group's size and everyone's `rate`, so that it favours no high rate."""
    if not bins.is_visible:
        lines = [{"cutoff": each, **keyed(**dict.fromkeys(CUTOFF_FIGURES))} for each in cutoffs]
        return {"rows": None, **keyed(**dict.fromkeys(GROUP_FIGURES)), "cutoffs": lines}
    rows, figures = bins.sizes.sum(), _group_figures(bins)
    expected = rows * np.array([1 - rate, rate])
    return {
        "rows": round(rows),
        **shown(bins, expected.min(), auroc=figures.pop("auroc")),
        **shown(bins, rows, **figures),
        "cutoffs": _cutoff_lines(bins, cutoffs, expected),
    }


def _cutoff_lines(bins: Bins, cutoffs: Sequence[float], sizes: np.ndarray) -> list[dict[str, Any]]:
    """`sizes` are those of the two classes, by which to judge what may be shown."""
    totals, lines = bins.counts.sum(axis=1), []
    for cutoff, above in zip(cutoffs, bins.flagged(cutoffs).swapaxes(0, 1), strict=True):
        below = totals - above
        flagged, cleared = above.sum(axis=1), below.sum(axis=1)
        lines.append(
            {
                "cutoff": cutoff,
                **shown(bins, sizes[1], sensitivity=ratio(above[:, 1], totals[:, 1])),
                **shown(bins, sizes[0], specificity=ratio(below[:, 0], totals[:, 0])),
                **shown(bins, flagged[0], ppv=ratio(above[:, 1], flagged)),
                **shown(bins, cleared[0], npv=ratio(below[:, 0], cleared)),
                **shown(bins, sizes.sum(), flagged=ratio(flagged, totals.sum(axis=1))),
            }
        )
    return lines


def _bands(bins: Bins, cutoffs: Sequence[float]) -> list[dict[str, Any]]:
    ends, lines = [0.0, *cutoffs, 1.0], []
    within = -np.diff(bins.above(ends), axis=1)
    for (low, high), parts in zip(itertools.pairwise(ends), within.swapaxes(0, 1), strict=True):
        counts = parts[..., None] * bins.sliced
        rows = counts.sum(axis=(1, 2))
        rows = rows * (rows[0] > VISIBLE * np.hypot(*bins.deviations[:2]))
        risks = (counts.sum(axis=2) * bins.risks.reshape(len(rows), -1)).sum(axis=1)
        events = counts[..., 1].sum(axis=1)
        # A band is about one bin, and so has one bin's noise.
        one_bin = dataclasses.replace(bins, table=bins.table[:1])
        figures = shown(one_bin, rows[0], predicted=ratio(risks, rows), observed=ratio(events, rows))
        lines.append({"from": low, "to": high, "rows": round(rows[0]) or None, **figures})
    return lines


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
    ranked = [Bins.of(counts["against_the_rest"][at]) for at in seen if counts["against_the_rest"]]
    areas = np.array([bootstrap_interval(each.auroc()).clip(0, 1) for each in ranked]).reshape(-1, 3)
    # The classes' errors average out, so it is their mean size that counts.
    is_ranked = ranked and is_enough(
        "auroc", np.mean([each.sizes.min() for each in ranked]), ranked[0].noise / np.sqrt(len(ranked))
    )
    areas = areas[np.isfinite(areas).all(axis=1) & bool(is_ranked)]
    sizes, rows_per_unit = table[:, :2].sum(axis=1), counts["by_class"].get("rows_per_unit", 1.0)
    by_class = {
        index: recall
        for index, recall in zip(seen.tolist(), bootstrap_interval(recalls).clip(0, 1).T, strict=True)
        if is_enough("recall", sizes[index], deviation, rows_per_unit)
    }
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
