import gc
import os

# The suite runs in several processes, whose thread pools would otherwise fight for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A command still asks for its share of threads. Idle ones should sleep, and not spin on another test's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Commands run in forks of this process, which CUDA would not survive. test_on_a_gpu.py starts its own.
os.environ.setdefault("TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import itertools
import pickle

import fixed_noise
import forked
import pytest
import remembered
from hypothesis import settings
from workspace import Clinic, Workspace

from pipeline.reading import guard
from tasks.runtime.machine import keep_freed_memory

forked.set_aside_a_copy_of_the_library()
keep_freed_memory()
os.fsync = lambda descriptor: None  # tests kill processes, and never the machine, so no write can be lost
gc.set_threshold(50_000)  # with torch imported, full collections are slow
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


def pytest_collection_finish():
    gc.freeze()  # all that has been imported lasts, so no collection needs to visit it


@pytest.fixture(autouse=True, scope="session")
def remembered_results(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    of_this_run = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    remembered.install(of_this_run / "remembered")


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


@pytest.fixture(scope="module")
def reading_in_this_process():
    """For tests that read many sound files of packed formats, where forking the guard takes most of the time.

    What is read is still pickled, as it is on its way from the guard's child. Commands keep their guard.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard, "guarded", lambda path, read: pickle.loads(pickle.dumps(read())))
        yield


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


@pytest.fixture
def clinic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Clinic(tmp_path)
