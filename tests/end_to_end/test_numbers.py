"""Labels that are numbers, through every command."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, r2_score
from workspace import build, patients, read_csv

import tasks
from models import DPSGDRegressor, PATERegressor, load_release
from pipeline.storage.files import read_json


def stays(first, people):
    """The best R² is about 0.8."""
    table = patients(first, people).drop(columns="diagnosis")
    noise = np.random.default_rng(first).normal(0, 1.6, people)
    return table.assign(days=(4 + table.age / 8 + 4 * table.smoker + noise).round(1))


@pytest.fixture
def ward(clinic):
    clinic.table, clinic.test = stays(0, 2000), stays(9000, 400)
    clinic.table.to_csv(clinic.defaults["private"], index=False)
    clinic.test.to_csv(clinic.defaults["test"], index=False)
    stays(5000, 300).drop(columns="days").to_csv(clinic.defaults["public"], index=False)
    del clinic.defaults["nb_teachers"]
    clinic.defaults |= {"label": "days", "label_range": "0,40", "epsilon": 5}
    return clinic


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("RunPATE", {"nb_teachers": 100}),
        ("RunPATE", {"nb_teachers": 50, "teacher": "random-forest", "student": "gradient-boosting"}),
        ("RunDPSGD", {}),
        ("RunDPSGD", {"optimizer": "adam", "model": "mlp"}),
        ("RunFederated", {"expected_clients": 2000, "rounds": 25, "server_learning_rate": 2}),
    ],
)
def test_every_method_predicts_a_number_and_reports_what_predict_gives(ward, task, flags):
    pytest.importorskip("onnxruntime")
    release = ward.run(task, **flags)
    report = read_json(release / "report.json")
    assert build(tasks.Predict(release=release, data=ward.defaults["test"], out="out.csv"))
    lines, truth = read_csv("out.csv"), ward.test.days
    assert list(lines[0]) == ["row", "patient_id", "prediction"]
    predicted = [float(line["prediction"]) for line in lines]
    assert report["r2"] == pytest.approx(r2_score(truth, predicted), abs=1e-4)
    assert report["mae"] == pytest.approx(mean_absolute_error(truth, predicted), abs=1e-4)
    assert report["mae_baseline"] == pytest.approx((truth - truth.median()).abs().mean(), abs=1e-4)
    assert report["r2"] > 0.6
    assert (report["accuracy"], report["beats_baseline"], report["label_range"]) == (None, True, [0, 40])
    assert "<svg" in (release / "report.html").read_text()

    import onnxruntime

    assert build(tasks.Export(release=release, out="model.onnx"))
    session, rows = onnxruntime.InferenceSession("model.onnx"), pd.read_csv(ward.defaults["test"], dtype=str)
    feed = {
        each.name: rows[[each.name]].to_numpy(object if "string" in each.type else "float32")
        for each in session.get_inputs()
    }
    np.testing.assert_allclose(session.run(["prediction"], feed)[0].ravel(), predicted, atol=1e-3)


def test_the_scorecard_is_in_the_labels_unit(ward):
    lines = read_csv(ward.run("RunDPSGD") / "scorecard.csv")
    points = [float(line["points"]) for line in lines if line["column"] == "age"]
    assert points[-2] - points[0] == pytest.approx(69 / 8, abs=1.5)


def test_the_holdout_agrees_with_the_test_rows_on_a_skewed_label(ward):
    for side, first, people in (("private", 0, 4000), ("test", 9000, 3000)):
        table = stays(first, people)
        long_stays = np.random.default_rng(people).exponential(12, people) * (table.patient_id % 12 == 0)
        table.assign(days=table.days + long_stays).to_csv(ward.defaults[side], index=False)
    release, test = ward.run("RunDPSGD", holdout=0.4, epsilon=1), pd.read_csv(ward.defaults["test"])
    report, predicted = read_json(release / "report.json"), load_release(release).predict(test)
    assert report["scored_on"] == "holdout"
    low, high = report["r2_interval"]
    assert low < r2_score(test.days, predicted) < high < low + 0.4


@pytest.mark.parametrize("flags", [{}, {"classes": "1,2,3"}])
def test_a_quantity_gets_the_range_suggested_first(ward, capsys, flags):
    message = ward.error(capsys, "RunDPSGD", label_range=None, **flags)
    assert "--label-range" in message
    assert "--drop-unknown-labels" not in message.partition("--label-range")[0]


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("RunDPSGD", {"label_range": "40,0"}, "low end below its high end"),
        ("RunDPSGD", {"label_range": "40"}, "two numbers"),
        ("RunDPSGD", {"label_range": "100,200"}, "outside the range"),
        ("RunDPSGD", {"classes": "a,b"}, "Give one of them"),
        ("RunDPSGD", {"subgroups": "ward"}, "not a number"),
        ("RunPATE", {"aggregator": "gnmax"}, "needs --aggregator soft"),
    ],
)
def test_mistakes_with_a_range_cost_nothing(ward, capsys, task, flags, message):
    assert message in ward.error(capsys, task, **flags)


def test_one_label_far_past_the_range_hardly_moves_the_model(ward):
    means = []
    for draw, days in enumerate((40, 1e6)):
        ward.table.loc[0, "days"] = days
        ward.table.to_csv(ward.defaults["private"], index=False)
        means.append(load_release(ward.run("RunDPSGD", draw=draw)).predict(ward.test).mean())
    assert means[1] == pytest.approx(means[0], rel=0.02)


def test_a_schemas_number_row_makes_a_regression(ward):
    rows = ["column,type,min,max", "age,number,18,90", "smoker,boolean,,", "days,number,0,40"]
    (ward.folder / "schema.csv").write_text("\n".join(rows))
    assert ward.report(task="RunDPSGD", schema="schema.csv", label_range=None, public=None)["r2"] > 0.7


def test_compare_judges_by_r2(ward):
    del ward.defaults["epsilon"]
    folder = ward.run("Compare", epsilons="5", nb_teachers=100)
    assert [float(line["r2"]) > 0.6 for line in read_csv(folder / "comparison.csv")] == [True, True]


@pytest.mark.parametrize(("kind", "task"), [(DPSGDRegressor, "RunDPSGD"), (PATERegressor, "RunPATE")])
def test_a_regressor_shares_the_commands_draw(ward, kind, task):
    release = ward.run(task, name="ward")
    private, public, test = (pd.read_csv(ward.defaults[side]) for side in ("private", "public", "test"))
    model = kind(name="ward", label_range=(0, 40), epsilon=5, unit="patient_id")
    model.fit(private.drop(columns="days"), private.days, public=public)
    assert len(ward.entries()) == 1
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.predict(test), load_release(release).predict(test), atol=1e-5)
    assert model.score(test, test.days) == pytest.approx(read_json(release / "report.json")["r2"], abs=1e-4)
