"""A time to an event: exact scores against scikit-survival's, users' files, and whole runs."""

import numpy as np
import pandas as pd
import pytest
from workspace import build, files_in, patients, read_csv

import tasks
from models import DPSGDSurvival, PATESurvival, load_release
from pipeline.outcomes.parts.metrics.base import ReportOptions
from pipeline.outcomes.survival import Survival
from pipeline.outcomes.survival_labels import survival_labels
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort, Partition
from pipeline.storage.files import read_json


def log_hazards(table):
    return (table.age - 55) / 25 + 0.8 * table.smoker - 0.3


def cohort(first, people):
    """Whole days, so that times tie. The hazard falls, and about half are censored."""
    table = patients(first, people).drop(columns=["diagnosis", "seen", "crp"])
    rng = np.random.default_rng(first)
    event = 1500 * (rng.exponential(size=people) / np.exp(log_hazards(table))) ** 1.3
    lost = rng.uniform(0, 2500, people)
    return table.assign(time=np.minimum(event, lost).round(), event=(event < lost).astype(int))


def true_risks(table, time):
    return -np.expm1(-np.exp(log_hazards(table)) * (time / 1500) ** (1 / 1.3))


def risks_of(release, table):
    return 1 - load_release(release).predict_survival_function(table, return_array=True)[:, -1]


def labels_of(table, horizon=1000):
    return survival_labels(table.time.to_numpy() / horizon, table.event.to_numpy() == 1)


@pytest.fixture
def study(clinic):
    clinic.table, clinic.test = cohort(0, 3000), cohort(5000, 800)
    clinic.table.to_csv("patients.csv", index=False)
    clinic.test.to_csv("holdout.csv", index=False)
    cohort(9000, 300).drop(columns=["time", "event"]).to_csv("unlabelled.csv", index=False)
    del clinic.defaults["nb_teachers"]
    clinic.defaults |= {"label": "event", "time": "time", "horizon": 1000, "epsilon": 4}
    return clinic


def test_exact_scores_are_those_of_scikit_survival_and_lifelines():
    table = cohort(0, 500)
    keys = (
        Survival(1000)
        .metrics.assess(log_hazards(table).to_numpy()[:, None].round(1), labels_of(table), ReportOptions())
        .keys
    )
    # From concordance_index_censored, cumulative_dynamic_auc, brier_score and KaplanMeierFitter, on these
    # rows.
    expected = {"c_index": 0.7223289, "auroc": 0.8189217, "brier": 0.19085615, "observed_rate": 0.50813737}
    assert {name: keys[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_noisy_scores_are_close_and_their_intervals_cover():
    outcome, table, found = Survival(1000), cohort(0, 60_000), []
    outputs, y = log_hazards(table).to_numpy()[:, None] - 0.3, labels_of(table)
    to_the_horizon = survival_labels(y["time"].clip(max=1), y["event"] & (y["time"] <= 1))
    truth = outcome.metrics.assess(outputs, to_the_horizon, ReportOptions()).keys
    for seed, rows in enumerate(np.arange(60_000).reshape(30, -1)):
        units = Partition(np.arange(2000), np.arange(2001))
        sums = NoisySums(0.268, NoiseSource.insecure(seed))
        found.append(
            outcome.metrics.assess_counts(
                outcome.metrics.noisy_counts(outputs[rows], Cohort(units, y[rows], False), (), sums),
                ReportOptions(),
            ).keys
        )
    for name in ("c_index", "auroc", "brier", "observed_rate"):
        assert np.mean([each[name] for each in found]) == pytest.approx(truth[name], abs=0.015), name
        assert (
            np.mean(
                [each[f"{name}_interval"][0] <= truth[name] <= each[f"{name}_interval"][1] for each in found]
            )
            > 0.8
        ), name


def test_risks_are_right_at_any_time_and_can_be_worked_out_by_hand(study, capsys):
    release = study.run("RunDPSGD", subgroups="smoker")
    assert build(tasks.Predict(release=release, data="holdout.csv", at="250,1000", out="risks.csv"))
    found = pd.read_csv("risks.csv")
    for time in (250, 1000):
        assert np.abs(found[f"risk_{time}"] - true_risks(study.test, time)).mean() < 0.04
    card, row = pd.read_csv(release / "scorecard.csv").fillna(""), study.test.iloc[0]
    total = card.points[0] + card[(card.column == "ward") & (card.value == row.ward.lower())].points.sum()
    for name in ("age", "income", "smoker"):
        own = card[card.column == name][:-1]
        total += np.interp(float(row[name]), own.value.astype(float), own.points)
    baseline = pd.read_csv(release / "baseline_survival.csv", index_col="time").survival
    assert 1 - baseline[250] ** np.exp(total) == pytest.approx(found.risk_250[0], abs=1e-4)

    report = read_json(release / "report.json")
    low, high = report["kaplan_meier"][-1]["survival_interval"]
    assert low < 1 - true_risks(study.table, 1000).mean() < high < low + 0.15
    assert [group["value"] for group in report["subgroups"]] == ["0", "1"]
    assert not build(tasks.Predict(release=release, data="holdout.csv", at=1001))
    assert "horizon of 1000" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [{"task": "RunDPSGD"}, {"student": "random-forest", "aggregator": "soft"}])
def test_one_file_is_enough(study, flags):
    release = study.run(public=None, test=None, subgroups="smoker", **flags)
    report = read_json(release / "report.json")
    assert (report["scored_on"], report["c_index"]) == ("holdout", pytest.approx(0.7, abs=0.07))
    assert "time" not in [line["column"] for line in read_csv(release / "schema.csv")]
    assert risks_of(release, study.test).mean() == pytest.approx(
        true_risks(study.test, 1000).mean(), abs=0.05
    )


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        (("No", "YES"), {}),
        ((False, True), {}),
        ((1, 2), {"positive": 2}),
        (("0:LIVING", "1:DECEASED"), {"positive": "1:Deceased"}),
        ((1, 0), {"positive": 0}),
    ],
)
def test_any_coding_of_the_status_gives_the_same_model(study, values, flags):
    seeded = {"insecure_noise_seed": 0, "test": None}
    clean = files_in(study.run("RunDPSGD", **seeded))
    study.table.assign(event=np.array(values)[study.table.event]).to_csv("patients.csv", index=False)
    assert files_in(study.run("RunDPSGD", **seeded, **flags))["scorecard.csv"] == clean["scorecard.csv"]


