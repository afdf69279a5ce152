"""What differs from one machine to the next: quotas, file systems, devices, memory and installed versions."""

import errno
import os
import pickle
import random
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import joblib
import numpy as np
import pytest
import setuptools_scm
import threadpoolctl
import torch
from packaging.version import Version
from workspace import TESTS, digits

from models import PATEClassifier, load_release
from models.learners.own_file import seed_globals
from models.release.predictor import unpacked
from pipeline.pate.teachers import Ensemble
from pipeline.storage.files import exists_now
from tasks.runtime import machine

RESEEDING = """
import numpy as np, torch
from sklearn.linear_model import RidgeClassifier

np.random.seed(5)
torch.manual_seed(5)
"""


def test_every_commit_has_a_later_version(tmp_path):
    shutil.copy(TESTS.parent / "pyproject.toml", tmp_path)
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "add", "."], check=True)
    settings = tomllib.loads((tmp_path / "pyproject.toml").read_text())["tool"]["setuptools_scm"]
    versions = [Version("0.1.0")]
    for _ in range(2):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "change"], check=True)
        versions.append(Version(setuptools_scm.get_version(tmp_path, **settings)))
    assert versions[0] < versions[1] < versions[2]


def test_a_containers_quota_limits_the_workers_and_their_threads(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    monkeypatch.setattr(machine, "usable_cores", machine.usable_cores.__wrapped__)
    monkeypatch.setattr(os, "environ", {})
    with threadpoolctl.threadpool_limits(2):
        machine.fit_threads_to_machine()
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
    assert os.environ == {"OMP_NUM_THREADS": "1"}


def test_a_disk_with_no_hard_links_is_named_before_any_charge(space, monkeypatch, capsys):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert not space.succeeds()
    said = capsys.readouterr().err
    assert ("no hard links" in said, "Traceback" in said, space.entries()) == (True, False, [])


def test_a_name_that_nfs_remembers_as_missing_is_looked_up_again(tmp_path, monkeypatch):
    made_elsewhere = tmp_path / "votes" / "key"
    made_elsewhere.mkdir(parents=True)
    opened = []
    real_open = os.open
    monkeypatch.setattr(os, "open", lambda path, *more: opened.append(path) or real_open(path, *more))
    monkeypatch.setattr(Path, "exists", lambda path: tmp_path in opened or tmp_path not in path.parents)
    assert exists_now(made_elsewhere)


@pytest.mark.parametrize("error", [MemoryError, torch.OutOfMemoryError])
def test_running_out_of_memory_names_the_remedy(space, monkeypatch, capsys, error):
    def exhaust(*_):
        raise error

    monkeypatch.setattr(Ensemble, "ballots", exhaust)
    assert not space.succeeds()
    said = capsys.readouterr().err
    assert ("ran out of memory. Try --workers 1" in said, "Traceback" in said) == (True, False)


def test_a_pickle_from_a_gpu_opens_without_one(space):
    model = load_release(space.run(student="cnn"))
    x, _ = digits(500, 1)
    moved = pickle.loads(pickle.dumps(unpacked(model._files, False, "cuda:7", None)))
    np.testing.assert_array_equal(moved.predict(x), model.predict(x))


def next_draws():
    return np.random.random(), torch.rand(1).item(), random.random()  # noqa: NPY002


def test_a_users_model_leaves_the_callers_random_generators_alone(space):
    Path("own.py").write_text(RESEEDING)
    own = {"teacher": "own.py:RidgeClassifier", "student": "own.py:RidgeClassifier"}
    pool, _ = digits(500, 1)
    estimator = PATEClassifier(name="digits", nb_teachers=5, epsilon=500, classes=list(range(10)), **own)

    def fit():
        estimator.fit(space.x, space.y, public=pool)

    def load():
        load_release(estimator.save("saved"), trust_code=True).predict(pool)

    # Luigi itself draws from `random`, so a task is judged by the other two.
    for work, compared in ((fit, 3), (load, 3), (lambda: space.run(**own), 2)):
        seed_globals(11)
        expected = next_draws()
        seed_globals(11)
        work()
        assert next_draws()[:compared] == expected[:compared]


def test_idle_threads_are_told_to_sleep_before_any_maths_library_loads():
    script = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "numpy":
            print(os.environ["OMP_WAIT_POLICY"], os.environ["OPENBLAS_THREAD_TIMEOUT"])

sys.meta_path.insert(0, Watch())
import tasks
"""
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "OPENBLAS_"))}
    done = subprocess.run([sys.executable, "-c", script], env=plain, capture_output=True, text=True)
    assert done.stdout == "passive 18\n", done.stderr
