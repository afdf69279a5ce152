"""What format-4 holds still opens, counts in full, and is never charged again unasked.

Commit aecf04b made that folder from made-up patients, by the commands that these tests run again.
"""

import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from workspace import TESTS, build, read_csv

import tasks
from models import load_release
from pipeline.errors import UserError
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.storage.files import read_json

STORED = TESTS / "stored/format-4"
NEW_ROWS = STORED / "unlabelled.csv"
FEATURES = ["age", "marker", "ward"]
ONE_FILE = {"private": STORED / "patients.csv", "label": "died", "unit": "patient_id", "epsilon": 4}
EVALUATION = {
    "release": STORED / "survey-release",
    "data": STORED / "other-hospital.csv",
    "epsilon": 4,
    "recalibrate": True,
}
# Each paid command: its folder of ledgers, its task and its flags.
COMMANDS = {
    "risk": ("ledgers", "RunDPSGD", {**ONE_FILE, "ignore": "days", "budget": 30}),
    "labels": ("ledgers", "RunPATE", {**ONE_FILE, "ignore": "days"}),
    "survival": ("ledgers", "RunDPSGD", {**ONE_FILE, "time": "days", "horizon": 1825, "draw": 1}),
    "evaluation": ("evaluation-ledgers", "Evaluate", EVALUATION),
}


@pytest.fixture
def copied_ledger(tmp_path, monkeypatch):
    """Gives the one ledger of a stored folder of ledgers, as a copy in the usual place."""
    monkeypatch.chdir(tmp_path)

    def copy(name):
        ledgers = shutil.copytree(STORED / name, tmp_path / "data/ledgers")
        (folder,) = ledgers.iterdir()
        return Ledger(folder)

    return copy


def written_out(entry):
    assert build(tasks.ShowLedger(entry=entry, out="paid"))
    return Path("paid")


def assert_names_an_unused_draw(message, ledger):
    named = re.search(r"(?:--draw|`draw`) (\d+)", message)
    assert named, message
    assert int(named[1]) not in {entry.draw for entry in ledger.entries()}


@pytest.mark.parametrize(
    ("folder", "methods", "total"),
    [
        ("ledgers/patients", ["survey", "dpsgd", "pate", "survey", "dpsgd"], 7.246),
        ("evaluation-ledgers/other-hospital", ["evaluation"], 4),
        ("estimator-ledgers/patients", ["survey", "dpsgd"], 4),
        ("own-model-ledgers/patients", ["pate", "dpsgd"], 11.378),
    ],
)
def test_a_stored_ledger_counts_in_full(folder, methods, total):
    ledger = Ledger(STORED / folder)
    assert [entry.method for entry in ledger.entries()] == methods
    assert ledger.total_epsilon(1e-5) == pytest.approx(total, abs=0.002)


def test_a_stored_budget_has_as_much_left_as_it_had():
    ledger = Ledger(STORED / "ledgers/patients")
    assert ledger.budget().epsilon == 30
    assert ledger.budget().epsilon_left(ledger.costs()) == pytest.approx(25.903, abs=0.002)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_paid_command_is_free_or_stops_and_names_a_new_draw(copied_ledger, capsys, command):
    folder, task, flags = COMMANDS[command]
    ledger = copied_ledger(folder)
    paid = ledger.entries()

    has_succeeded = build(getattr(tasks, task)(**flags))

    assert ledger.entries() == paid
    assert list(ledger.folder.parent.glob("[!.]*")) == [ledger.folder]
    if not has_succeeded:
        assert_names_an_unused_draw(capsys.readouterr().err, ledger)


@pytest.mark.parametrize(("entry", "kind"), [(2, "survey"), (5, "survival")])
def test_a_paid_model_is_written_out_as_it_was_released(copied_ledger, entry, kind):
    copied_ledger("ledgers")
    then, now = STORED / f"{kind}-release", written_out(entry)
    assert (now / "student.safetensors").read_bytes() == (then / "student.safetensors").read_bytes()
    np.testing.assert_array_equal(load_release(now).predict(NEW_ROWS), load_release(then).predict(NEW_ROWS))
    assert read_json(now / "report.json")["epsilon"] == pytest.approx(4, abs=0.001)


def test_a_paid_survey_is_written_out_as_it_was_released(copied_ledger):
    copied_ledger("ledgers")
    then, now = (pd.read_csv(folder / "schema.csv") for folder in (STORED / "survey-release", written_out(1)))
    pd.testing.assert_frame_equal(now[then.columns], then)


def test_paid_labels_are_written_out_as_they_were_released(copied_ledger):
    copied_ledger("ledgers")
    assert read_csv(written_out(3) / "labels.csv") == read_csv(STORED / "RunPATE-labels.csv")


def test_a_paid_evaluation_is_written_out_with_the_same_figures(copied_ledger):
    copied_ledger("evaluation-ledgers")
    then, now = read_json(STORED / "evaluation-report.json"), read_json(written_out(1) / "report.json")
    for figure in ("epsilon", "accuracy", "auroc"):
        assert now[figure] == pytest.approx(then[figure])


def test_a_stored_survival_release_gives_the_same_risks():
    model = load_release(STORED / "survival-release")
    expected = pd.read_csv(STORED / "survival-predictions.csv")[["risk_365", "risk_730", "risk_1825"]]
    risks = [1 - survival([365, 730, 1825]) for survival in model.predict_survival_function(NEW_ROWS)]
    np.testing.assert_allclose(risks, expected, atol=1e-4)


def test_a_pickled_estimator_predicts_as_it_did():
    model = pickle.loads((STORED / "estimator.pickle").read_bytes())
    rows = pd.read_csv(NEW_ROWS)[FEATURES]
    expected = pd.read_csv(STORED / "estimator-predictions.csv")
    np.testing.assert_allclose(model.predict_proba(rows), expected.filter(like="probability_"), atol=1e-4)
    np.testing.assert_array_equal(model.predict(rows), expected.prediction)
    assert model.epsilon_ == pytest.approx(4, abs=0.001)


def test_a_pickled_estimator_refits_for_free_or_stops_and_names_a_new_draw(copied_ledger):
    ledger = copied_ledger("estimator-ledgers")
    paid = ledger.entries()
    model = pickle.loads((STORED / "estimator.pickle").read_bytes()).set_params(ledger_dir="data/ledgers")
    table = pd.read_csv(STORED / "patients.csv")

    try:
        model.fit(table[FEATURES], table.died, groups=table.patient_id)
    except UserError as stop:
        assert_names_an_unused_draw(str(stop), ledger)

    assert ledger.entries() == paid
