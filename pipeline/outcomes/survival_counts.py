"""Scoring a model of a time to an event on private units, by three noisy sums. The method is ours.

1. The rows that end in each interval, by event or by censoring, give the survival and the censoring curves.
2. Weighted by the inverse of the second, the rows are a risk score's at the horizon, and are counted as such.
3. Harrell's C is a half, plus the sum of each row's rank times its Gehan score, over the comparable pairs.
That is exact but for terms of the third order. The ranks and scores come from the first two sums.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.outcomes.base import Counts
from pipeline.outcomes.holdout_counts import Counter
from pipeline.outcomes.life_tables import KNOTS, FollowUp
from pipeline.outcomes.scores.bins import Bins, bootstrap_interval, ratio, resampled
from pipeline.outcomes.scores.intervals import LARGEST_ERRORS, Grouping, Z, keyed
from pipeline.outcomes.scores.noisy import GROUP_FIGURES, two_class_keys
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort

EXITS_SHARE, RISKS_SHARE = 0.2, 0.5
LEAST_FOLLOWED = 0.15  # so that a row is never worth more than about 7
LONGEST_TERM, APPROXIMATION = 0.6, 0.008  # of a row in the third sum, and the deviation that it adds to C


def survival_counts(
    risks: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
) -> Counts:
    counter, (times, events) = Counter.of(cohort, sums), FollowUp.of(cohort.y)
    is_known = events | (times == 1)
    lines = np.where(is_known & ~events, len(KNOTS) - 1, FollowUp(times, events).intervals[0])
    exits = counter.table(lines, len(KNOTS), events, 0 * times + 0.5, sums, EXITS_SHARE, (1, 1, 1e-3))
    table = np.array(exits["table"])[:, :2]
    followed = np.minimum.accumulate(
        np.nan_to_num(survival_of(table[:, ::-1]), nan=1).clip(LEAST_FOLLOWED, 1)
    )
    weights = is_known / np.interp(times, KNOTS, followed)
    counts = counter.weighted(weights, 1 / followed[-1]).by_risk(
        risks, events, groupings, sums.part(RISKS_SHARE)
    )

    bins, rows = Bins.of(counts), max(1.0, table.sum())
    ended = np.append(0, table[:-1].sum(axis=1).cumsum()) / rows
    died = np.append(0, table[:-1, 1].cumsum()) / rows
    sizes = np.repeat(bins.cleaned.sum(axis=1), bins.risks.shape[2]) + 1e-9
    ranks = np.interp(risks, bins.risks[0].ravel(), (sizes.cumsum() - sizes / 2) / sizes.sum())
    compared = events * (1 - np.interp(times, KNOTS, ended))
    guess = float(np.nan_to_num(bins.auroc()[0], nan=0.5).clip(0.4, 0.9)) - 0.03
    terms = (ranks - 0.5) * (compared - np.interp(times, KNOTS, died)) - (guess - 0.5) * compared
    total, noise = counter.total(terms, LONGEST_TERM, sums.rest())
    pairs = max(noise, float(table[:-1, 1] @ (1 - (ended[1:] + ended[:-1]) / 2)))
    error = np.linalg.norm([noise / pairs, 0.25 * np.sqrt(exits["rows_per_unit"] / pairs), APPROXIMATION])
    return {**counts, "exits": exits, "c_index": [guess + total / pairs, float(error)]}


def survival_of(table: np.ndarray) -> np.ndarray:
    """At each knot, by the actuarial method. The table's last axes are intervals x (censored, events)."""
    at_risk = np.flip(np.flip(table.sum(axis=-1), -1).cumsum(axis=-1), -1) - table[..., 0] / 2
    steps = 1 - ratio(table[..., 1], at_risk)[..., :-1]
    return np.concatenate([np.ones_like(steps[..., :1]), steps.cumprod(axis=-1)], axis=-1)


def counted_keys(counts: Counts) -> tuple[dict[str, Any], np.ndarray] | None:
    """The figures, and the survival at each knot with its limits. None if the noise hides the rows."""
    if not (bins := Bins.of(counts)).is_visible:
        return None
    found = two_class_keys(bins, counts, ("", "event"), 1, ())
    exits = counts["exits"]
    index, error = counts["c_index"]
    tables = resampled(np.array(exits["table"])[:, :2], exits["deviation"][:2], exits["rows_per_unit"])
    kept = [*keyed(**dict.fromkeys(GROUP_FIGURES)), "calibration", "subgroups"]
    for group in found["subgroups"]:
        del group["cutoffs"]
    estimate = np.clip([index, index - Z * error, index + Z * error], 0, 1)
    # The error comes from the counts and the noise alone. A rank has a deviation of about 0.3.
    is_shown = error <= 0.3 * LARGEST_ERRORS["c_index"]
    figures = (
        {name: found[name] for name in kept}
        | keyed(c_index=estimate if is_shown else None)
        | {"scored_rows": round(bins.sizes.sum())}
    )
    return figures, np.minimum.accumulate(
        np.nan_to_num(bootstrap_interval(survival_of(tables))).clip(0, 1), axis=1
    )
