"""Whole runs of RunDPSGD and RunFederated, with their ledger and their release."""

import shutil
import subprocess

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from workspace import (
    SHORT,
    Workspace,
    build,
    files_in,
    finish,
    independent_accountant,
    read_csv,
    short,
    wrap,
)

import tasks
from models import load_release
from pipeline.errors import UserError
from pipeline.gradient import checkpoints
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.storage.files import read_json

both_methods = pytest.mark.parametrize("task", SHORT)
MODELS = """
from torch import nn


def grouped(input_shape, nb_classes):
    first = [nn.Conv2d(input_shape[0], 4, 5, 3), nn.GroupNorm(2, 4), nn.ReLU(inplace=True), nn.Dropout(0.1)]
    return nn.Sequential(*first, nn.Flatten(), nn.LazyLinear(nb_classes))


def batch_norm():
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(784), nn.Linear(784, 10))


class Centring(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)

    def forward(self, x):
        return super().forward((x - x.mean(0)).flatten(1))


def line_by_line():
    lines = [nn.Flatten(0, 2), nn.Linear(28, 4), nn.Unflatten(0, (-1, 28))]
    return nn.Sequential(*lines, nn.Flatten(), nn.Linear(112, 10))


def estimator():
    return object()
"""


@both_methods
def test_a_killed_run_resumes_to_the_same_model_with_one_charge(space, task):
    short(space, task, insecure_noise_seed=3)
    whole = files_in(space.run(task, artifacts_dir="elsewhere", ledger_dir="other"))
    for place, charges in (("before-commit", 0), ("step", 1), ("before-result", 1)):
        status, output = finish(space.start(task, module="faults", env={"FAULT": "kill", "FAULT_AT": place}))
        assert (status, len(space.entries()), space.releases()) == (-9, charges, [])
    assert "Training: 3/8" in output
    assert "Training: 0/8" not in output

    shutil.rmtree(space.folder / "artifacts")
    status, output = space.command(task)
    assert (status, "no new charge" in output) == (0, True), output
    assert files_in(space.releases()[0]) == whole
    assert space.releases()[0].name.startswith("INSECURE-")
    assert (len(space.entries()), (space.folder / "data/ledgers").stat().st_mode & 0o077) == (1, 0)


def test_two_commands_at_once_train_one_model(space):
    results = [finish(command) for command in [short(space).start("RunDPSGD"), space.start("RunDPSGD")]]
    assert [status for status, _ in results] == [0, 0], results
    assert sorted("Training: 8/8" in output for _, output in results) == [False, True]
    assert (len(space.entries()), len(space.releases())) == (1, 1)


def test_one_ledger_composes_all_three_methods_under_one_budget(clinic, capsys):
    clinic.defaults["anyway"] = True
    clinic.run(epsilon=3, budget=7)
    pate = clinic.defaults
    for task in SHORT:
        clinic.defaults = pate
        assert read_json(short(clinic, task).run(task) / "report.json")["unit"] == "patient_id"
    ledger = Ledger(clinic.folder / "data/ledgers/patients")
    assert [entry.method for entry in ledger.entries()] == ["pate", "dpsgd", "federated"]
    together = independent_accountant([ledger.entries()[0].record["cost"]])
    together.compose(PoissonSampledDpEvent(0.5, GaussianDpEvent(2)), 16)
    assert ledger.total_epsilon(1e-5) == pytest.approx(together.get_epsilon(1e-5), rel=1e-4)

    assert not clinic.succeeds("RunFederated", draw=1)
    assert "overrun the budget" in capsys.readouterr().err
    assert not clinic.succeeds("RunFederated", unit=None, clients=10, budget=1)
    assert len(ledger.entries()) == 3
    assert build(tasks.ShowLedger())
    assert "federated" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "least"),
    [("linear", 0.85), ("mlp", 0.85), ("cnn", 0.2), ("own.py:grouped", 0.2), ("own.py:line_by_line", 0.2)],
)
def test_each_model_learns_and_its_release_predicts_as_it_was_scored(space, model, least):
    (space.folder / "own.py").write_text(MODELS)
    release = short(space, steps=25, sample_rate=0.15, noise_multiplier=0.9, insecure_noise_seed=0).run(
        "RunDPSGD", model=model
    )
    public = space.task("RunDPSGD").plan.source.load_public()
    predicted = load_release(release, trust_code=":" in model).predict(public.test_x).astype(int)
    assert read_json(release / "report.json")["accuracy"] == np.mean(predicted == public.test_y) > least


@pytest.mark.parametrize(
    ("task", "model", "message"),
    [
        ("RunDPSGD", "batch_norm", "GroupNorm"),
        ("RunFederated", "batch_norm", "GroupNorm"),
        ("RunDPSGD", "Centring", "mixes the rows"),
        ("RunDPSGD", "estimator", "must return a torch module"),
    ],
)
def test_a_model_that_would_void_the_guarantee_is_refused_before_the_charge(
    space, capsys, task, model, message
):
    (space.folder / "own.py").write_text(MODELS)
    assert not short(space, task).succeeds(task, model=f"own.py:{model}")
    assert message in capsys.readouterr().err
    assert not space.entries()


