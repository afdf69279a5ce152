"""Private training of a user's torch module: rows stay apart by construction, and ordinary modules train."""

import dataclasses

import numpy as np
import pytest
import torch
from workspace import SUPPORT

import tasks
from models import load_release
from models.features import PublicFeatures
from models.features.rows import Rows
from models.learners.recalibrating import outputs_apart
from models.learners.snapshot import Snapshot
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.gradient import network
from pipeline.gradient.per_example import Isolated
from pipeline.gradient.steppers import Setup
from pipeline.outcomes import of_classes
from pipeline.privacy.ledger import journal
from pipeline.privacy.noise import NoiseSource
from pipeline.reading.encodings import Encoding
from pipeline.storage.files import read_json

pytestmark = pytest.mark.usefixtures("reading_in_this_process")

WIDTH, CLIP = 5, 0.5
ENCODING, NOTHING = Encoding(kind="vectors", shape=(WIDTH,)), np.empty((0, WIDTH), np.float32)
PUBLIC = PublicData.without_rows(of_classes("ab"), ENCODING)
X = np.random.default_rng(0).integers(2, size=(60, WIDTH)).astype(np.float32)
Y = X[:, 0].astype(np.int64)
WITH_AN_ODD_ROW = np.vstack([np.full((1, WIDTH), 77, np.float32), X]), np.r_[0, Y]
MIXERS = ["less_the_largest", "over_the_largest", "bare_batch_norm"]
KEEPERS = ["in_a_buffer", "in_an_attribute", "in_a_global", "in_its_class", "in_a_closure", "in_an_array"]
SELF_EDITORS = ["shortens_its_codes", "replaces_its_weights", "adds_to_its_weights"]


def module(name):
    return f"{SUPPORT / 'modules.py'}:{name}"


def setup_of(task, name, **flags):
    flags = {"model": module(name), "learning_rate": 1, "clip": CLIP, "sample_rate": 1, **flags}
    if task == "RunDPSGD":
        settings = tasks.RunDPSGD(optimizer="sgd", expected_units=1, **flags).plan.descent
    else:
        flags = {"clients": 100, "held_out_share": 0, "row_cap": 1, "evaluate_every": 1, **flags}
        settings = dataclasses.replace(tasks.RunFederated(**flags).plan.descent, simulated=None)
    return Setup(settings, PUBLIC, PublicFeatures.of("none", ENCODING, NOTHING, NOTHING).featurizer, "id")


def clips_moved(task, name, **flags):
    """By one more row, over two steps with no noise of which only the first changes anything."""
    setup, found = setup_of(task, name, **flags), []
    for x, y in (WITH_AN_ODD_ROW, (X, Y)):
        ids = [f"person {len(y) - row + 3}" for row in range(len(y))]
        stepper = setup.stepper(PrivateData.of(x, y, ids), x, 1e-9)
        start = stepper.state()
        for _ in range(2):
            stepper.restore(start)
            stepper.step(0, NoiseSource.insecure(0))
        found.append(stepper.state()["weights"])
    return np.linalg.norm(found[0] - found[1]) * setup.settings.divisor / CLIP


@pytest.fixture
def unprobed(monkeypatch):
    monkeypatch.setattr(network, "mixes_rows", lambda model, x: False)


@pytest.mark.parametrize("task", ["RunDPSGD", "RunFederated"])
@pytest.mark.parametrize("name", [*MIXERS[:2], "mixes_only_large_rows", *KEEPERS, *SELF_EDITORS])
def test_one_row_moves_a_step_by_one_clip_whatever_the_module_does(task, name, unprobed):
    assert clips_moved(task, name) <= 1.001


@pytest.mark.parametrize("task", ["RunDPSGD", "RunFederated"])
@pytest.mark.parametrize("name", [*KEEPERS, "replaces_its_weights"])
def test_without_the_snapshot_it_moves_further(task, name, monkeypatch, unprobed):
    monkeypatch.setattr(Snapshot, "restore", lambda self: None)
    monkeypatch.setattr(network.Network, "check_can_read", lambda self, x: None)
    assert clips_moved(task, name) > 2


def test_gradients_from_a_shared_batch_move_it_further(monkeypatch):
    def together(self, x, y):
        losses = torch.nn.functional.cross_entropy(self._network.model(x), y, reduction="none")
        parts = (torch.autograd.grad(loss, self._network.learned, retain_graph=True) for loss in losses)
        return torch.stack([torch.cat([each.flatten() for each in part]) for part in parts])

    monkeypatch.setattr(Isolated, "gradients", together)
    assert clips_moved("RunDPSGD", "mixes_only_large_rows") > 2


@pytest.mark.parametrize("is_guarded", [True, False])
def test_scoring_held_out_clients_changes_no_weight(is_guarded, monkeypatch):
    setup = setup_of("RunFederated", "shortens_its_codes")
    made = setup.network()
    before = made.stored_weights()
    if not is_guarded:
        monkeypatch.setattr(Snapshot, "restore", lambda self: None)
    made.accuracy(*WITH_AN_ODD_ROW)
    assert np.array_equal(before, made.stored_weights()) == is_guarded


@pytest.mark.parametrize("name", ["replaces_its_weights", "always_random"])
def test_one_private_row_changes_no_other_rows_score(name):
    setup = setup_of("RunDPSGD", name)
    model = setup.model({"weights": setup.network().stored_weights()})
    alone, after = (outputs_apart(model, Rows(x, setup.featurizer)) for x in (X, WITH_AN_ODD_ROW[0]))
    np.testing.assert_array_equal(alone, after[1:])


