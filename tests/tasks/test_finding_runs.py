"""Finding what earlier commands made: a run by its flags, a ledger by its name, and a task's output."""

import shlex
from pathlib import Path

import pytest
from workspace import build, short

import tasks
from pipeline.errors import UserError


def inspected(**flags):
    return tasks.InspectVotes(**flags).chosen()


def test_data_and_teacher_flags_find_the_latest_run_that_had_them(space):
    Path("data").rename("sets")
    space.run("PartitionData", data_dir="sets", nb_teachers=10)
    space.run("PartitionData", data_dir="sets", nb_teachers=30, seed=1)
    tasks.PartitionData(glyph_rows=500).remember()

    assert inspected().glyph_rows == 500
    for flags in ({"data_dir": "sets"}, {"data_dir": space.folder / "sets"}, {"dataset": "mnist"}):
        assert (inspected(**flags).dataset, inspected(**flags).nb_teachers) == ("mnist", 30)
    assert inspected(nb_teachers=10).dataset == "mnist"
    assert inspected(dataset="mnist", seed=0).nb_teachers == 10
    # Any other flag makes the flags a whole run's, and there has been no such run.
    assert inspected(dataset="mnist", epsilon=20).nb_teachers is None

    status, output = space.command("InspectVotes", defaults={"data_dir": "sets"})
    assert (status, "Votes of 30 teachers on mnist" in output) == (0, True), output


@pytest.mark.parametrize("stem", ["patients 2024 (1)", "Süd, Ärzte & Co", "#1 [final]"])
def test_a_ledger_named_after_its_file_answers_to_that_name(clinic, capsys, stem):
    private = Path("patients.csv").rename(f"{stem}.csv")
    short(clinic, private=private).run("RunDPSGD")
    (ledger,) = clinic.folder.glob("data/ledgers/[!.]*")
    for name in (stem, ledger.name):
        assert build(tasks.ShowLedger(name=name))
    clinic.run("RunDPSGD", name=ledger.name, draw=1)
    assert len(clinic.entries()) == 2
    assert list(clinic.folder.glob("data/ledgers/[!.]*")) == [ledger]

    clinic.test.to_csv(private, index=False)
    capsys.readouterr()
    clinic.run("RunDPSGD", test=None, classes="Sick,Well", anyway=True)
    assert f"--name {shlex.quote(ledger.name)}." in capsys.readouterr().out


@pytest.mark.parametrize("name", ["new (1)", "../elsewhere", "/"])
def test_an_odd_name_opens_no_new_ledger(clinic, name):
    with pytest.raises(UserError, match="cannot name a ledger"):
        clinic.task(name=name)


def test_every_stage_has_an_output(space):
    stages = ["PartitionData", "TrainTeachers", "CountVotes", "LabelPublicData", "TrainStudent"]
    for stage in [*stages, "AnalyzePrivacy", "RunPATE"]:
        assert stage == "RunPATE" or not space.task(stage).output().exists()
        assert space.run(stage).is_dir()
        assert space.task(stage).output().exists()
    teachers = space.task("TrainTeachers").output()
    assert set(map(Path, teachers.paths)) == set(Path(teachers.path).iterdir())
