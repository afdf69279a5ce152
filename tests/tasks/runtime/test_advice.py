"""Advice can be followed: each flag that it names is one of the task that shows it."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest
from workspace import TESTS, build, read_csv, short

import tasks
from pipeline.advice import unknown_flags
from tasks.runtime.registry import flag_names

ROOT = TESTS.parent
LUIGIS = ["module", "help", "workers", "local_scheduler", "scheduler_url"]
RUNS = ["RunPATE", "RunDPSGD", "RunFederated"]
STUDY = ["EnrolSite", "ProposeStudy", "JoinStudy", "RunStudy"]
# Whose messages each part of the source holds. The first match counts, and any other part serves every run.
# A flag must be one of at least one task in the list.
OWNERS = {
    "tasks/commands/analyze_votes": ["AnalyzeVotes"],
    "tasks/commands/audit": ["AuditPrivacy"],
    "tasks/commands/compare": ["Compare"],
    "tasks/commands/evaluate": ["Evaluate"],
    "tasks/commands/export": ["Export"],
    "tasks/commands/inspect_votes": ["InspectVotes"],
    "tasks/commands/plan": ["PlanPATE", "RunPATE"],  # it prints the command to run
    "tasks/commands/predict": ["Predict"],
    "tasks/commands/show_ledger": ["ShowLedger"],
    "tasks/commands/status": ["Status", "FreeSpace"],
    "pipeline/audit": ["AuditPrivacy"],
    "pipeline/commands/comparison": ["Compare"],
    "pipeline/commands/evaluat": ["Evaluate"],
    "pipeline/commands/paid_entry": ["ShowLedger"],
    "pipeline/pate/tools/vote_file_analysis": ["AnalyzeVotes"],
    "pipeline/pate/vote_files": ["AnalyzeVotes"],
    "pipeline/pate/outside": ["RunPATE"],
    "pipeline/pate/tools/shard_files": ["PartitionData"],
    "tasks/pate": ["RunPATE", "PartitionData"],
    "tasks/writing_shards": ["PartitionData"],
    "pipeline/pate/tools/vote_tables": ["InspectVotes"],
    "pipeline/sites": STUDY,
    "tasks/study": STUDY,
    "*/gradient": ["RunDPSGD", "RunFederated"],
    "*/pate": ["RunPATE"],
    "models/release": [*RUNS, "Predict"],
    "models/onnx": ["Export"],
    "pipeline/outcomes": [*RUNS, "Predict"],
    "pipeline/privacy": [*RUNS, "Compare"],
    "pipeline/release": [*RUNS, "Compare", "Evaluate"],
}
# The other tasks that read a user's table, with the least that makes each.
READERS = {
    "Predict": {"release": "model", "data": "new.csv"},
    "Evaluate": {"release": "model", "data": "new.csv"},
    "JoinStudy": {"site": "north", "exchange": "shared", "private": "new.csv"},
    "RunStudy": {"site": "hub", "exchange": "shared"},
}


def messages_in(path):
    """Each text in the source that has several words, other than a docstring. X stands for a value."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    skipped |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        elif isinstance(node, ast.Constant) and id(node) not in skipped and " " in str(node.value):
            yield str(node.value)


def flags_of(*names):
    return [*LUIGIS, *(name for task in names for name in flag_names(getattr(tasks, task)))]


def unusable(task, said):
    """A flag in a study's terms may be advised, if the message says who gives it."""
    for_the_coordinator = said.partition("the coordinator gives")[2]
    return [each for each in unknown_flags(said, flags_of(task)) if each not in for_the_coordinator]


def test_every_flag_in_a_message_is_one_of_the_tasks_that_can_show_it():
    faults, count = [], 0
    for path in (
        path for package in ("tasks", "models", "pipeline") for path in ROOT.glob(f"{package}/**/*.py")
    ):
        name = path.relative_to(ROOT).as_posix()
        owners = next(
            (each for part, each in OWNERS.items() if re.match(part.replace("*", r"\w+"), name)), RUNS
        )
        for message in messages_in(path):
            count += "--" in message
            faults += [(name, each, message) for each in unknown_flags(message, flags_of(*owners))]
    assert count > 200
    assert not faults, "\n".join(map(str, faults))


@pytest.mark.parametrize("task", READERS)
def test_the_readers_advice_fits_every_task_that_reads(task):
    command = getattr(tasks, task)(**READERS[task])
    packages = ("reading", "datasets", "outcomes", "privacy")
    paths = [path for package in packages for path in ROOT.glob(f"pipeline/{package}/**/*.py")]
    for message in (message for path in paths for message in messages_in(path)):
        said = command.advised(f"The cause.\n{message}")
        assert unusable(task, said) == [], said
        if not unknown_flags(message, flag_names(command)):
            assert said == f"The cause.\n{message}"


def test_a_site_is_never_left_with_only_the_advice_that_protects_less():
    message = "Ids repeat.\nGive --unit id to protect people, or --protect-rows if rows are meant."
    said = tasks.JoinStudy(**READERS["JoinStudy"]).advised(message)
    assert said == f"{message} In a study, the coordinator gives --unit to ProposeStudy."


def test_mistakes_in_new_rows_get_advice_that_the_task_can_follow(clinic, capsys):
    release, rows = short(clinic).run("RunDPSGD"), clinic.test
    files = {
        "has no column 'age'": rows.drop(columns="age"),
        "is not a number": rows.assign(age="old"),
        "count as missing": rows.assign(age=rows.age.where(rows.index > 20, -1).replace(-1, "old")),
        "no header": rows.set_axis([str(7 + each) for each in range(rows.shape[1])], axis=1),
    }
    cases = [("Predict", cause, table) for cause, table in files.items()]
    cases += [("Evaluate", cause, files[cause]) for cause in ("has no column 'age'", "is not a number")]
    cases += [("Evaluate", "'Unsure'", rows.assign(diagnosis=rows.diagnosis.where(rows.index > 0, "Unsure")))]
    for task, cause, table in cases:
        table.to_csv("new.csv", index=False)
        capsys.readouterr()
        build(getattr(tasks, task)(release=release, data="new.csv"))
        said = "".join(capsys.readouterr())
        assert cause in said
        assert unusable(task, said) == [], said
        assert "The public file or schema has it" not in said


def test_the_manuals_onnx_snippet_takes_columns_as_people_name_them(clinic, capsys):
    pytest.importorskip("onnxruntime", reason="needs the [export] extra")
    headers = {"age": "Age (Years)", "crp": "C-Reactive Protein", "ward": "WARD"}
    files = {"patients.csv": clinic.table, "unlabelled.csv": clinic.pool, "holdout.csv": clinic.test}
    for name, table in (files | {"new.csv": clinic.test}).items():
        wards = {"North": "+ve", "South": "'-ve" if name == "new.csv" else "-ve"}
        table.replace({"ward": wards}).rename(columns=headers).to_csv(name, index=False)
    release = short(clinic).run("RunDPSGD")
    assert build(tasks.Export(release=release))
    assert build(tasks.Predict(release=release, data="new.csv"))

    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/export.md").read_text(), re.DOTALL)
    capsys.readouterr()
    exec(snippet, {})
    expected = [float(line["probability_Well"]) for line in read_csv(Path("predictions.csv"))]
    np.testing.assert_allclose(json.loads(capsys.readouterr().out), expected, atol=1e-4)
