"""A scorecard's curves show their doubt, and weights.csv agrees with them."""

import numpy as np
import pandas as pd
import pytest
from workspace import patients


@pytest.fixture
def study(clinic):
    del clinic.defaults["nb_teachers"]
    patients(10_000, 5000).to_csv("patients.csv", index=False)
    return clinic


@pytest.mark.parametrize(
    "flags",
    [{"task": "RunDPSGD"}, {"aggregator": "soft", "nb_teachers": 200}, {"nb_teachers": 200, "epsilon": 3}],
)
def test_a_column_with_no_effect_is_marked_and_a_strong_one_is_not(study, flags):
    release = study.run(**{"epsilon": 1, "insecure_noise_seed": 0} | flags)
    curves = pd.read_csv(release / "curves.csv")
    effects = curves.groupby("column").effect.first()
    assert (effects["age"], effects["income"], effects["crp"]) == ("clear", "unclear", "unclear")
    assert (curves.low <= curves.points).all() and (curves.points <= curves.high).all()
    assert (release / "report.html").read_text().count("cannot be told from none") == sum(
        effects == "unclear"
    )


def test_bands_cover_the_fit_with_no_noise(study):
    def curves(**flags):
        return pd.read_csv(study.run("RunDPSGD", **flags) / "curves.csv")

    exact = curves(epsilon=1000, insecure_noise_seed=0).points
    noisy = [curves(epsilon=1, insecure_noise_seed=seed) for seed in range(3)]
    assert np.mean([(each.low <= exact) & (exact <= each.high) for each in noisy]) > 0.8


@pytest.mark.parametrize("event", ["Sick", "Well"])
def test_each_weight_is_a_step_of_the_scorecard(study, event):
    release = study.run("RunDPSGD", positive=event)
    weights, card = pd.read_csv(release / "weights.csv"), pd.read_csv(release / "scorecard.csv")
    assert weights.columns[2] == f"log_odds_{event}"
    steps = weights[weights.feature.str.startswith("age")].iloc[:, 2]
    assert steps.tolist() == pytest.approx(np.diff(card[card.column == "age"].points[:-1]), abs=1e-4)
