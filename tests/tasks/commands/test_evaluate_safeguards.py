"""Evaluate: what it checks before it scores or pays, what it claims, and what a kill leaves behind."""

import itertools
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from workspace import TESTS, build, files_in

import tasks
from models import load_release
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.storage.files import read_json

STORED = TESTS / "stored/format-4"
RISK, SURVIVAL = STORED / "survey-release", STORED / "survival-release"
UNPROTECTED = STORED / "exactly-recalibrated-release"
both_ways = pytest.mark.parametrize("epsilon", [None, 4], ids=["exact", "noisy"])


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """Rows that the stored releases can score, which are also in rows.csv."""
    monkeypatch.chdir(tmp_path)
    rows = pd.read_csv(STORED / "patients.csv")
    save(rows)
    return rows


def save(rows):
    rows.to_csv("rows.csv", index=False)


def evaluate(release=RISK, out="out", **flags):
    return build(tasks.Evaluate(release=release, data="rows.csv", out=out, **flags))


def entries():
    ledgers = LedgerFolder(folder=Path("data/ledgers")).ledgers()
    return [entry.record for ledger in ledgers for entry in ledger.entries()]


def refusal(capsys, release=RISK, **flags):
    """The message of a command that must stop for free, and advise only flags that it has."""
    assert not evaluate(release, **flags)
    message = capsys.readouterr().err
    assert not entries()
    assert "Traceback" not in message
    assert len(message.splitlines()) <= 2
    advised = {flag.replace("-", "_") for flag in re.findall(r"--([a-z][a-z-]*)", message)}
    assert advised <= set(tasks.Evaluate.get_param_names(include_significant=True))
    return message


def statements(folder):
    return [Path(folder, name).read_text() for name in ("PRIVACY.md", "report.html")]


# What it claims.


def test_only_a_model_with_a_guarantee_is_said_to_have_one():
    assert evaluate(RISK, "protected", epsilon=4)
    assert evaluate(UNPROTECTED, "unprotected", epsilon=4)
    assert build(tasks.ShowLedger(entry=2, out="from-the-ledger"))
    for text in statements("protected"):
        assert "has a guarantee of its own" in text
    for text in statements("unprotected"):
        assert "The model itself has no privacy guarantee" in text
    for text in statements("unprotected") + statements("from-the-ledger"):
        assert "guarantee of its own" not in text


@both_ways
@pytest.mark.parametrize(
    ("release", "label", "key"),
    [
        (RISK, "died", "moments_accountant_epsilon"),
        (TESTS / "stored/format-3/table-release", "diagnosis", "sanitized_epsilon"),
    ],
)
def test_the_models_other_epsilons_are_not_restated_for_other_rows(epsilon, release, label, key):
    shutil.copy(release.with_name("patients.csv"), "rows.csv")
    assert evaluate(release, label=label, epsilon=epsilon, recalibrate=True)
    own = read_json(release / "report.json")[key]
    for report in map(read_json, [Path("out/report.json"), Path("out/release/report.json")]):
        assert report[key] is None
        assert report["evaluation"]["model"][key] == own > 0


def test_a_sum_of_epsilons_names_both_units_where_they_differ():
    assert evaluate(epsilon=4, recalibrate=True, protect_rows=True)
    for text in statements("out/release"):
        assert "at most one unit of each" in text


# What it checks in the rows.


@both_ways
def test_a_blank_column_gets_a_warning(table, capsys, epsilon):
    save(table.assign(marker=""))
    assert evaluate(SURVIVAL, epsilon=epsilon, recalibrate=True)
    assert re.search(r"Warning: check these columns.*\n +marker +It is blank", capsys.readouterr().out)


@pytest.mark.parametrize("has_ids", [True, False])
def test_sound_rows_get_no_warning(table, capsys, has_ids):
    save(table if has_ids else table.drop(columns="patient_id"))
    assert evaluate(SURVIVAL)
    assert not re.search("Warning|unused", capsys.readouterr().out)


def test_labels_outside_a_numbers_range_get_one_true_warning(capsys):
    rows = pd.read_csv(TESTS / "stored/format-3/patients.csv")
    save(rows.assign(age=rows.age + 20))
    assert evaluate(TESTS / "stored/format-3/number-release", label="age")
    (warning,) = re.findall("Warning: .* outside the range.*", capsys.readouterr().out)
    assert "where no prediction goes" in warning


@both_ways
def test_times_in_another_unit_stop_it(table, capsys, epsilon):
    save(table.assign(days=(table.days / 365.25).round(2)))
    message = refusal(capsys, SURVIVAL, epsilon=epsilon, recalibrate=True)
    assert "even half the horizon" in message
    assert not Path("out").exists()


