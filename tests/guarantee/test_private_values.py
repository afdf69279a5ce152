"""No value of the private rows reaches a release by way of advice, a type or a model's own memory."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from workspace import files_in

from models import DPSGDClassifier, PATEClassifier
from pipeline import steps
from pipeline.pate import steps as pate_steps


@pytest.fixture
def study(clinic):
    del clinic.defaults["nb_teachers"]
    return clinic


@pytest.mark.parametrize("rows", [1, 100])
def test_following_the_advice_on_a_private_code_leaves_it_out_of_the_release(study, capsys, rows):
    study.table.assign(age=[7777] * rows + [*study.table.age[rows:]]).to_csv("patients.csv", index=False)
    study.succeeds("RunDPSGD", dry_run=True)
    said = "".join(capsys.readouterr())
    assert "--missing=" not in said
    (code,) = set(re.findall(r"--private-missing=(\S+)", said))

    flags = {"subgroups": "ward", "insecure_noise_seed": 1}
    release = study.run("RunDPSGD", private_missing=code, **flags)
    assert b"7777" not in (release / "features.json").read_bytes()
    study.table.assign(age=[None] * rows + [*study.table.age[rows:]]).to_csv("patients.csv", index=False)
    blank = study.run("RunDPSGD", artifacts_dir="elsewhere", name="other", **flags)
    assert (blank.name, files_in(blank)) == (release.name, files_in(release))


def test_an_unknown_private_label_is_not_offered_as_a_class(clinic, capsys):
    clinic.table.assign(diagnosis=["Kuru", *clinic.table.diagnosis[1:]]).to_csv("patients.csv", index=False)
    said = clinic.error(capsys)
    assert ("Kuru" in said, "--classes" in said, "--drop-unknown-labels" in said) == (True, False, True)


def test_no_number_of_teachers_is_worked_out_from_the_private_count(clinic, capsys):
    clinic.succeeds(dry_run=True, nb_teachers=250)
    advice = re.search("may learn little.*", capsys.readouterr().out)[0]
    assert not re.search(r"\d", advice)


@pytest.mark.parametrize("classes", [[0, 1], "0,1"])
@pytest.mark.parametrize("first", [1, "?"])
def test_the_type_of_the_classes_is_that_of_the_stated_ones(clinic, classes, first):
    labels = [first, *(clinic.table.diagnosis[1:] == "Sick").astype(int).tolist()]
    model = DPSGDClassifier(
        name="study", classes=classes, epsilon=20, unit="patient_id", drop_unknown_labels=True
    )
    model.set_params(private_missing="age:7777", not_missing="crp:8888")
    stored = pickle.dumps(model.fit(clinic.table.drop(columns="diagnosis"), labels, public=clinic.pool))
    assert pickle.loads(stored).classes_.tolist() == [0, 1]
    assert not any(secret in stored for secret in (b":7777", b":8888", clinic.entries()[0]["rows"].encode()))


DIARIST = """
import array

from sklearn.linear_model import LogisticRegression

SEEN = array.array("d")  # which no snapshot of the model can undo


class Diarist(LogisticRegression):
    def predict_proba(self, X):
        SEEN.extend(X.ravel().tolist())
        return super().predict_proba(X)

    def __getstate__(self):
        return {**super().__getstate__(), "seen": SEEN}


def make():
    return Diarist()
"""


def private_rows_in_the_pickle(clinic):
    Path("diarist.py").write_text(DIARIST)
    flags = {"nb_teachers": 20, "epsilon": 20, "holdout": 0.2, "student": "diarist.py:make"}
    model = PATEClassifier(name="study", classes=["Sick", "Well"], unit="patient_id", **flags)
    model.fit(clinic.table.drop(columns="diagnosis"), clinic.table.diagnosis, public=clinic.pool)
    assert model.report_["scored_on"] == "holdout"
    features = model.release_._model.featurizer(model.release_._read(clinic.table, {}))
    seen = pickle.loads(model.release_._files["student.pickle"]).seen
    seen = np.reshape(seen, (-1, features.shape[1]))
    return sum(np.isclose(features, row).all(axis=1).any() for row in seen)


def test_a_student_that_logs_its_inputs_releases_no_held_out_row(clinic):
    assert private_rows_in_the_pickle(clinic) == 0


def test_without_freezing_it_first_it_would(clinic, monkeypatch):
    monkeypatch.setattr(pate_steps, "frozen", lambda fitted: fitted)
    monkeypatch.setattr(steps, "restored_copy", lambda fitted, device: fitted)
    assert private_rows_in_the_pickle(clinic) > 100
