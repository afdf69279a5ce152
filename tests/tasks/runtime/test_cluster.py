"""A real luigid on loopback, with two workers that share their folders."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import fixed_noise
import luigi
import pytest
from luigi.rpc import RemoteScheduler
from workspace import LUIGI, TESTS, finish

from pipeline.storage import build_lock


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def luigid(tmp_path_factory):
    """With the shipped config, and a shorter wait for a silent worker."""
    folder, port = tmp_path_factory.mktemp("luigid"), free_port()
    config = (TESTS.parent / "examples/luigid.cfg").read_text()
    (folder / "luigi.cfg").write_text(config.replace("disconnect_delay = 10", "disconnect_delay = 4"))
    server = subprocess.Popen(
        [str(Path(LUIGI).with_name("luigid")), "--address", "127.0.0.1", "--port", str(port)],
        cwd=folder,
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listening)
    yield f"http://127.0.0.1:{port}/"
    server.kill()
    server.wait()


@pytest.fixture
def worker(space, luigid, request):
    """Starts one. Each test has its own seed, and so its own job on the one scheduler."""
    started = []

    def start(fault="none", place="teacher", **flags):
        flags = {"scheduler_url": luigid, "workers": 1, "seed": len(request.node.name), **flags}
        started.append(space.start(module="faults", env={"FAULT": fault, "FAULT_AT": place}, **flags))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def is_stopped(process):
    return os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None


def assert_finished_once(space, survivor):
    status, output = finish(survivor)
    assert status == 0, output
    assert "Student accuracy" in output
    assert "Warning:" not in output
    assert (len(space.releases()), len(space.entries())) == (1, 1)


@pytest.mark.long
def test_the_job_outlives_a_killed_worker(space, worker):
    doomed = worker("hold-then-kill")
    wait_until((space.folder / "holding").exists)
    survivor = worker()
    wait_until(lambda: len(space.stamps("teachers")) == 1)  # so both have trained teachers
    (space.folder / "holding").unlink()
    assert finish(doomed)[0] == -signal.SIGKILL
    assert_finished_once(space, survivor)


@pytest.mark.long
def test_the_job_outlives_a_stalled_worker_which_does_no_harm_when_it_wakes(space, worker):
    stalled = worker("stall", workers=2)
    wait_until(lambda: is_stopped(stalled))
    assert_finished_once(space, worker(workers=2))
    before = space.stamps()

    os.killpg(stalled.pid, signal.SIGCONT)
    assert finish(stalled)[0] == 0
    assert (space.stamps(), len(space.releases()), len(space.entries())) == (before, 1, 1)


def test_a_task_that_was_finished_but_never_reported_holds_nobody_up(space, worker):
    assert finish(worker("kill", "after-teachers"))[0] == -signal.SIGKILL
    assert_finished_once(space, worker())


def test_a_worker_that_sees_other_folders_refuses(space, worker):
    first = worker("hold-then-kill")
    wait_until((space.folder / "holding").exists)
    for flags, cause in (
        ({"ledger_dir": "other"}, "not the ledger folder"),
        ({"ledger_dir": "other", "artifacts_dir": "elsewhere"}, "not the ledger folder"),
        ({"artifacts_dir": "elsewhere"}, "not the artifacts folder"),
        ({"ledger_dir": "other", "epsilon": 5}, "that earlier workers on artifacts used"),
    ):
        status, output = finish(worker(**flags))
        assert (status, cause in output, "Traceback" in output) == (2, True, False), output
    assert first.poll() is None
    assert not list(space.folder.glob("other/*/0*.json"))


def test_a_refused_run_ends_every_worker_and_charges_nothing(space, worker):
    for process in [worker(budget=1), worker(budget=1)]:
        status, output = finish(process)
        assert (status, "overrun the budget" in output) == (1, True), output
    assert not space.entries()


@pytest.mark.parametrize(
    ("fault", "place", "secret"),
    [
        ("none", "", "Private-Cell"),
        ("raise", "teacher", "planted fault"),
        ("raise", "scheduling", "planted fault"),
    ],
)
def test_luigid_never_hears_why_a_task_failed(clinic, luigid, fault, place, secret):
    clinic.table.loc[7, "diagnosis"] = secret if fault == "none" else "Well"
    clinic.table.to_csv("patients.csv", index=False)
    environment = {"FAULT": fault, "FAULT_AT": place, "SENT_LOG": "sent.log"}
    status, output = clinic.command(module="faults", env=environment, scheduler_url=luigid, workers=1)
    sent = Path("sent.log").read_text()
    assert (status, secret in output) == (1, True), output
    assert ("only the worker's own terminal" in sent, secret in sent) == (True, False)


def test_a_claim_waits_for_a_live_holder_however_long_it_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(build_lock, "PULSE_SECONDS", 0.02)
    monkeypatch.setattr(build_lock, "STALLED_SECONDS", 0.5)
    events = []

    def second():
        with build_lock.building_alone(tmp_path, "key") as folder:
            events.append(folder.name)

    with build_lock.building_alone(tmp_path, "key"):
        (waiter := threading.Thread(target=second)).start()
        time.sleep(1)
        events.append("first is done")
    waiter.join()
    assert events == ["first is done", "key"]


def test_a_task_that_fails_in_a_spawned_worker_is_not_retried(space, luigid):
    env = {"START_METHOD": "spawn", "FAULT": "raise", "FAULT_AT": "rows"}
    flags = {"scheduler_url": luigid, "workers": 2, "seed": 901}
    status, output = finish(space.start(module="faults", env=env, fresh=True, **flags))
    assert status == 1
    assert output.count("ArithmeticError: planted fault") == 1


def test_a_build_uses_the_scheduler_that_it_is_given(space, luigid):
    task = space.task("PartitionData", seed=902)
    assert luigi.build([task], scheduler_url=luigid)
    assert RemoteScheduler(luigid).task_list("DONE", "")[task.task_id]["name"] == "PartitionData"


@pytest.mark.parametrize("options", [{"local_scheduler": True}, {}], ids=["local", "central"])
def test_a_build_ends_after_a_failure_whichever_scheduler_is_configured(clinic, luigid, options):
    Path("luigi.cfg").write_text(f"[core]\nscheduler_url = {luigid}\n")
    flags = {name: str(value) for name, value in clinic.defaults.items()} | {"label": "diagnosys"}
    script = f"import luigi, tasks; luigi.build([tasks.RunPATE(**{flags})], **{options})"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=fixed_noise.environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stderr.count("Error: ") == 1, done.stderr