def test_a_code_for_missing_stops_it_until_the_advised_flag_is_given(table, capsys):
    is_missing = np.arange(len(table)) % 4 == 0
    save(table.assign(marker=table.marker.mask(is_missing)))
    assert evaluate(out="blank")
    save(table.assign(marker=table.marker.mask(is_missing, -9999)))
    assert "--private-missing" in refusal(capsys)
    assert evaluate(private_missing="marker:-9999")
    assert read_json(Path("out/report.json")) == read_json(Path("blank/report.json"))


@pytest.mark.parametrize("spelling", [(False, True), ("no", "Yes"), ("N", "Y")])
def test_other_spellings_of_0_and_1_get_the_same_score(table, spelling):
    assert evaluate(out="plain")
    save(table.assign(died=table.died.map(dict(enumerate(spelling)))))
    assert evaluate()
    assert read_json(Path("out/report.json")) == read_json(Path("plain/report.json"))


@both_ways
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: rows.assign(died=rows.died.map({0: "alive", 1: "dead"})), "not among the classes"),
        (lambda rows: rows.assign(died=rows.days), "looks like a quantity"),
        (lambda rows: rows.drop(columns="marker"), "has no column 'marker'"),
    ],
    ids=["other classes", "a number", "a column short"],
)
def test_no_flag_of_training_is_advised(table, capsys, epsilon, spoil, cause):
    save(spoil(table))
    assert cause in refusal(capsys, epsilon=epsilon)


# What it checks before it pays.


@pytest.mark.parametrize("out", ["rows.csv", "rows.csv/inside", "new/" + "long" * 100])
def test_a_folder_that_cannot_be_written_costs_nothing(capsys, out):
    assert "Cannot write to --out" in refusal(capsys, out=out, epsilon=4)
    assert list(Path().iterdir()) == [Path("rows.csv")]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_costs_nothing(capsys):
    Path("out").mkdir(mode=0o500)
    assert "Cannot write to --out" in refusal(capsys, epsilon=4)


@pytest.mark.parametrize(
    ("release", "flags"), [(RISK, {"label": "other"}), (SURVIVAL, {"time": "other_days"})]
)
def test_another_outcome_than_the_models_is_paid_for_only_when_insisted_on(table, capsys, release, flags):
    save(table.assign(other=table.died[::-1].to_numpy(), other_days=table.days[::-1].to_numpy()))
    assert "the model predicts" in refusal(capsys, release, epsilon=4, **flags)
    assert evaluate(release, **flags)
    assert re.search("Warning: .* the model predicts", capsys.readouterr().out)
    assert evaluate(release, epsilon=4, anyway=True, **flags)


def test_one_of_the_models_inputs_is_not_paid_for_as_its_follow_up(table, capsys):
    save(table.drop(columns="days").assign(age=table.days))
    assert "one of the model's inputs" in refusal(capsys, SURVIVAL, epsilon=4, time="age")


def test_the_label_may_have_another_name_in_these_rows(table):
    save(table.rename(columns={"died": "death"}))
    assert evaluate(epsilon=4, label="death")


@both_ways
@pytest.mark.parametrize("content", ['{"format": 1, "meth', "[]", "{}", None])
def test_a_damaged_report_gets_one_line(capsys, epsilon, content):
    report = shutil.copytree(RISK, Path("copy")) / "report.json"
    if content is None:
        report.unlink()
    else:
        report.write_text(content)
    assert "report.json is missing or damaged" in refusal(capsys, "copy", epsilon=epsilon)


# What it leaves behind.


def test_the_ledger_records_no_path(tmp_path):
    assert evaluate(out=tmp_path / "checked", epsilon=4)
    (ledger,) = LedgerFolder(folder=Path("data/ledgers")).ledgers()
    assert ledger.releases_of(ledger.entries()[0]) == ["checked"]


def states_of(folder, command):
    """Copies of the folder as a kill would leave it, just before each of its visible files changes."""
    copies, numbers = [], itertools.count()

    def copying_first(change):
        def changed(*paths, **options):
            path = Path(paths[-1]).absolute()
            if path.is_relative_to(folder) and "/." not in str(path.relative_to(folder.parent)):
                copies.append(shutil.copytree(folder, folder.with_name(f"killed-{next(numbers)}")))
            return change(*paths, **options)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        assert command()
    return copies


@pytest.mark.parametrize("replaces_a_private_one", [False, True])
def test_a_kill_at_any_point_leaves_a_folder_that_a_rerun_finishes(tmp_path, replaces_a_private_one):
    flags = {"epsilon": 4, "recalibrate": True}
    if replaces_a_private_one:
        assert evaluate(recalibrate=True)
    states = states_of(tmp_path / "out", lambda: evaluate(**flags))
    assert len(states) >= 5
    for killed in states:
        if (killed / "release").exists():
            load_release(killed / "release")
        assert evaluate(out=killed, **flags)
        assert files_in(killed) == files_in(tmp_path / "out")
    assert len(entries()) == 1
