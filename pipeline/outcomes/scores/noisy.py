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


def shown(bins: Bins, rows: float, **samples: np.ndarray) -> dict[str, object]:
    """Return the keys of figures that are means over so many rows, with None where those are too few.

    Each of `samples` holds a figure of the real table, and then of the resampled ones.
    """
    found: dict[str, np.ndarray | None] = dict.fromkeys(samples)
    for name, values in samples.items():
        if is_enough(name, rows, bins.noise, bins.rows_per_unit):
            widening = BINNING_ERROR if name == "auroc" else 0.0
            estimate = bootstrap_interval(values) + widening * np.array([0, -1, 1])
            found[name] = estimate if name in SIGNED else estimate.clip(0, 1)
    return keyed(**found)


def headline(**samples: np.ndarray) -> dict[str, object]:
    """Return the keys of means over all the rows, which are kept wherever those show through the noise."""
    return keyed(**{name: bootstrap_interval(values).clip(0, 1) for name, values in samples.items()})


def two_class_keys(
    bins: Bins, counts: Mapping[str, Any], classes: Sequence[str], positive: int, stated: Sequence[float]
) -> dict[str, Any]:
    """Return the report's figures for a risk score. `stated` are the user's cut-offs."""
    totals = bins.counts.sum(axis=1)  # tables x (others, events)
    rows = bins.sizes.sum()
    rarer = bins.sizes.min()
    rate = bins.sizes[1] / rows
    cutoffs = stated or usual_cutoffs(bins.flagged(CUTOFFS)[0].sum(axis=1) / rows)

    # The share of each class that a cut-off of a half gets right, in the shape of `totals`.
    right = np.abs([1, 0] - ratio(bins.flagged([0.5])[:, 0], totals).clip(0, 1))
    by_class = zip((1 - positive, positive), bins.sizes, bootstrap_interval(right).clip(0, 1).T, strict=True)
    recalls = {
        index: recall
        for index, size, recall in by_class
        if is_enough("recall", size, bins.noise, bins.rows_per_unit)
    }
    figures = _group_figures(bins)
    accuracy = ratio((np.nan_to_num(right) * totals).sum(axis=1), totals.sum(axis=1))
    return {
        **shown(bins, rarer, auroc=figures.pop("auroc"), balanced_accuracy=right.mean(axis=1)),
        **headline(accuracy=accuracy, **figures),
        **class_keys(classes, recalls, bins.sizes),
        **shown(bins, rarer, calibration_slope=bins.line[:, 1], calibration_intercept=bins.intercepts()),
        "cutoffs": _cutoff_lines(bins, cutoffs, bins.sizes),
        "calibration": _calibration_points(bins),
        "risk_bands": _bands(bins, stated) if stated else [],
        "decision_curve": _decision_curve(bins, rate),
        "subgroups": [
            {"column": each["column"], "value": name, **_group_keys(group, rate, cutoffs)}
            for each in counts["groups"]
            for name, group in zip(each["names"], _groups(each, positive, bins), strict=True)
        ],
    }


def _calibration_points(bins: Bins) -> list[dict[str, object]]:
    """Return the predicted and the observed risk of each bin whose rows show through the noise."""
    return [
        {name: value for name, value in line.items() if name not in ("from", "to")}
        for line in _bands(bins, bins.edges[1:-1].tolist())
        if None not in line.values()
    ]


def _decision_curve(bins: Bins, rate: float) -> list[dict[str, object]]:
    """Return the net benefit at each threshold, beside that of treating everyone."""
    levels = np.array(thresholds(rate))
    alarms = bins.flagged(levels.tolist())
    table_rows = bins.counts.sum(axis=1).sum(axis=1)
    benefits = ratio(alarms[..., 1] - alarms[..., 0] * levels / (1 - levels), table_rows[:, None])
    rows = bins.sizes.sum()
    return [
        {"threshold": level, **shown(bins, rows, net_benefit=values), "treat_all": treat_all(rate, level)}
        for level, values in zip(levels.tolist(), benefits.T, strict=True)
    ]


def _group_figures(bins: Bins) -> dict[str, np.ndarray]:
    risks = bins.risks
    return {
        "auroc": bins.auroc(),
        "brier": bins.mean(risks**2, (1 - risks) ** 2),
        "predicted_rate": bins.mean(risks, risks),
        "observed_rate": bins.mean(0, 1),
    }


def _groups(counts: Mapping[str, Any], positive: int, whole: Bins) -> list[Bins]:
    """Return one column's groups, with their counts moved as little as makes them add up to the whole's."""
    size = len(counts["edges"]) - 1
    groups = [
        Bins.of(counts, positive, slice(start, start + size))
        for start in range(0, len(counts["table"]), size)
    ]
    sizes = np.array([each.table[:, :2].sum(axis=0) for each in groups])
    # A group whose rows do not show is most likely empty, as (other) and (missing) usually are.
    shown_groups = np.flatnonzero([is_enough("rows", each.sizes.sum(), each.noise) for each in groups])
    if len(shown_groups) == 0:
        return groups
    hidden_rows = np.delete(sizes, shown_groups, axis=0).sum()
    hidden_noise = groups[0].noise * np.sqrt(2 * (len(groups) - len(shown_groups)))
    hidden_share = hidden_rows / whole.sizes.sum() if hidden_rows > VISIBLE * hidden_noise else 0
    wanted = whole.sizes * max(0, 1 - hidden_share)
    for side in (0, 1):
        own = sizes[shown_groups, side]
        shifts = nearest_with_total(own, np.ones(len(own)), wanted[side]) - own
        for at, shift in zip(shown_groups, shifts, strict=True):
            table = groups[at].table.copy()
            table[:, side] += shift / size
            groups[at] = dataclasses.replace(groups[at], table=table)
    return groups


