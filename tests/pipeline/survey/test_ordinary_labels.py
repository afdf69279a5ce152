"""Labels as users really have them give the right kind of model, and a report that is true of it."""

import numpy as np
import pandas as pd
import pytest
from one_table import OneTable, auroc, followed, weights
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score

from models import load_release
from pipeline.datasets.private_rows import PrivateData
from pipeline.privacy.units.clients import SimulatedClients
from pipeline.privacy.units.partition import partition
from pipeline.steps import NONE_HELD_OUT
from pipeline.storage.files import read_json

TIMED = {"label": "event", "time": "time", "horizon": 1825}


@pytest.fixture
def user(tmp_path):
    return OneTable(tmp_path)


def questionnaire(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {name: rng.integers(count, size=5000) for name, count in {"a": 4, "b": 2, "c": 3}.items()}
    )
    return table.assign(died=(0.6 * table.a + table.b + rng.logistic(size=5000) > 2.5) * 1)


@pytest.mark.parametrize("method", ["dpsgd", "pate"])
def test_equal_rows_are_units_of_their_own(user, method):
    release = user.train(questionnaire(0), method)
    real = auroc(release, questionnaire(1))
    assert real > 0.67
    assert read_json(release / "report.json")["auroc"] == pytest.approx(real, abs=0.05)


def test_removing_one_of_many_equal_rows_changes_one_shard_and_one_client():
    x, y = np.repeat(np.eye(3, dtype=np.float32), 100, axis=0), np.zeros(300, np.int64)
    whole, less = PrivateData.of(x, y), PrivateData.of(np.delete(x, 120, axis=0), y[1:])
    assert whole.counts() == (300, 300)
    for deal in (
        lambda rows: partition(rows.unit_hashes, rows.row_hashes, 10, seed=0),
        SimulatedClients(10, "iid", seed=0, nb_classes=2).rows,
    ):
        assert deal(whole).sizes.min() > 15
        assert sorted(deal(whole).sizes - deal(less).sizes) == [0] * 9 + [1]


def test_a_grade_from_zero_has_all_its_classes(user):
    table = weights().assign(
        died=lambda table: ((table.weight - 55) / 12 + table.index % 3 - 1).clip(0, 4).astype(int)
    )
    assert user.report(table)["classes"] == ["0", "1", "2", "3", "4"]
    assert len(user.steps.private.y) == len(table)


def test_noise_makes_up_no_class_and_no_range(user):
    surveys = user.surveys(weights(1500)[["age", "died"]], 300, epsilon=1)
    assert {(tuple(each.classes), each.is_quantity) for each in surveys} == {(("0", "1"), False)}


@pytest.mark.parametrize(("size", "mean"), [(0.5, 3), (2, 2.5), (100, 4)])
def test_a_count_is_a_number(user, size, mean):
    visits = np.random.default_rng(0).negative_binomial(size, size / (size + mean), 4000)
    assert all(each.is_quantity for each in user.surveys(weights().assign(died=visits), 10, epsilon=1))


def test_ten_even_classes_stay_classes(user):
    surveys = user.surveys(weights().assign(died=np.arange(4000) % 10), 10, epsilon=1)
    assert {(len(each.classes), each.is_quantity) for each in surveys} == {(10, False)}


def costs(seed):
    table = weights(12_000, seed).drop(columns="died")
    noise = np.random.default_rng([seed, 1]).normal(0, 1.6, len(table))
    return table.assign(cost=np.exp(3.5 + (table.weight - 80) / 30 + noise).round(2))


def test_a_long_tailed_label_keeps_its_mean_and_is_scored_as_it_is(user):
    release, new = user.train(costs(0), label="cost", epsilon=1), costs(1)
    predicted, report = load_release(release).predict(new), read_json(release / "report.json")
    assert predicted.mean() == pytest.approx(costs(0).cost.mean(), rel=0.1)
    assert report["r2_interval"][0] < r2_score(new.cost, predicted) < report["r2_interval"][1]
    assert report["r2"] < 0.1
    for name, truth in (("observed_mean", new.cost.mean()), ("predicted_mean", predicted.mean())):
        assert report[name] == pytest.approx(truth, rel=0.3)
        assert f'id="{name}"' in (release / "report.html").read_text()


GIVEAWAYS = {
    "a date of death": (weights, {}, lambda table: table.age.where(table.died == 1)),
    "the label's own copy": (
        weights,
        {"label": "weight", "ignore": "died"},
        lambda table: table.weight * 2.2,
    ),
    "days to death": (followed, TIMED, lambda table: table.time.where(table.event == 1)),
}


