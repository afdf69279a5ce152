"""Real commands on a real GPU. Each test also runs on the CPU, so that it cannot rot where there is none."""

import json
import os
import subprocess
import sys
from pathlib import Path

import fixed_noise
import numpy as np
import pytest
import tiny_models
from workspace import TESTS, digits

from models import load_release
from models.devices.gpu import DRIVER_FILES

ON_GPU = {"CUDA_VISIBLE_DEVICES": os.environ["TEST_GPUS"]}
HAS_GPU = os.environ["TEST_GPUS"] and any(Path(file).exists() for file in DRIVER_FILES)
CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="needs a GPU"))
pytestmark = pytest.mark.parametrize("device", ["cpu", CUDA])
STEPS = {"nb_teachers": None, "epsilon": 8}
DROPOUT = """
from torch import nn


def make(nb_features, nb_classes):
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(nb_features, nb_classes))
"""


def released(space, task, device, **flags):
    fresh = device == "cuda"  # CUDA must start in a process that is no fork of the tests
    env = ON_GPU if fresh else None
    status, output = space.command(task, fresh=fresh, env=env, device=device, workers=2, **flags)
    assert status == 0, output
    (release,) = space.releases()
    return release, json.loads((release / "report.json").read_text())


@pytest.mark.parametrize(
    ("task", "flags", "least"),
    [
        ("RunPATE", {}, 0.9),
        ("RunPATE", {"aggregator": "soft", "holdout": 0.1}, 0.7),
        ("RunPATE", {"teacher": "cnn", "student": "cnn"}, 0.7),
        ("RunDPSGD", STEPS, 0.8),
        ("RunDPSGD", STEPS | {"model": "cnn"}, 0.3),
        ("RunFederated", STEPS | {"clients": 200}, 0.5),
    ],
)
def test_a_model_learns_and_predicts_alike_on_the_cpu(space, device, task, flags, least):
    release, report = released(space, task, device, **flags)
    x, y = (array[300:] for array in digits(500, 1))
    accuracy = np.mean(load_release(release, device="cpu").predict(x) == y.astype(str))
    assert accuracy > least
    assert "holdout" in flags or accuracy == pytest.approx(report["accuracy"], abs=0.011)


@pytest.mark.parametrize("task", ["RunDPSGD", "RunFederated"])
def test_a_users_own_module(clinic, device, task):
    Path("own.py").write_text(DROPOUT)
    _, report = released(clinic, task, device, nb_teachers=None, model="own.py:make", features="standard")
    assert report["auroc"] > 0.85


def test_text_is_embedded_on_it(clinic, device):
    for flag, count in (("private", 600), ("public", 300), ("test", 200)):
        tiny_models.notes(count, count).to_csv(clinic.defaults[flag], index=False)
    flags = {"text": "note", "text_model": tiny_models.sentence_encoder(clinic.folder / "encoder")}
    assert released(clinic, "RunDPSGD", device, nb_teachers=None, unit=None, **flags)[1]["accuracy"] > 0.85


CHECKS = """
import pathlib, sys, torch
import test_gpu_path as path
from models.learners import networks

device = sys.argv[1]
state_of = torch.cuda.get_rng_state if device == "cuda" else torch.get_rng_state
torch.rand(1, device=device)
before = state_of()
with networks.seeded(1):
    torch.rand(1, device=device)
assert torch.equal(before, state_of()), "the device's generator was not restored"

networks.MIN_STEPS = 1
pathlib.Path("own.py").write_text(path.MODELS)
for teacher in ("cnn", "own.py:noisy"):
    path.assert_isolated(teacher, device)
"""
MAPPED = """
import pathlib, sys
from models.learners.learner import Learner
from pipeline.gradient.mapped import MappedGradients
from pipeline.gradient.network import Network
import test_gpu_path as path

pathlib.Path("own.py").write_text(path.MODELS)
ensemble = path.ensemble_of("cnn", "cpu")
for name in ("own.py:wide", "own.py:Recurrent"):
    learner = Learner.parse("--model", name, None)
    network = Network.of(learner, ensemble.queries[0][:4], ensemble.public.outcome, 0, sys.argv[1])
    assert MappedGradients.of(network), f"{name} would be trained one row at a time"
"""


@pytest.mark.parametrize("script", [CHECKS, MAPPED], ids=["teachers are isolated", "gradients are mapped"])
def test_in_a_new_process(tmp_path, device, script):
    environment = fixed_noise.environment() | ON_GPU
    environment["PYTHONPATH"] += f"{os.pathsep}{TESTS / 'models' / 'devices'}"
    done = subprocess.run(
        [sys.executable, "-c", script, device], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