def _group_keys(bins: Bins, rate: float, cutoffs: Sequence[float]) -> dict[str, object]:
    """Return a subgroup's figures.

    What is shown goes by the group's size and everyone's `rate`, so that it favours no high rate.
    """
    if not bins.is_visible:
        lines = [{"cutoff": each, **keyed(**dict.fromkeys(CUTOFF_FIGURES))} for each in cutoffs]
        return {"rows": None, **keyed(**dict.fromkeys(GROUP_FIGURES)), "cutoffs": lines}
    rows = bins.sizes.sum()
    figures = _group_figures(bins)
    expected = rows * np.array([1 - rate, rate])
    return {
        "rows": round(rows),
        **shown(bins, expected.min(), auroc=figures.pop("auroc")),
        **shown(bins, rows, **figures),
        "cutoffs": _cutoff_lines(bins, cutoffs, expected),
    }


def _cutoff_lines(bins: Bins, cutoffs: Sequence[float], sizes: np.ndarray) -> list[dict[str, object]]:
    """Return each cut-off's figures. `sizes` are those of the two classes, and decide what may be shown."""
    totals = bins.counts.sum(axis=1)
    lines = []
    for cutoff, above in zip(cutoffs, bins.flagged(cutoffs).swapaxes(0, 1), strict=True):
        below = totals - above
        flagged = above.sum(axis=1)
        cleared = below.sum(axis=1)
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


def _bands(bins: Bins, cutoffs: Sequence[float]) -> list[dict[str, object]]:
    """Return the rows, and their predicted and observed risks, in each band between the cut-offs."""
    ends = [0.0, *cutoffs, 1.0]
    lines = []
    within = -np.diff(bins.above(ends), axis=1)
    for (low, high), parts in zip(itertools.pairwise(ends), within.swapaxes(0, 1), strict=True):
        counts = parts[..., None] * bins.sliced
        rows = counts.sum(axis=(1, 2))
        is_visible = rows[0] > VISIBLE * np.hypot(*bins.deviations[:2])
        rows = rows * is_visible  # with no rows, the band's figures are None
        risks = (counts.sum(axis=2) * bins.risks.reshape(len(rows), -1)).sum(axis=1)
        events = counts[..., 1].sum(axis=1)
        # A band is about one bin, and so has one bin's noise.
        one_bin = dataclasses.replace(bins, table=bins.table[:1])
        figures = shown(one_bin, rows[0], predicted=ratio(risks, rows), observed=ratio(events, rows))
        lines.append({"from": low, "to": high, "rows": round(rows[0]) or None, **figures})
    return lines


def many_class_keys(counts: Mapping[str, Any], classes: Sequence[str]) -> dict[str, object]:
    """Return the report's figures for three classes or more, from `holdout_counts.by_class`."""
    table = np.array(counts["by_class"]["table"])  # classes x (wrong, right, the sum for the Brier score)
    deviation = np.max(counts["by_class"]["deviation"])
    rows_per_unit = counts["by_class"].get("rows_per_unit", 1.0)
    sizes = table[:, :2].sum(axis=1)
    seen = np.flatnonzero(sizes > VISIBLE * deviation)
    if len(seen) == 0:
        return dict(UNSCORED)
    cells = resampled(table[:, :2], deviation, rows_per_unit)
    rows = table[seen, :2].sum()
    recalls = ratio(cells[:, seen, 1], cells[:, seen].sum(axis=2)).clip(0, 1)
    brier = np.clip(1 + 2 * table[seen, 2].sum() / rows, 0, 2)
    # A row's score runs from 0 to 2, which bounds its spread.
    half = Z * np.sqrt(brier * (2 - brier) / rows + 6 * len(seen) * (deviation / rows) ** 2)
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
            auroc=_mean_auroc(counts["against_the_rest"], seen),
            brier=(brier, brier - half, min(2, brier + half)),
        ),
        **class_keys(classes, by_class, sizes.clip(min=0)),
    }


def _mean_auroc(against_the_rest: Sequence[Mapping[str, Any]], seen: np.ndarray) -> np.ndarray | None:
    """Return the mean of the `seen` classes' AUROCs against the rest, or None if it is not to be shown."""
    if not against_the_rest:
        return None
    ranked = [Bins.of(against_the_rest[at]) for at in seen]
    # The classes' errors average out, so it is their mean size that counts.
    mean_size = float(np.mean([each.sizes.min() for each in ranked]))
    if not is_enough("auroc", mean_size, ranked[0].noise / np.sqrt(len(ranked))):
        return None
    areas = np.array([bootstrap_interval(each.auroc()).clip(0, 1) for each in ranked])
    areas = areas[np.isfinite(areas).all(axis=1)]
    return areas.mean(axis=0) if len(areas) else None
