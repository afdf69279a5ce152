"""A rerun finishes what a killed command left in the ledger, and identical commands share one charge."""

import fcntl
import json
import signal

import pytest
from workspace import finish

from models.release import folders
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.storage.files import clear_abandoned, write_durably

ONE_FILE = {"public": None, "test": None}


def prepare(clinic, task, **flags):
    """Gives the clinic the flags of one quick run of this task."""
    clinic.defaults |= flags
    if task in ("RunDPSGD", "Compare"):
        del clinic.defaults["nb_teachers"]
    if task == "Compare":
        clinic.defaults |= {"methods": "dpsgd", "epsilons": clinic.defaults.pop("epsilon")}


def ledger_of(clinic):
    (ledger,) = LedgerFolder(folder=clinic.folder / "data/ledgers").ledgers()
    return ledger


def kill(clinic, task, place):
    fault = {"FAULT": "kill", "FAULT_AT": place}
    prepare(clinic, task)
    status, output = finish(clinic.start(task, module="faults", env=fault, workers=1))
    assert status == -signal.SIGKILL, output


@pytest.mark.parametrize("task", ["RunPATE", "TrainStudent", "RunDPSGD", "Compare"])
def test_a_release_that_appeared_just_before_a_kill_gets_into_the_ledger(clinic, task):
    kill(clinic, task, "before-release-record")
    (release,), (entry,) = clinic.releases(), clinic.entries()
    assert ledger_of(clinic).releases_of(Entry(entry)) == []
    assert clinic.succeeds(task)
    assert ledger_of(clinic).releases_of(Entry(entry)) == [release.name]


def test_a_rerun_with_nothing_to_write_clears_the_ledgers_partial_files(clinic):
    kill(clinic, "RunDPSGD", "inside-release-record")
    ledger = ledger_of(clinic).folder
    assert list(ledger.glob(".*.partial"))
    for folder in (ledger / "people", *ledger.glob("runs/*")):
        (folder / f".killed.{'0' * 16}.partial").touch()  # before its first byte
    assert clinic.succeeds("RunDPSGD")
    assert list(ledger.rglob("*.partial")) == []


def test_a_release_that_was_half_written_out_does_not_block_its_rerun(tmp_path, monkeypatch):
    files = {"labels.csv": b"1", "report.json": b"2"}
    files["manifest.json"] = json.dumps({"files": list(files)}).encode()

    def stopped_after_one(path, content):
        path.write_bytes(content)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folders, "save_whole", stopped_after_one)
        folders.replace_release(tmp_path, files)
    folders.replace_release(tmp_path, files)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_writer_whose_file_is_cleared_before_it_is_locked_starts_again(tmp_path, monkeypatch):
    flock = fcntl.flock

    def cleared_first(file, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        clear_abandoned(tmp_path)
        assert not list(tmp_path.iterdir())
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", cleared_first)
    write_durably(tmp_path / "record", b"whole")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"record": b"whole"}


@pytest.mark.parametrize(
    ("task", "flags", "charges"),
    [
        ("RunDPSGD", {}, 1),
        ("RunDPSGD", ONE_FILE, 2),
        ("RunPATE", {}, 1),
        ("Compare", {}, 1),
    ],
    ids=["DP-SGD", "with a survey", "PATE", "Compare"],
)
def test_a_command_shares_the_charge_of_one_that_pays_during_its_checks(
    clinic, monkeypatch, task, flags, charges
):
    prepare(clinic, task, budget=20, **flags)
    check_room = Ledger.check_room

    def overtaken(ledger, costs, **options):
        if costs:
            monkeypatch.setattr(Ledger, "check_room", check_room)
            status, output = clinic.command(task)
            assert status == 0, output
        check_room(ledger, costs, **options)

    monkeypatch.setattr(Ledger, "check_room", overtaken)
    assert clinic.succeeds(task)
    assert (len(clinic.releases()), len(clinic.entries())) == (1, charges)


def test_two_identical_commands_at_once_share_a_budget_that_fits_one(clinic):
    prepare(clinic, "RunDPSGD", budget=20, **ONE_FILE)
    for status, output in map(finish, [clinic.start("RunDPSGD"), clinic.start("RunDPSGD")]):
        assert (status, "Release" in output) == (0, True), output
    assert (len(clinic.releases()), len(clinic.entries())) == (1, 2)
