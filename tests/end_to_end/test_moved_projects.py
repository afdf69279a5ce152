"""A project's folder can be moved or renamed, with all that was stored in it."""

import json
import os
from pathlib import Path

import pytest
from workspace import Clinic, files_in

import tasks
from pipeline.privacy.ledger.index import indexed_ledgers
from pipeline.sites.memory import StudyMemory, latest_exchange
from pipeline.storage.run_history import past_runs, record_run

ONE_FILE = {"private": "patients.csv", "label": "diagnosis", "unit": "patient_id", "epsilon": 20}


@pytest.fixture
def project(tmp_path, monkeypatch):
    clinic = Clinic(tmp_path / "first")
    clinic.defaults = ONE_FILE | {"nb_teachers": 20, "budget": 30}
    monkeypatch.chdir(clinic.folder)
    return clinic


def move(project):
    (project.folder.parent / "deeper").mkdir()
    project.folder = project.folder.rename(project.folder.parent / "deeper" / "second")
    os.chdir(project.folder)


def as_the_first_release_stored_it(artifacts):
    """Its list of runs had format 1, with absolute paths."""
    runs = past_runs(artifacts)
    for path in artifacts.glob("private/runs/*"):
        path.unlink()
    for number, run in enumerate(runs):
        (artifacts / f"private/runs/{number:016}.json").write_text(json.dumps({"format": 1, **vars(run)}))


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "absolute paths"])
def test_a_moved_project_is_as_it_was(project, is_old):
    assert project.command()[0] == 0
    if is_old:
        as_the_first_release_stored_it(project.folder / "artifacts")
    else:
        stored = (path for path in project.folder.rglob("*") if path.is_file())
        assert [path for path in stored if bytes(project.folder) in path.read_bytes()] == []
    ledgers, releases = files_in(project.folder / "data"), files_in(project.folder / "artifacts/release")
    move(project)

    status, output = project.command("Status", defaults={})
    assert (status, "damaged" in output, "missing" in output) == (0, False, False), output
    assert "--private patients.csv" in output
    assert indexed_ledgers()[-1].folder == project.folder / "data/ledgers/patients"
    status, output = project.command("InspectVotes", defaults={})
    assert (status, "Votes of 20 teachers" in output, "Training" in output) == (0, True, False), output
    status, output = project.command()
    assert (status, "Surveying" in output) == (0, False), output
    assert files_in(project.folder / "data") == ledgers
    assert files_in(project.folder / "artifacts/release") == releases
    assert len(past_runs(project.folder / "artifacts")) == 1


def test_a_renamed_ledger_is_not_called_damaged(project):
    project.run("SurveyData")
    (project.folder / "data/ledgers/patients").rename(project.folder / "data/ledgers/Ward (2)")
    tasks.SurveyData.clear_instance_cache()
    project.run("LabelPublicData")
    assert [path.name for path in project.folder.glob("data/ledgers/[!.]*")] == ["Ward (2)"]
    assert len(project.entries()) == 2


def recorded(artifacts, **paths):
    flags = {name: str(Path(path).absolute()) for name, path in paths.items()}
    record_run(Path(artifacts), "pate", flags, list(flags))


def test_a_file_outside_the_project_stays_where_it_is(project, tmp_path):
    (tmp_path / "registry.csv").touch()
    recorded("artifacts", private=tmp_path / "registry.csv", test="holdout.csv", teacher="my.py:make")
    move(project)
    assert past_runs(Path("artifacts"))[0].flags == {
        "private": str(tmp_path / "registry.csv"),
        "test": str(project.folder / "holdout.csv"),
        "teacher": str(project.folder / "my.py:make"),
    }


def test_the_project_and_its_artifacts_can_move_apart(project, tmp_path):
    recorded("artifacts", private="patients.csv")
    artifacts = Path("artifacts").rename(tmp_path / "scratch")
    assert past_runs(artifacts)[0].flags == {"private": str(project.folder / "patients.csv")}
    move(project)
    assert past_runs(artifacts)[0].flags == {"private": str(project.folder / "patients.csv")}


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "absolute paths"])
def test_a_party_to_a_study_finds_its_files_after_a_move(project, is_old):
    memory = StudyMemory(Path("data/keys/hub/studies/1"))
    Path("exchange").mkdir()

    def notes():
        test = str(project.folder / "holdout.csv")
        return {"exchange": str(project.folder / "exchange"), "scoring": {"test": test, "sheet": "a"}}

    memory.note(**notes())
    if is_old:
        (memory / "notes.json").write_text(json.dumps(notes()))
    move(project)
    assert memory.notes() == notes()
    assert latest_exchange(Path("data/keys"), None) == notes()["exchange"]
    memory.note(exchange="sftp://host/study")
    assert memory.notes() == notes() | {"exchange": "sftp://host/study"}
