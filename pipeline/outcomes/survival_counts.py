"""Scoring a model of a time to an event on private units, by three noisy sums. The method is ours.

1. The rows that end in each interval, by event or by censoring, give the survival and the censoring curves.
2. Weighted by the inverse of the second, the rows are a risk score's at the horizon, and are counted as such.
3. Harrell's C is a half, plus the sum of each row's rank times its Gehan score, over the comparable pairs.
That is exact but for terms of the third order. The ranks and scores come from the first two sums.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.outcomes.holdout_counts import Counter, Counts, CountTable
from pipeline.outcomes.life_tables import KNOTS, FollowUp
from pipeline.outcomes.scores.bins import Bins, bootstrap_interval, ratio, resampled
from pipeline.outcomes.scores.intervals import LARGEST_ERRORS, Grouping, Z, keyed
from pipeline.outcomes.scores.noisy import GROUP_FIGURES, two_class_keys
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort

EXITS_SHARE = 0.2  # of the cost, for the first sum
RISKS_SHARE = 0.5  # for the second. The third has the rest
LEAST_FOLLOWED = 0.15  # so that a row is never worth more than about 7
LONGEST_TERM = 0.6  # of a row in the third sum
APPROXIMATION = 0.008  # the deviation that the third sum's approximation adds to C


def survival_counts(
    risks: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
) -> Counts:
    """Take the three noisy sums. `risks` holds each row's predicted risk by the horizon."""
    counter = Counter.of(cohort, sums)
    follow_up = FollowUp.of(cohort.y)
    times, events = follow_up
    is_known = events | (times == 1)

    # There is a line for each interval, and a last one for the rows that reach the horizon with no event.
    last_interval, _ = follow_up.intervals
    lines = np.where(is_known & ~events, len(KNOTS) - 1, last_interval)
    exits = counter.table(lines, len(KNOTS), events, 0 * times + 0.5, sums, EXITS_SHARE, (1, 1, 1e-3))
    table = np.array(exits["table"])[:, :2]

    uncensored = np.nan_to_num(survival_of(table[:, ::-1]), nan=1)
    followed = np.minimum.accumulate(uncensored.clip(LEAST_FOLLOWED, 1))
    weighted = counter.weighted(is_known / np.interp(times, KNOTS, followed), 1 / followed[-1])
    counts = weighted.by_risk(risks, events, groupings, sums.part(RISKS_SHARE))

    c_index = _noisy_c_index(risks, follow_up, exits, Bins.of(counts), counter, sums.rest())
    return {**counts, "exits": exits, "c_index": c_index}


def _noisy_c_index(
    risks: np.ndarray, follow_up: FollowUp, exits: CountTable, bins: Bins, counter: Counter, sums: NoisySums
) -> list[float]:
    """Return Harrell's C and its standard error, by the third sum, which corrects a guess from the AUROC."""
    times, events = follow_up
    table = np.array(exits["table"])[:, :2]
    rows = max(1.0, table.sum())
    ended = np.append(0, table[:-1].sum(axis=1).cumsum()) / rows
    died = np.append(0, table[:-1, 1].cumsum()) / rows
    sizes = np.repeat(bins.cleaned.sum(axis=1), bins.risks.shape[2]) + 1e-9
    ranks = np.interp(risks, bins.risks[0].ravel(), (sizes.cumsum() - sizes / 2) / sizes.sum())
    compared = events * (1 - np.interp(times, KNOTS, ended))
    gehan_scores = compared - np.interp(times, KNOTS, died)
    guess = float(np.nan_to_num(bins.auroc()[0], nan=0.5).clip(0.4, 0.9)) - 0.03
    terms = (ranks - 0.5) * gehan_scores - (guess - 0.5) * compared
    total, noise = counter.total(terms, LONGEST_TERM, sums)
    pairs = max(noise, float(table[:-1, 1] @ (1 - (ended[1:] + ended[:-1]) / 2)))
    error = np.linalg.norm([noise / pairs, 0.25 * np.sqrt(exits["rows_per_unit"] / pairs), APPROXIMATION])
    return [guess + total / pairs, float(error)]


def survival_of(table: np.ndarray) -> np.ndarray:
    """Return the survival at each knot, by the actuarial method.

    The table's last two axes are intervals x (censored, events).
    """
    at_risk = np.flip(np.flip(table.sum(axis=-1), -1).cumsum(axis=-1), -1) - table[..., 0] / 2
    steps = 1 - ratio(table[..., 1], at_risk)[..., :-1]
    return np.concatenate([np.ones_like(steps[..., :1]), steps.cumprod(axis=-1)], axis=-1)


def counted_keys(counts: Counts) -> tuple[dict[str, object], np.ndarray] | None:
    """Return the report's figures and the survival curve, or None if the noise hides the rows.

    The curve is (estimate, low, high) x knots.
    """
    bins = Bins.of(counts)
    if not bins.is_visible:
        return None
    at_horizon = two_class_keys(bins, counts, ("", "event"), 1, ())
    for group in at_horizon["subgroups"]:
        del group["cutoffs"]
    kept = [*keyed(**dict.fromkeys(GROUP_FIGURES)), "calibration", "subgroups"]
    figures = {name: at_horizon[name] for name in kept}

    index, error = counts["c_index"]
    estimate = np.clip([index, index - Z * error, index + Z * error], 0, 1)
    # The error comes from the counts and the noise alone. A rank has a deviation of about 0.3.
    is_shown = error <= 0.3 * LARGEST_ERRORS["c_index"]
    figures |= keyed(c_index=estimate if is_shown else None)
    figures["scored_rows"] = round(bins.sizes.sum())

    exits = counts["exits"]
    tables = resampled(np.array(exits["table"])[:, :2], exits["deviation"][:2], exits["rows_per_unit"])
    survival = np.nan_to_num(bootstrap_interval(survival_of(tables))).clip(0, 1)
    return figures, np.minimum.accumulate(survival, axis=1)
