"""Figures from noisy counts are unbiased, their intervals hold, and noise is not shown as a finding."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from pipeline.outcomes.number import Number
from pipeline.outcomes.parts.metrics.base import ReportOptions
from pipeline.outcomes.risk import Risk
from pipeline.outcomes.scores.intervals import Grouping, is_too_few
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort, Partition


def assessed(outcome, outputs, y, seed, sizes=None, groupings=(), mu=0.268):
    units = Partition(
        np.arange(len(y)), np.arange(len(y) + 1) if sizes is None else np.append(0, sizes.cumsum())
    )
    sums = NoisySums(mu, NoiseSource.insecure(seed))
    counts = outcome.metrics.noisy_counts(outputs, Cohort(units, y, sizes is not None), groupings, sums)
    return outcome.metrics.assess_counts(counts, ReportOptions()).keys


def scored(rng, odds):
    return np.column_stack([expit(-odds), expit(odds)]), (rng.random(len(odds)) < expit(odds)).astype(
        np.int64
    )


@pytest.mark.parametrize("positive", [0, 1])
def test_the_auroc_is_unbiased_and_its_interval_covers(positive):
    rng = np.random.default_rng(positive)
    outputs, y = scored(rng, rng.normal(-2.5, 1.2, 200_000))
    truth, draws = roc_auc_score(y, outputs[:, 1]), rng.integers(len(y), size=(60, 1000))
    found = [
        assessed(Risk(("a", "b"), positive), outputs[rows], y[rows], at) for at, rows in enumerate(draws)
    ]
    assert np.mean([each["auroc"] for each in found]) == pytest.approx(truth, abs=0.01)
    assert np.mean([low <= truth <= high for low, high in (each["auroc_interval"] for each in found)]) >= 0.88


def test_people_who_come_often_are_not_clipped_out_of_the_auroc():
    rng, errors = np.random.default_rng(0), []
    for seed in range(40):
        sizes = rng.geometric(0.7, 3000)
        outputs, y = scored(rng, np.repeat(0.6 * sizes, sizes) + rng.normal(-3.4, 0.4, sizes.sum()))
        errors.append(
            assessed(Risk(("a", "b"), 1), outputs, y, seed, sizes)["auroc"] - roc_auc_score(y, outputs[:, 1])
        )
    assert abs(np.mean(errors)) < 0.012


def test_a_small_group_is_named_and_gets_no_figures():
    rng = np.random.default_rng(0)
    outputs, y = scored(rng, rng.normal(-2.5, 1.2, 20_000))
    groups = Grouping("sex", ["f", "m", "(other)", "(missing)"], (np.arange(len(y)) >= 200).astype(int))
    for seed in range(8):
        women, men, *rest = assessed(Risk(("a", "b"), 1), outputs, y, seed, groupings=[groups])["subgroups"]
        assert (women["value"], women["auroc"], women["cutoffs"][3]["sensitivity"]) == ("f", None, None)
        assert men["predicted_rate_interval"][0] < men["predicted_rate"] == pytest.approx(y.mean(), abs=0.01)
        assert [each["value"] for each in rest] == ["(other)", "(missing)"]


def test_r2_of_a_skewed_label_is_close():
    rng, days, errors = np.random.default_rng(0), Number(0, 100), []
    for seed in range(40):
        means = rng.choice([4.0, 7, 13], 2000)
        truth = rng.gamma(4, means / 4)
        keys = assessed(days, days.range.rescaled(means)[:, None], days.range.rescaled(truth), seed)
        errors.append(keys["r2"] - r2_score(truth, means))
    assert abs(np.mean(errors)) < 0.02 and np.std(errors) < 0.05


def test_whether_an_auroc_is_shown_does_not_depend_on_its_draw():
    """With about 25 events only some draws are shown, and those must not be the lucky ones."""
    rng = np.random.default_rng(0)
    outputs, y = scored(rng, rng.normal(-3.2, 1.5, 200_000))
    draws = rng.integers(len(y), size=(120, 330))
    found = [assessed(Risk(("a", "b"), 1), outputs[rows], y[rows], at) for at, rows in enumerate(draws)]
    shown = [each["auroc"] for each in found if not is_too_few("auroc", each["auroc_interval"], "holdout")]
    assert 10 < len(shown) < 110
    assert np.mean(shown) == pytest.approx(roc_auc_score(y, outputs[:, 1]), abs=0.04)


def test_subgroups_rates_agree_with_the_whole():
    rng = np.random.default_rng(0)
    outputs, y = scored(rng, rng.normal(-3.8, 1.2, 3600))
    groups = Grouping("band", [*"abcde", "(other)", "(missing)"], np.arange(len(y)) % 5)
    for seed in range(8):
        keys = assessed(Risk(("a", "b"), 1), outputs, y, seed, groupings=[groups])
        rates, rows = ([each[key] for each in keys["subgroups"][:5]] for key in ("observed_rate", "rows"))
        assert np.average(rates, weights=rows) == pytest.approx(keys["observed_rate"], abs=0.002)
