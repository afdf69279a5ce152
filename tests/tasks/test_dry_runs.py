"""--dry-run says what a run would do and cost, and leaves nothing behind."""

import re
from pathlib import Path

import pytest
from workspace import SUPPORT, files_in

from pipeline.storage.files import read_json

TASKS = {
    **{task: {} for task in ("RunPATE", "LabelPublicData", "TrainStudent", "AnalyzePrivacy")},
    "RunDPSGD": {"nb_teachers": None},
    "RunFederated": {"nb_teachers": None, "rounds": 3, "epsilon": None, "noise_multiplier": 1},
    "Compare": {"epsilon": None, "epsilons": "5,10"},
}


@pytest.mark.parametrize("task", TASKS)
def test_it_shows_the_columns_the_plan_and_the_ledger_and_writes_nothing(clinic, task):
    status, output = clinic.command(task, dry_run=True, budget=50, **TASKS[task])
    assert status == 0, output
    for expected in (
        r"ward +category +0.0% +0.0% +north, south",
        "1,200, of 600 values",
        r"Cost +epsilon \d",
        "would be opened",
        "50 would be set",
    ):
        assert re.search(expected, output), output
    assert sorted(path.name for path in clinic.folder.iterdir()) == [
        "holdout.csv",
        "patients.csv",
        "unlabelled.csv",
    ]


def test_its_cost_is_the_real_runs_and_then_nothing(clinic, capsys):
    clinic.table.assign(age=["old", *clinic.table.age[1:]]).to_csv("patients.csv", index=False)
    flags = {"budget": 3, "epsilon": 3, "nb_teachers": 100}
    assert clinic.succeeds(dry_run=True, **flags)
    said = capsys.readouterr().out
    assert "Warnings" in said
    stated = float(re.search(r"Cost +epsilon (\S+)", said)[1])
    assert stated == pytest.approx(read_json(clinic.run(**flags) / "report.json")["epsilon"], abs=1e-3)
    before = files_in(clinic.folder)
    capsys.readouterr()
    assert clinic.succeeds(dry_run=True, **flags)
    said = capsys.readouterr().out
    assert ("already holds this run" in said, "'old'" in said, files_in(clinic.folder)) == (
        True,
        True,
        before,
    )


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("RunPATE", {"budget": 1}, "overrun the budget"),
        ("Compare", {"budget": 6, "epsilon": None, "epsilons": "5"}, "Together these runs"),
        ("RunPATE", {"subgroups": "wrd"}, "'wrd'"),
        ("RunPATE", {"teacher": f"{SUPPORT}/modules.py:absent"}, "no function or class"),
        ("RunPATE", {"student_params": "solver=none-such"}, "refused its parameters"),
    ],
)
def test_it_fails_where_the_real_run_would(clinic, task, flags, message):
    status, output = clinic.command(task, dry_run=True, **flags)
    assert (status, message in output, Path("data").exists()) == (1, True, False), output
