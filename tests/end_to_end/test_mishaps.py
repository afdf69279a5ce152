"""Full disks, edited releases, lost checkpoints and odd characters."""

import errno
import fcntl
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import fixed_noise
import numpy as np
import pytest
from workspace import LUIGI, TESTS, build, read_csv, short, wrap

import tasks
from models import load_release
from pipeline.errors import UserError
from pipeline.gradient.charge import Training
from pipeline.storage.digests import digest_file
from pipeline.storage.files import (
    read_json,
    read_tensors,
    save_whole,
    write_durably,
    write_json,
    write_tensors,
)

STORED = TESTS / "stored/format-1"


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(STORED / "table-release", tmp_path / "release")


@pytest.mark.parametrize(
    "command",
    [
        f"Predict --release release --data {STORED}/unlabelled.csv",
        "AnalyzeVotes --counts-file votes.npy --sigma2 40",
        "AuditPrivacy --aggregator soft --trials 100",
    ],
)
def test_a_full_disk_leaves_the_previous_output_whole_and_is_named(release, command):
    np.save("votes.npy", [[200, 50]] * 3)
    Path("kept.out").write_text("earlier")
    done = subprocess.run(
        [LUIGI, "--module", "tasks", *command.split(), "--out", "kept.out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env=fixed_noise.environment() | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Cannot write kept.out" in done.stderr) == (1, True), done.stderr
    assert (Path("kept.out").read_text(), sorted(map(str, Path().iterdir()))) == (
        "earlier",
        ["kept.out", "release", "votes.npy"],
    )


def test_a_replaced_file_keeps_its_link_and_its_mode(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    save_whole(tmp_path / "link", b"new")
    assert ((tmp_path / "real").read_bytes(), (tmp_path / "real").stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_stage_that_fills_the_disk_names_its_folder(clinic, capsys, monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "save", full)
    assert "artifacts/private/public" in clinic.error(capsys)


@pytest.mark.parametrize("name", ["report.json", "PRIVACY.md", "report.html"])
@pytest.mark.parametrize("edit", [lambda path: path.write_text(path.read_text() + " "), Path.unlink])
def test_an_edited_statement_gets_a_warning(release, capsys, name, edit):
    edit(release / name)
    with pytest.warns(UserWarning, match=f"{name}.*may be false"):
        load_release(release)
    assert build(tasks.Predict(release=release, data=STORED / "unlabelled.csv"))
    assert name in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("student.json", lambda stored: {key: value for key, value in stored.items() if key != "classes"}),
        ("student.json", lambda stored: stored | {"settings": stored["settings"] | {"layers": 3}}),
        ("student.json", lambda stored: stored | {"classes": ["one"]}),
        ("features.json", lambda stored: [stored]),
        ("features.safetensors", lambda stored: {}),
        ("student.safetensors", lambda stored: {key: values[:1] for key, values in stored.items()}),
    ],
)
def test_model_files_that_do_not_fit_together_get_a_plain_error(release, name, change):
    read, write = (read_json, write_json) if name.endswith("json") else (read_tensors, write_tensors)
    write(release / name, change(read(release / name)))
    manifest = read_json(release / "manifest.json")
    manifest["files"][name] = digest_file(release / name)
    write_json(release / "manifest.json", manifest)
    with pytest.raises(UserError, match="do not fit together"):
        load_release(release)


def test_a_checkpoint_that_vanishes_as_the_run_starts_is_not_begun_again(clinic, capsys, monkeypatch):
    def vanish(original, self):
        (original(self) / "checkpoint").unlink()
        return next(self.ledger.folder.glob("runs/*"))

    wrap(monkeypatch, Training, "checked_folder", vanish)
    del clinic.defaults["nb_teachers"]
    assert not clinic.succeeds("RunDPSGD")
    assert "cannot be taken twice" in capsys.readouterr().err
    assert not list(Path("data").rglob("checkpoint"))


def test_a_file_system_without_locks_is_refused_a_ledger(clinic, capsys, monkeypatch):
    def flock(original, descriptor, operation):
        if "ledgers" in Path(f"/proc/self/fd/{descriptor}").readlink().parts:
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        return original(descriptor, operation)

    wrap(monkeypatch, fcntl, "flock", flock)
    assert "working flock locks" in clinic.error(capsys, budget=30)


def test_control_characters_in_names_never_reach_the_terminal(clinic):
    for name in ("patients.csv", "unlabelled.csv", "holdout.csv"):
        text = (
            Path(name).read_text().replace("income", "in\x1b[2J\x9bcome").replace("Sick", "Si\x1b]0;\x07ck")
        )
        Path(name).write_text(text)
    for task, flags in (("RunPATE", {"dry_run": True}), ("InspectVotes", {})):
        status, output = clinic.command(task, **flags)
        assert (status, "Si\\x1b]0;\\x07ck" in output) == (0, True), output
        assert output.replace("\n", "").isprintable()


def test_a_warning_that_the_terminal_cannot_show_is_escaped(clinic):
    release = short(clinic).run("RunDPSGD")
    clinic.test.assign(crp=["\u224825", *clinic.test.crp[1:]]).to_csv("new.csv", index=False)
    flags = {"release": release, "data": "new.csv", "out": "out.csv"}
    status, said = clinic.command("Predict", defaults=flags, env={"PYTHONIOENCODING": "cp1252"}, fresh=True)
    assert (status, "\\u224825" in said, len(read_csv("out.csv"))) == (0, True, 200)


def test_a_line_break_in_a_list_gets_one_line(clinic):
    status, said = clinic.command(ignore="age\ncrp")
    assert (status, len(said.splitlines()), "must be on one line" in said) == (2, 1, True)


def test_control_characters_reach_no_file_of_a_release(clinic):
    odd = {"patient_id": "id\x1b[2J", "diagnosis": "diagnosis\u202e"}
    for flag, table in (("private", clinic.table), ("public", clinic.pool), ("test", clinic.test)):
        table = table.replace({"Sick": "Si\x1bck", "North": "No\u202erth"})
        table.rename(columns=odd).to_csv(clinic.defaults[flag], index=False)
    release = clinic.run(unit=odd["patient_id"], label=odd["diagnosis"])
    texts = [path.read_text() for path in release.iterdir() if path.suffix in (".md", ".html", ".csv")]
    assert len(texts) > 3
    assert not {"\x1b", "\u202e"} & set("".join(texts))


def test_a_warning_is_printed_once(clinic):
    status, said = clinic.command(nb_teachers=100, anyway=True)
    warnings = [line.partition(": ")[2] for line in said.splitlines() if line.startswith("Warning")]
    assert (status, len(warnings)) == (0, len(set(warnings)))
    assert warnings


def test_a_killed_writers_file_is_cleared_and_a_live_ones_is_not(tmp_path):
    dead, live = (tmp_path / f".out.csv.{digit * 16}.partial" for digit in "01")
    dead.write_text("a patient's risk")
    live.write_text("another's")
    with live.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        write_durably(tmp_path / "out.csv", b"1")
    assert sorted(tmp_path.iterdir()) == [live, tmp_path / "out.csv"]


def test_windows_is_told_to_use_wsl():
    program = "import sys; sys.platform = 'win32'; import tasks"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n"), "WSL" in ended.stderr) == (1, 1, True)