@pytest.mark.parametrize("name", ["lstm", "gru", "transformer", "adds_in_place", "spare_layer", "by_closure"])
def test_each_gradient_is_that_of_plain_backpropagation_on_its_row(name):
    made = setup_of("RunDPSGD", name, model_params="dropout=0" * (name == "transformer")).network()
    x, y = made.batch(X[:6], Y[:6])
    for row, found in enumerate(Isolated(made).gradients(x, y)):
        made.model.zero_grad()
        torch.nn.functional.cross_entropy(made.model(x[row : row + 1]), y[row : row + 1]).backward()
        parts = (torch.zeros_like(each) if each.grad is None else each.grad for each in made.learned)
        torch.testing.assert_close(found, torch.cat([part.flatten() for part in parts]), atol=1e-5, rtol=1e-4)


@pytest.fixture
def vectors(clinic):
    x = np.random.default_rng(1).integers(2, size=(700, WIDTH)).astype(np.float32)
    y = (x.sum(axis=1) > 2).astype(int)
    for name, rows in (("private", slice(400)), ("public", slice(400, 500)), ("test", slice(500, None))):
        np.savez(f"{name}.npz", x=x[rows] + rows.indices(700)[0] / 1e5, y=y[rows])
    clinic.defaults = {name: f"{name}.npz" for name in ("private", "public", "test")}
    return clinic


RUNS = {
    "RunDPSGD": {"steps": 25, "sample_rate": 0.05, "noise_multiplier": 0.5, "learning_rate": 0.2},
    "RunFederated": {
        "rounds": 30,
        "clients": 300,
        "row_cap": 1,
        "noise_multiplier": 0.5,
        "learning_rate": 4,
        "clip": 2,
    },
    "RunPATE": {
        "nb_teachers": 4,
        "epsilon": 5000,
        "teacher_params": "learning_rate=0.1",
        "student_params": "learning_rate=0.1",
    },
}


def flags_for(task, name):
    roles = ("teacher", "student") if task == "RunPATE" else ("model",)
    return {**RUNS[task], **dict.fromkeys(roles, module(name))}


@pytest.mark.parametrize(
    ("task", "name"),
    [
        *(("RunDPSGD", name) for name in ("lstm", "gru", "transformer", "softmax", "log_softmax")),
        *((task, name) for task in RUNS for name in ("squeezed", "sigmoid")),
    ],
)
def test_an_ordinary_module_trains_and_its_release_gives_both_classes(vectors, task, name):
    gentler = {"learning_rate": 0.05, "sample_rate": 0.1} if name == "transformer" else {}
    release = vectors.run(task, **flags_for(task, name) | gentler, insecure_noise_seed=0)
    test, model = np.load("test.npz"), load_release(release, trust_code=True)
    assert np.mean(model.predict(test["x"]).astype(int) == test["y"]) > 0.75
    if "softmax" in name:  # read as scores, probabilities would never give more than 0.74
        assert model.predict_proba(test["x"]).max() > 0.8
    np.testing.assert_allclose(
        model.predict_proba(test["x"][:1]), model.predict_proba(test["x"])[:1], atol=1e-5
    )


@pytest.mark.parametrize(
    ("task", "name", "message"),
    [
        *(("RunDPSGD", name, "mixes the rows") for name in MIXERS),
        *((task, "needs_two_rows", "IndexError") for task in RUNS),
        *((task, "unsaved_randomness", "once it is saved") for task in RUNS),
        *((task, "cannot_be_saved", "BFloat16") for task in RUNS),
        ("RunPATE", "cannot_be_pickled", "pickle"),
    ],
)
def test_a_model_that_cannot_work_costs_nothing(vectors, capsys, task, name, message):
    flags = (
        {"student": module(name), "nb_teachers": 4, "epsilon": 50}
        if task == "RunPATE"
        else flags_for(task, name)
    )
    assert not vectors.succeeds(task, **flags)
    said = capsys.readouterr().err
    assert (message in said, "Traceback" in said, vectors.entries()) == (True, False, []), said


def test_compare_tries_every_model_before_its_first_charge(vectors):
    assert not vectors.succeeds(
        "Compare", methods="dpsgd,pate", epsilons="5", student=module("cannot_be_saved")
    )
    assert not vectors.entries()


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("side", ["private", "test"])
def test_a_row_that_the_module_cannot_read_costs_nothing(vectors, capsys, side, dry_run):
    np.savez(f"{side}.npz", x=np.vstack([X, [[100] * WIDTH]]) + 0.5, y=np.r_[Y, 0])
    assert not vectors.succeeds(
        "RunDPSGD", model=module("shortens_its_codes"), features="none", dry_run=dry_run, anyway=True
    )
    assert ("IndexError" in capsys.readouterr().err, vectors.entries()) == (True, [])


def test_a_model_that_format_1_let_leak_is_neither_released_nor_charged_again(vectors, monkeypatch, capsys):
    vectors.defaults = {
        "private": "private.npz",
        "classes": "0,1",
        **flags_for("RunDPSGD", "shortens_its_codes"),
    }
    monkeypatch.setattr(journal, "LEDGER_FORMAT", 1)
    assert not vectors.succeeds("RunDPSGD", steps=1)
    monkeypatch.setattr(journal, "LEDGER_FORMAT", 2)
    assert not vectors.succeeds("RunDPSGD", steps=1)
    assert ("do not publish" in capsys.readouterr().err, len(vectors.entries())) == (True, 1)
    assert read_json(vectors.run("RunDPSGD", steps=1, draw=1) / "report.json")["epsilon"]


@pytest.mark.parametrize(("name", "is_slow"), [("lstm", False), ("BranchesOnValues", True)])
def test_a_model_that_goes_row_by_row_is_said_to_be_slow(vectors, capsys, name, is_slow):
    vectors.succeeds("RunDPSGD", **flags_for("RunDPSGD", name), dry_run=True)
    assert ("one row at a time" in capsys.readouterr().out) == is_slow
