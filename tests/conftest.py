import gc
import os

# The suite runs in several processes, whose thread pools would otherwise fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Commands run in forks of this process, which CUDA would not survive. test_on_a_gpu.py starts its own.
os.environ.setdefault("TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import itertools

import fixed_noise
import pytest
from hypothesis import settings
from workspace import Clinic, Workspace

from tasks.runtime.configure import keep_freed_memory

keep_freed_memory()
os.fsync = lambda descriptor: None  # tests kill processes, and never the machine, so no write can be lost
gc.set_threshold(50_000)  # with torch imported, full collections are slow
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def repeatable_noise(monkeypatch):
    fixed_noise.install(monkeypatch.setattr, 0)
    monkeypatch.setattr(fixed_noise, "seeds", itertools.count(1))
    fixed_noise.seed_global_generators()


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    """A fixture that tests share is set up before `repeatable_noise`, so it needs seeded noise of its own."""
    with pytest.MonkeyPatch.context() as patch:
        if fixturedef.scope != "function":
            fixed_noise.install(patch.setattr, 0)
            fixed_noise.seed_global_generators()
        return (yield)


@pytest.fixture(autouse=True)
def own_index_of_budgets(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


@pytest.fixture
def clinic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Clinic(tmp_path)
