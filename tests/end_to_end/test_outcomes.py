"""Each outcome through each method, the estimators, Export and a study. A new outcome adds one line here."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from workspace import build, patients

import models
import tasks
from pipeline.outcomes import KINDS
from pipeline.storage.files import read_json


class Case(NamedTuple):
    labels: Callable  # of a table of patients
    flags: dict
    estimator: str
    measure: str
    score: Callable  # of the test rows and Predict's table, by independent code
    least: float


def severity(table):
    return (table.age - 20) / 10 + 2 * table.smoker


def harrells_c(rows, risks):
    days, events = rows.days.to_numpy()[:, None], rows.diagnosis.to_numpy()[:, None] == 1
    comparable = events & ((days < days.T) | (days == days.T) & ~events.T)
    return (np.sign(risks[:, None] - risks)[comparable].mean() + 1) / 2


CASES = {
    "Risk": Case(
        lambda table: np.where(severity(table) > 5.5, "ill", "well"),
        {"classes": "ill,well"},
        "Classifier",
        "auroc",
        lambda rows, found: roc_auc_score(rows.diagnosis == "ill", found.probability_ill),
        0.85,
    ),
    "Classes": Case(
        lambda table: np.array(["low", "mid", "top"])[np.digitize(severity(table), [3, 5.5])],
        {"classes": "low,mid,top"},
        "Classifier",
        "accuracy",
        lambda rows, found: accuracy_score(rows.diagnosis, found.prediction),
        0.55,
    ),
    "Number": Case(
        lambda table: severity(table).round(1),
        {"label_range": "0,10"},
        "Regressor",
        "r2",
        lambda rows, found: r2_score(rows.diagnosis, found.prediction),
        0.5,
    ),
    "Survival": Case(
        lambda table: (severity(table) > 2).astype(int),
        {"time": "days", "horizon": 900},
        "Survival",
        "c_index",
        lambda rows, found: harrells_c(rows, found.prediction.to_numpy()),
        0.8,
    ),
}
METHODS = {
    "pate": ("RunPATE", "PATE", {"nb_teachers": 20}),
    "soft": ("RunPATE", "PATE", {"nb_teachers": 20, "aggregator": "soft"}),
    "dpsgd": ("RunDPSGD", "DPSGD", {}),
    "federated": ("RunFederated", None, {"rounds": 6, "sample_rate": 0.3}),
}


def labelled(case, *cohort):
    table = patients(*cohort).drop(columns=["crp", "income", "seen"])
    days = {"days": (1000 - 100 * severity(table)).round()} if "time" in case.flags else {}
    return table.assign(diagnosis=case.labels(table), **days)


def check_release(case, release, test):
    """Its report, Predict, Evaluate, load_release and its ONNX export all say the same.

    Returns its predictions.
    """
    assert build(tasks.Predict(release=release, data=test, out="predicted.csv"))
    rows, found = pd.read_csv(test), pd.read_csv("predicted.csv")
    score = case.score(rows, found)
    assert score == pytest.approx(read_json(release / "report.json")[case.measure], abs=2e-3)
    assert score > case.least
    pd.testing.assert_series_equal(
        pd.Series(models.load_release(release).predict(rows)), found.prediction, check_names=False, atol=1e-5
    )

    assert build(tasks.Evaluate(release=release, data=test, out="evaluation"))
    assert read_json(Path("evaluation/report.json"))[case.measure] == pytest.approx(score, abs=2e-3)

    runtime = pytest.importorskip("onnxruntime", reason="needs the [export] extra")
    assert build(tasks.Export(release=release, out="model.onnx"))
    session = runtime.InferenceSession("model.onnx")
    kinds = {"tensor(string)": str, "tensor(float)": np.float32, "tensor(double)": np.float64}
    inputs = {
        each.name: rows[[each.name]].to_numpy().astype(kinds[each.type]) for each in session.get_inputs()
    }
    expected = found.drop(columns=["row", "patient_id"]).select_dtypes("number")
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-4)
    return found


def test_every_kind_of_outcome_has_a_case():
    assert {kind.__name__ for kind in KINDS} == CASES.keys()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", CASES)
def test_each_method_and_its_estimator(clinic, kind, method):
    case, (task, family, flags) = CASES[kind], METHODS[method]
    tables = {
        "private": labelled(case, 0, 600, 2),
        "public": labelled(case, 1000, 300),
        "test": labelled(case, 2000, 200),
    }
    for side, table in tables.items():
        table.to_csv(clinic.defaults[side], index=False)
    del clinic.defaults["nb_teachers"]
    flags = flags | case.flags | {"name": "ward"}
    found = check_release(case, clinic.run(task, **flags), clinic.defaults["test"])
    if family:
        estimator = getattr(models, family + case.estimator)(
            **flags, label="diagnosis", unit="patient_id", epsilon=20
        )
        estimator.fit(tables["private"], public=tables["public"])
        assert len(clinic.entries()) == 1
        predicted = pd.Series(estimator.predict(tables["test"]))
        pd.testing.assert_series_equal(predicted, found.prediction, check_names=False, atol=1e-4)


@pytest.mark.parametrize("kind", CASES)
def test_a_study(tmp_path, monkeypatch, kind):
    from network import Network, seeded_noise

    monkeypatch.chdir(tmp_path)
    seeded_noise(monkeypatch)
    case, network = CASES[kind], Network(tmp_path, 2)
    for number, file in enumerate(
        ["hub/public.csv", "hub/test.csv", "east/patients.csv", "north/patients.csv"]
    ):
        labelled(case, 1000 * number, 300).to_csv(file, index=False)
    network.propose(**{"classes": None, "epsilon": 20, "steps": 2} | case.flags).finish(test="test.csv")
    check_release(case, network.release, tmp_path / "hub/test.csv")
