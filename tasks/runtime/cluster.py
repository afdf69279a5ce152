"""Joining a job on Luigi's central scheduler."""

import atexit
import contextlib
import os
import re
import socket
from pathlib import Path
from typing import Any, Protocol, TypedDict

import luigi
from luigi.configuration import get_config
from luigi.rpc import RemoteScheduler, RPCError

from pipeline.errors import UserError
from pipeline.spec.run import USUAL_LEDGERS
from pipeline.storage.digests import digest_json
from pipeline.storage.shared_folders import SharedFolders
from tasks.terminal import complain

PER_WORKER_FLAGS = ("artifacts_dir", "ledger_dir", "data_dir", "device")


class _Worker(TypedDict):
    """What luigid says of a worker. One that `join` has checked has a "job" too."""

    name: str
    state: str
    started: float


class _Scheduler(Protocol):
    """The calls to luigid that are used here."""

    def add_task(self, *, worker: str, task_id: str, status: str, runnable: bool) -> None: ...
    def add_worker(self, worker: str, info: dict[str, str]) -> None: ...
    def disable_worker(self, worker: str) -> None: ...
    def worker_list(self, *, include_running: bool) -> list[_Worker]: ...


def _connect(url: str) -> _Scheduler:
    """Return a client of the luigid at this address, once it has answered."""
    scheduler: Any = RemoteScheduler(url)  # Luigi adds its methods at run time
    try:
        scheduler.prune()
    except (RPCError, OSError):
        raise UserError(f"No luigid answers at {url}. Start it, or add --local-scheduler.") from None
    return scheduler


def join(root: luigi.Task, *, leaves_output: bool) -> None:
    """Check this worker against the others, and give it a root task of its own.

    With a shared root, only the worker that happened to run it would print the result and exit 0.
    """
    host = re.sub(r"[^A-Za-z0-9.-]", "", socket.gethostname())
    worker = f"{host}-{os.getpid()}-{os.urandom(8).hex()}"
    get_config().set("worker", "id", worker)
    core = luigi.interface.core()
    flags = root.to_str_params()
    scheduler = _connect(core.scheduler_url or f"http://{core.scheduler_host}:{core.scheduler_port}/")

    if {"artifacts_dir", "ledger_dir"} <= flags.keys():
        job = digest_json({name: value for name, value in flags.items() if name not in PER_WORKER_FLAGS})
        folders = SharedFolders(Path(flags["artifacts_dir"]), Path(flags["ledger_dir"] or USUAL_LEDGERS))
        _check_folders(scheduler, worker, job, folders)
    root.task_id += f"_for_{worker}"
    # A worker may die between finishing a task and saying so. Luigi would let nobody who then finds the
    # task complete run it again, and would wait for it for ever.
    luigi.Task.event_handler(luigi.Event.DEPENDENCY_PRESENT)(
        lambda task: scheduler.add_task(worker=worker, task_id=task.task_id, status="DONE", runnable=True)
    )
    atexit.register(_finish, scheduler, worker, root if leaves_output else None)


def _check_folders(scheduler: _Scheduler, worker: str, job: str, folders: SharedFolders) -> None:
    """Refuse a worker that does not share its folders with the job's oldest active worker."""
    folders.mark(worker)
    scheduler.add_worker(worker, {"job": job})
    peers = [
        peer
        for peer in scheduler.worker_list(include_running=False)
        if peer.get("job") == job and peer["state"] == "active"
    ]
    oldest = min(peers, key=lambda peer: peer["started"])
    try:
        folders.check_shared_with(oldest["name"])
        folders.bind(worker)
    except UserError:
        scheduler.disable_worker(worker)
        raise


def _finish(scheduler: _Scheduler, worker: str, root: luigi.Task | None) -> None:
    """Leave the scheduler, and exit with status 1 if `root` is given and is unfinished."""
    with contextlib.suppress(RPCError, OSError):
        scheduler.disable_worker(worker)
    # Luigi's own statuses cannot tell work that others did from work that nobody did.
    if root and not root.complete():
        complain("This worker stopped before the job was finished. Run the same command to rejoin it.")
        os._exit(1)
