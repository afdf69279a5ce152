"""One decision, before any charge, on whether a one-file run is worth its budget."""

import numpy as np
import pandas as pd
import pytest
from one_table import OneTable, auroc, weights
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from pipeline.checks.association import RIDGE_PENALTIES, left_out_gini
from pipeline.survey.steps import SurveySteps

BOOSTED = """
from sklearn.ensemble import HistGradientBoostingClassifier

def boosted():
    return HistGradientBoostingClassifier(max_iter=2)
"""


@pytest.fixture
def user(tmp_path):
    return OneTable(tmp_path)


def wide(rows, columns, shift, seed=0):
    """The first five columns matter."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)).round(1)
    died = 0.8 * x[:, :5].sum(axis=1) - shift + rng.logistic(size=rows) > 0
    return pd.DataFrame(x).add_prefix("x").assign(died=died * 1)


@pytest.mark.parametrize("has_public_rows", [False, True])
def test_teachers_that_cannot_split_stop_the_run(user, has_public_rows):
    (user.folder / "teacher.py").write_text(BOOSTED)
    flags = {"teacher": f"{user.folder}/teacher.py:boosted", "nb_teachers": 60, "epsilon": 8}
    if has_public_rows:
        weights(500, seed=1).to_csv(user.folder / "pool.csv", index=False)
        flags |= {"public": user.folder / "pool.csv", "classes": "0,1"}
    said = user.stop(weights(1200), "pate", **flags)
    assert ("cannot split" in said, "--nb-teachers" in said) == (True, True), said


def test_pate_on_a_wide_table_stops_and_names_dpsgd(user):
    said = user.stop(wide(4000, 150, shift=1), "pate", epsilon=1)
    assert ("rows for" in said, "RunDPSGD" in said) == (True, True), said


def test_a_label_that_no_column_says_anything_about_stops_the_run(user):
    table = weights().assign(died=np.random.default_rng(7).integers(2, size=4000))
    assert "hardly predicted the label" in user.stop(table)
    assert user.report(table, anyway=True)["epsilon"] == 4


def test_a_wide_table_with_few_events_is_steady(user):
    table, new = wide(3000, 60, shift=3.5), wide(3000, 60, shift=3.5, seed=1)
    assert min(auroc(user.train(table, epsilon=1, draw=draw), new) for draw in range(3)) > 0.7


def test_a_run_that_passed_before_its_survey_is_not_judged_again(user, monkeypatch):
    from pipeline.gradient.checks import GradientChecks

    def too_noisy(checks, data):
        return None if checks.run.plan.files.survey.is_preview else "The noise would outweigh it."

    monkeypatch.setattr(GradientChecks, "too_noisy", too_noisy)
    assert user.report(weights())["epsilon"] == 4
    # Another run of the same survey has had no check yet, and its stop says what has been paid for.
    assert "Only the survey has been paid for" in user.stop(weights(), epsilon=5)


def test_more_rows_never_turn_a_pass_into_a_stop(user):
    table, passes = weights(3200).assign(died=lambda table: table.died * (table.index % 3 == 0)), []
    for rows in range(1000, 3201, 200):
        plan = user.plan(table[:rows], "pate", epsilon=1)
        (steps,) = SurveySteps([plan]).previewed_runs
        passes.append(steps.checks.too_noisy(steps.checks.training_rows) is None)
    assert passes == sorted(passes) and not passes[0] and passes[-1]


def test_the_labels_are_checked_after_a_survey_by_itself_too(user):
    table = weights().drop(columns="died")
    SurveySteps([user.plan(table, label="weight")]).pay(for_runs=False)
    assert "outside the range" in user.stop(table, label="weight", label_range="0,60")


def test_a_subgroup_that_the_noise_might_hide_is_settled_before_the_survey(user):
    table = weights().assign(group=np.where(np.arange(4000) % 40 == 0, "b", "a"))
    assert "so small" in user.stop(table, subgroups="group", epsilon=1)
    table["group"] = np.where(np.arange(4000) % 12 == 0, "b", "a")
    for draw in range(3):
        assert user.report(table, subgroups="group", epsilon=1, draw=draw)["subgroups"]


def test_an_only_feature_that_the_noise_might_hide_stops_before_the_survey(user):
    table = weights(2000).assign(
        word=lambda table: [f"kind {chr(97 + int(rank) // 140)}" for rank in table.weight.rank()]
    )
    assert "no column" in user.stop(table[["word", "died"]], epsilon=1)


def test_the_left_out_gini_is_that_of_models_which_never_saw_the_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 100))
    y = (x[:, :3].sum(axis=1) + rng.normal(size=300) > 0).astype(float)
    alphas = RIDGE_PENALTIES * x.var(axis=0).mean() * len(x)
    predicted = cross_val_predict(RidgeCV(alphas), x, y, cv=30)
    assert left_out_gini(x, y[:, None]) == pytest.approx(2 * roc_auc_score(y, predicted) - 1, abs=0.03)
    assert abs(left_out_gini(x, rng.permutation(y)[:, None])) < 0.2