def changed(**columns):
    return lambda table: table.assign(**columns)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (changed(event=lambda rows: rows.event + 1), {}, "values 1, 2. Name the one"),
        (changed(censored=lambda rows: 1 - rows.event), {"label": "censored"}, "--positive"),
        (changed(event=lambda rows: rows.event.mask(rows.index == 7, 2)), {}, "Competing risks"),
        (
            changed(event=lambda rows: rows.event.mask(rows.index == 7, 2)),
            {"positive": 1},
            "--others-censored",
        ),
        (changed(event=lambda rows: rows.event.mask(rows.index == 7)), {}, "status is blank in line 9"),
        (changed(time=lambda rows: rows.time.mask(rows.index == 7, -3)), {}, "time is negative in line 9"),
        (changed(time=lambda rows: rows.time.mask(rows.index == 7)), {}, "time '' in line 9"),
        (changed(time=lambda rows: rows.time.mask(rows.index == 7)), {"public": None}, "time '' in line 9"),
        (changed(), {"horizon": 3}, "Nearly no event"),
        (changed(time=lambda rows: rows.time / 365), {}, "Nobody in"),
        (changed(), {"horizon": None}, "needs both"),
        (changed(tstart=5), {}, "late entry"),
        (changed(), {"time": "start,stop"}, "Late entry"),
        (changed(), {"time": None, "horizon": None, "classes": "0,1"}, "--label event --time time"),
        (changed(), {"time": None, "horizon": None, "public": None}, "--label event --time time"),
        (
            changed(),
            {"time": None, "horizon": None, "label": "time", "label_range": "0,2500"},
            "censored as events",
        ),
    ],
)
def test_a_file_that_would_be_misread_stops_before_the_charge(study, capsys, change, flags, message):
    change(study.table).to_csv("patients.csv", index=False)
    assert message in study.error(capsys, "RunDPSGD", test=None, **flags)


def test_a_third_status_that_is_censoring_leaves_no_trace(study):
    seeded = {"insecure_noise_seed": 0, "positive": 1}
    clean = files_in(study.run("RunDPSGD", **seeded))
    study.table.assign(
        event=study.table.event.replace(0, 9).mask(study.table.event.eq(0) & (study.table.age > 50), 0)
    ).to_csv("patients.csv", index=False)
    assert files_in(study.run("RunDPSGD", **seeded, others_censored=True)) == clean


@pytest.mark.parametrize("kind", [DPSGDSurvival, PATESurvival])
def test_the_estimators_take_what_scikit_survival_does(study, kind):
    x, test = (each[["age", "smoker", "income"]] for each in (study.table, study.test))
    y = np.rec.fromarrays([study.table.event == 1, study.table.time], names="status,days")
    model = kind(name="cohort", horizon=1000, epsilon=4).fit(x, y)
    assert (
        model.score(test, study.test[["time", "event"]])
        == model.score(test, study.test[["event", "time"]].to_numpy())
        > 0.66
    )
    first, second, *_ = model.predict_survival_function(test)
    assert (first(0), first(1000) ** np.exp(np.diff(model.predict(test)[:2])[0])) == pytest.approx(
        (1, second(1000))
    )
    assert model.predict_survival_function(test, return_array=True).shape == (800, len(model.unique_times_))
    hazard = model.predict_cumulative_hazard_function(test)[0]
    assert hazard([0, 333, 1000]) == pytest.approx(-np.log(first([0, 333, 1000])))
    assert model.predict_cumulative_hazard_function(test, return_array=True)[0] == pytest.approx(hazard.y)
    with pytest.raises(ValueError, match="horizon"):
        first(1001)
    with pytest.raises(ValueError, match="`horizon`"):
        kind(name="cohort").fit(x, y)


@pytest.mark.parametrize("epsilon", [None, 4])
def test_evaluate_fits_the_baseline_of_a_sicker_cohort(study, epsilon):
    sicker = cohort(20_000, 3000)
    sicker.assign(time=sicker.time / 2).to_csv("sicker.csv", index=False)
    assert build(
        tasks.Evaluate(
            release=study.run("RunDPSGD"), data="sicker.csv", out="out", recalibrate=True, epsilon=epsilon
        )
    )
    assert "too low" in read_json(study.folder / "out/report.json")["findings"][0]
    assert np.abs(risks_of("out/release", sicker) - true_risks(sicker, 2000)).mean() < 0.04


def test_teachers_of_a_stated_mechanism_still_vote_by_risk(study):
    stated = {"aggregator": "gnmax", "sigma2": 8, "queries": 50, "epsilon": None, "nb_teachers": 20}
    stated["calibration_share"] = 0.2
    counts = np.load(study.run("CountVotes", **stated) / "vote_counts.npy")
    pool = pd.read_csv("unlabelled.csv")
    assert np.corrcoef(counts[:, 1], log_hazards(pool))[0, 1] > 0.7