@pytest.mark.parametrize("case", GIVEAWAYS)
def test_a_column_that_gives_the_label_away_stops_the_run(user, case):
    rows, flags, leak = GIVEAWAYS[case]
    table = rows().assign(leak=leak)
    assert "--ignore leak" in user.stop(table, anyway=True, **flags)
    assert user.report(table, overrule="giveaway", **flags)["epsilon"] == 4


FOLLOW_UP_FAULTS = {
    "The censored need their follow-up": lambda table: table.assign(time=table.time.where(table.event == 1)),
    "Give each the time of its event": lambda table: table.assign(time=table.time.where(table.event == 0)),
    "Write 0 for each": lambda table: table.assign(event=table.event.map({1: "1", 0: ""})),
    "9999": lambda table: table.assign(time=table.time.where(table.event == 1, 9999)),
    "read as seconds": lambda table: table.assign(time=table.time.map("{} days".format)),
}


@pytest.mark.parametrize("message", FOLLOW_UP_FAULTS)
@pytest.mark.parametrize("may_drop", [False, True])
def test_follow_up_that_would_bias_every_risk_stops_the_run(user, message, may_drop):
    said = user.stop(FOLLOW_UP_FAULTS[message](followed()), drop_unknown_labels=may_drop, **TIMED)
    assert (message in said, "--drop-unknown-labels" in said) == (True, False), said


def test_times_that_are_missing_at_random_may_be_dropped(user):
    table = followed().assign(time=lambda table: table.time.mask(table.index % 7 == 0))
    assert user.report(table, drop_unknown_labels=True, **TIMED)["c_index"] > 0.65


def test_age_as_the_time_scale_is_late_entry_and_age_at_entry_alone_is_not(user):
    table = followed().rename(columns={"age": "age_at_entry"})
    by_age = table.assign(time=(table.age_at_entry + table.time / 365).round(2))
    assert "late entry" in user.stop(by_age, **TIMED | {"horizon": 85})
    assert user.report(table, **TIMED)["c_index"] > 0.65


def test_a_loans_time_beside_a_status_of_good_or_bad_is_no_follow_up(user):
    table = weights().rename(columns={"height": "Time", "died": "Status"})
    assert "time to an event" in user.stop(table, label="Status")
    assert (
        user.report(table.assign(Status=table.Status.map({0: "good", 1: "bad"})), label="Status")["auroc"]
        > 0.7
    )


def test_overruling_one_check_leaves_the_others(user):
    table = weights().rename(columns={"height": "time"})
    shuffled = table.assign(died=np.random.default_rng(0).permutation(table.died))
    assert "little better than chance" in user.stop(shuffled, overrule="follow-up")
    assert "must be one of" in user.stop(table, overrule="folow-up")
    assert user.report(table, overrule="Follow_up")["auroc"] > 0.7


def test_a_small_cohort_holds_nobody_out_and_says_so(user):
    report = user.report(weights(500), epsilon=1)
    assert ("holdout" in report["settings"], report["findings"]) == (False, [NONE_HELD_OUT])
    assert user.report(weights(500), epsilon=1, holdout=0.2)["settings"]["holdout"] == 0.2
    assert user.report(weights(seed=1), epsilon=1, name="larger")["auroc"] > 0.7


def test_a_student_of_many_classes_is_as_good_as_a_plain_fit_to_its_labels(user):
    rng = np.random.default_rng(0)
    kinds, centres = rng.integers(30, size=22_000), 2 * rng.normal(size=(30, 10))
    table = pd.DataFrame((centres[kinds] + rng.normal(size=(22_000, 10))).round(1)).add_prefix("x")
    table["kind"] = [f"{'bcdfgh'[kind // 5]}{'aeiou'[kind % 5]}n" for kind in kinds]
    release = user.train(table[2000:], "pate", label="kind", nb_teachers=100, epsilon=3, holdout=0)
    labels, pool = pd.read_csv(release / "labels.csv").dropna(), pd.read_csv(release / "made_up_rows.csv")
    plain = LogisticRegression(max_iter=300).fit(pool.fillna(0).loc[labels.iloc[:, 0]], labels.label)
    new = table[:2000]
    assert (
        np.mean(load_release(release).predict(new) == new.kind)
        > plain.score(new[pool.columns], new.kind) - 0.02
    )