def test_plain_federated_averaging_is_marked_resumes_and_stays_out_of_release(space, monkeypatch):
    short(
        space,
        "RunFederated",
        no_privacy=True,
        noise_multiplier=None,
        evaluate_every=4,
        dropout=0.2,
        insecure_noise_seed=0,
    )
    finish(space.start("RunFederated", module="faults", env={"FAULT": "kill", "FAULT_AT": "step"}))
    saved = []
    wrap(
        monkeypatch,
        checkpoints.Checkpoint,
        "load",
        lambda original, self: saved.append(original(self)) or saved[-1],
    )
    folder = space.run("RunFederated")
    assert saved[0][0] == 3
    assert set(saved[0][1]) == {"weights", "history"}

    report = read_json(folder / "report.json")
    assert (report["epsilon"], space.releases(), space.entries()) == (None, [], [])
    assert folder.is_relative_to(space.folder / "artifacts/private")
    for name in ("PRIVACY.md", "report.html", "report.json"):
        assert "no privacy guarantee" in (folder / name).read_text()
    history = read_csv(space.private("model/*/history.csv")[0])
    assert [line["round"] for line in history] == ["4", "8"]
    assert float(history[-1]["test_accuracy"]) == pytest.approx(report["accuracy"])
    assert float(history[-1]["held_out_accuracy"]) > 0.9


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        ("RunDPSGD", {"sample_rate": 0}, "--sample-rate must be between"),
        ("RunDPSGD", {"clip": 0}, "--clip must be between"),
        ("RunDPSGD", {"model": "ridge"}, "one of linear, mlp, cnn"),
        ("RunDPSGD", {"dataset": "adult", "model": "cnn"}, "needs images"),
        ("RunFederated", {"no_privacy": True, "epsilon": 1}, "--epsilon does not apply with --no-privacy"),
        ("RunFederated", {"partition": "random"}, "iid, label-skew"),
        ("RunFederated", {"expected_clients": 5}, "without --unit"),
    ],
)
def test_impossible_flags_are_named(task, flags, message):
    with pytest.raises(UserError, match=message):
        getattr(tasks, task)(**flags)


def test_noise_that_cannot_meet_the_stated_epsilon_is_refused(space, capsys):
    assert not short(space).succeeds("RunDPSGD", epsilon=0.5)
    assert "cannot be met with --noise-multiplier 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shape", "kind"), [((784,), np.float32), ((28, 28), np.uint8), ((28, 28), np.float32)]
)
def test_arrays_need_no_public_file_at_all(space, shape, kind):
    x = (space.x if kind is np.uint8 else space.x / 255).astype(kind).reshape(-1, *shape)
    np.savez("rows.npz", x=x[:1500], y=space.y[:1500])
    space.defaults = {"private": "rows.npz", "classes": ",".join("0123456789")}
    release = short(space, steps=20, noise_multiplier=1.5, insecure_noise_seed=0).run("RunDPSGD")
    assert read_json(release / "report.json")["pool_rows"] == 0
    assert np.mean(load_release(release).predict(x[1500:]).astype(int) == space.y[1500:]) > 0.5


def test_the_keyboard_example_finds_the_true_signs_and_a_rising_click_rate(tmp_path, monkeypatch, capsys):
    import keyboard

    def in_a_fork(words, cwd, **_):
        space = Workspace.__new__(Workspace)
        space.folder = cwd
        flags = {name[2:]: value for name, value in zip(words[4::2], words[5::2], strict=True)}
        return subprocess.CompletedProcess(
            words, *space.command(words[3], defaults={**flags, "rounds": 30, "insecure_noise_seed": 0})
        )

    monkeypatch.setattr(keyboard.subprocess, "run", in_a_fork)
    monkeypatch.setattr("sys.argv", ["keyboard.py", str(tmp_path), "--users", "2500"])
    keyboard.main()
    lines = capsys.readouterr().out.split("Clicks kept\n")[1].splitlines()
    rates = [float(line.split()[2].rstrip("%")) for line in lines[:4]]
    assert rates[0] + 10 < rates[3]
    (path,) = tmp_path.glob("artifacts/release/*/weights.csv")
    found = {line["feature"]: float(line["log_odds_yes"]) for line in read_csv(path)}
    assert found["suggestion_score"] > 0 > found["letters_typed"]


def test_parameters_that_json_stores_otherwise_still_find_their_run(space):
    (space.folder / "own.py").write_text(
        "from torch import nn\nnet = lambda sizes: nn.Sequential(nn.Flatten(), nn.Linear(*sizes))"
    )
    short(space, steps=1, model="own.py:net", model_params="sizes=(784,10)").run("RunDPSGD")
    assert len(space.entries()) == 1
