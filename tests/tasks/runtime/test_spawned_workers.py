"""macOS starts each worker afresh, where Linux forks it. A run must read and fail alike."""

import pytest
from workspace import finish

pytestmark = pytest.mark.long


def spawning(space, fault="none", place="", **flags):
    env = {"START_METHOD": "spawn", "FAULT": fault, "FAULT_AT": place}
    return finish(space.start(module="faults", env=env, fresh=True, workers=2, **flags))


def test_workers_get_every_flag(space):
    status, output = spawning(space, nb_teachers=2, epsilon=5000)
    assert status == 0, output
    assert "2 ridge teachers" in output
    assert space.entries()[0]["settings"]["nb_teachers"] == 2


def test_a_mistake_is_said_once_with_no_traceback(clinic):
    status, output = spawning(clinic, label="diagnosys")
    assert status == 1
    assert output.count("Error: ") == 1
    assert "diagnosys" in output
    assert "Traceback" not in output


def test_a_bug_shows_its_traceback_without_the_flags(space):
    status, output = spawning(space, "raise", "rows")
    assert status == 1
    assert "ArithmeticError: planted fault" in output
    assert "raised an exception" in output
    assert "run the same command to resume" in output


def test_a_killed_worker_is_reported(space):
    status, output = spawning(space, "kill-worker", "rows")
    assert status == 1
    assert "was killed" in output


def test_ctrl_c_ends_the_run_cleanly(space):
    status, output = spawning(space, "interrupt", "rows")
    assert status != 0
    assert output.count("Interrupted") == 1
    assert "Traceback" not in output
