"""Rule 12: a budget follows the people, and not the working folder."""

import shutil

import pytest
from workspace import Clinic, build, patients

import tasks
from models import DPSGDClassifier
from pipeline.privacy.ledger import folder as ledger_folder
from pipeline.privacy.ledger.index import index_path, indexed_ledgers


@pytest.fixture
def spend(tmp_path, monkeypatch):
    """Runs DP-SGD from a folder of this name, which has the clinic's files and the default ledger folder."""

    def run(folder, **flags):
        clinic = Clinic(tmp_path / folder)
        monkeypatch.chdir(clinic.folder)
        del clinic.defaults["nb_teachers"]
        return clinic.succeeds("RunDPSGD", **{"ledger_dir": None, "epsilon": 1} | flags)

    return run


@pytest.mark.parametrize("flags", [{"name": "study", "budget": 1}, {}, {"dry_run": True}])
def test_a_second_folder_stops_and_names_the_ledger(spend, tmp_path, capsys, flags):
    assert spend("first", name="study", budget=1)
    assert not spend("second", **flags)
    assert str(tmp_path / "first/data/ledgers/study") in capsys.readouterr().err
    assert not (tmp_path / "second/data/ledgers").exists()


def test_without_the_index_the_budget_is_spent_twice(spend, monkeypatch):
    monkeypatch.setattr(ledger_folder, "indexed_ledgers", list)
    assert spend("first", name="study", budget=1) and spend("second", name="study", budget=1)


def test_a_stated_ledger_folder_is_obeyed_and_the_first_keeps_working(spend, tmp_path, capsys):
    assert spend("first", budget=2)
    assert spend("second", ledger_dir=tmp_path / "first/data/ledgers", draw=1)
    assert spend("third", ledger_dir="data/ledgers", budget=2)
    assert spend("first", draw=2) and not spend("first", draw=3)
    assert "overrun the budget" in capsys.readouterr().err


def test_a_copy_of_a_project_keeps_its_results_and_gets_no_second_budget(spend, tmp_path):
    assert spend("first", budget=2)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    assert (spend("copy"), spend("copy", draw=1), spend("first", draw=1)) == (True, False, True)
    shutil.rmtree(tmp_path / "first")
    assert spend("copy", draw=1)


def test_a_free_rerun_lists_a_budget_that_an_earlier_version_set(spend):
    assert spend("first", budget=1)
    index_path().unlink()
    assert spend("first") and not spend("second")


def test_other_people_and_ledgers_with_no_budget_stop_nothing(spend, tmp_path):
    patients(5000, 600).to_csv(tmp_path / "others.csv", index=False)
    assert spend("first") and spend("second", budget=1)
    assert spend("third", private=tmp_path / "others.csv", budget=1)


def test_an_estimator_and_show_ledger_see_it_too(spend, tmp_path, monkeypatch, capsys):
    assert spend("first", budget=1)
    monkeypatch.chdir(tmp_path)
    model = DPSGDClassifier(name="study", label="diagnosis", unit="patient_id")
    with pytest.raises(ValueError, match="have a budget in the ledger"):
        model.fit("first/patients.csv", test="first/holdout.csv")
    assert build(tasks.ShowLedger())
    assert "first/data/ledgers/patients" in capsys.readouterr().out


def test_built_in_data_is_left_out(space):
    space.run("LabelPublicData", budget=20, ledger_dir=None)
    assert indexed_ledgers() == []
