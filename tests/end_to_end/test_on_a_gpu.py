"""Real commands on a real GPU, each in a new process."""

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
from models.devices.gpu_arrays import DRIVER_FILES

ON_GPU = {"CUDA_VISIBLE_DEVICES": os.environ["TEST_GPUS"]}
pytestmark = pytest.mark.skipif(
    not (os.environ["TEST_GPUS"] and any(Path(file).exists() for file in DRIVER_FILES)), reason="needs a GPU"
)
STEPS = {"nb_teachers": None, "epsilon": 8}
DROPOUT = """
from torch import nn


def make(nb_features, nb_classes):
    return nn.Sequential(nn.Dropout(0.1), nn.Linear(nb_features, nb_classes))
"""


def released(space, task, **flags):
    status, output = space.command(task, fresh=True, env=ON_GPU, device="cuda", workers=2, **flags)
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
def test_a_model_from_the_gpu_learns_and_predicts_alike_on_the_cpu(space, task, flags, least):
    release, report = released(space, task, **flags)
    x, y = (array[300:] for array in digits(500, 1))
    accuracy = np.mean(load_release(release, device="cpu").predict(x) == y.astype(str))
    assert accuracy > least
    assert "holdout" in flags or accuracy == pytest.approx(report["accuracy"], abs=0.011)


@pytest.mark.parametrize("task", ["RunDPSGD", "RunFederated"])
def test_a_users_own_module(clinic, task):
    Path("own.py").write_text(DROPOUT)
    assert (
        released(clinic, task, nb_teachers=None, model="own.py:make", features="standard")[1]["auroc"] > 0.85
    )


def test_text_is_embedded_on_it(clinic):
    for flag, count in (("private", 600), ("public", 300), ("test", 200)):
        tiny_models.notes(count, count).to_csv(clinic.defaults[flag], index=False)
    flags = {"text": "note", "text_model": tiny_models.sentence_encoder(clinic.folder / "encoder")}
    assert released(clinic, "RunDPSGD", nb_teachers=None, unit=None, **flags)[1]["accuracy"] > 0.85


CHECKS = """
import pathlib, torch
import test_gpu_path as path
from models.learners import batch_plan
from models.learners.networks import seeded

torch.rand(1, device="cuda")
before = torch.cuda.get_rng_state()
with seeded(1):
    torch.rand(1, device="cuda")
assert torch.equal(before, torch.cuda.get_rng_state()), "the GPU's generator was not restored"

batch_plan.MIN_STEPS = 1
pathlib.Path("own.py").write_text(path.MODELS)
for teacher in ("cnn", "own.py:noisy"):
    path.assert_isolated(teacher, "cuda")
"""


def test_no_teacher_moves_another_by_a_single_bit(tmp_path):
    environment = fixed_noise.environment() | ON_GPU
    environment["PYTHONPATH"] += f"{os.pathsep}{TESTS / 'models'}"
    done = subprocess.run(
        [sys.executable, "-c", CHECKS], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
