"""What earlier versions stored still opens. Never regenerate tests/stored: add a folder for a new format."""

import shutil

import numpy as np
import pytest
from workspace import TESTS, build, read_csv

import tasks
from models import load_release
from pipeline.ledger.ledger import Ledger
from pipeline.storage.files import read_json

every_format = pytest.mark.parametrize(
    "stored", sorted((TESTS / "stored").glob("format-*")), ids=lambda path: path.name
)


@every_format
@pytest.mark.parametrize(("kind", "data"), [("table", "unlabelled.csv"), ("image", "images.npz")])
def test_a_stored_release_predicts_as_it_did(stored, kind, data):
    student = load_release(stored / f"{kind}-release")
    lines = read_csv(stored / f"{kind}-predictions.csv")
    expected = [[float(line[f"probability_{name}"]) for name in student.classes] for line in lines]
    np.testing.assert_allclose(student.predict_proba(stored / data), expected, atol=1e-4)


@every_format
def test_a_stored_ledger_still_gives_its_answers_for_free(stored, tmp_path):
    shutil.copytree(stored / "ledgers", tmp_path / "ledgers")
    run = tasks.RunPATE(
        private=stored / "patients.csv",
        public=stored / "unlabelled.csv",
        label="diagnosis",
        classes="Sick,Well",
        unit="patient_id",
        nb_teachers=10,
        epsilon=20,
        sanitize_epsilon=True,
        artifacts_dir=tmp_path / "artifacts",
        ledger_dir=tmp_path / "ledgers",
    )
    assert build(run)
    (release,), ledger = tmp_path.glob("artifacts/release/*"), Ledger(tmp_path / "ledgers/patients")
    assert (len(ledger.entries()), ledger.budget().epsilon) == (2, 30)
    assert read_csv(release / "labels.csv") == read_csv(stored / "table-release/labels.csv")
    then, now = (read_json(folder / "report.json") for folder in (stored / "table-release", release))
    assert set(then) <= set(now)
    assert (now["epsilon"], now["sanitized_epsilon"]) == pytest.approx(
        (then["epsilon"], then["sanitized_epsilon"])
    )


@every_format
@pytest.mark.parametrize(("task", "flags"), [("RunDPSGD", {"steps": 20}), ("RunFederated", {"rounds": 20})])
def test_a_stored_ledger_still_gives_its_trained_models_for_free(stored, tmp_path, task, flags):
    shutil.copytree(stored / "training-ledgers", tmp_path / "ledgers")
    files = {"private": stored / "patients.csv", "public": stored / "unlabelled.csv"}
    roles = {"label": "diagnosis", "classes": "Sick,Well", "unit": "patient_id"}
    folders = {"artifacts_dir": tmp_path / "artifacts", "ledger_dir": tmp_path / "ledgers"}
    run = getattr(tasks, task)(epsilon=3, **flags, **files, **roles, **folders)
    assert build(run)
    assert len(Ledger(tmp_path / "ledgers/patients").entries()) == 2
    assert read_csv(run.folder() / "weights.csv") == read_csv(stored / f"{task}-weights.csv")


@pytest.mark.parametrize(
    ("task", "flags"), [("RunPATE", {}), ("RunPATE", {"aggregator": "soft"}), ("RunDPSGD", {"holdout": 0.2})]
)
def test_the_default_commands_of_format_2_stay_free(tmp_path, task, flags):
    stored = TESTS / "stored/format-2"
    ledgers = shutil.copytree(stored / "default-ledgers", tmp_path / "ledgers")
    files = {"private": stored / "patients.csv", "public": stored / "unlabelled.csv"}
    roles = {"label": "diagnosis", "classes": "Sick,Well", "unit": "patient_id"}
    folders = {"artifacts_dir": tmp_path / "artifacts", "ledger_dir": ledgers}
    assert build(getattr(tasks, task)(**flags, **files, **roles, **folders))
    assert (
        Ledger(ledgers / "patients").journal.read()
        == Ledger(stored / "default-ledgers/patients").journal.read()
    )
