"""`luigi --module faults` is the product with the fault in $FAULT planted at the place in $FAULT_AT."""

import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

from luigi.rpc import RemoteScheduler

import tasks  # noqa: F401
from pipeline.gradient import checkpoints
from pipeline.pate.teachers import Ensemble
from pipeline.privacy.ledger import journal
from pipeline.storage import build_lock
from pipeline.storage.artifacts import Artifact
from tasks.pate import TrainTeacherBatch

FAULT, PLACE = os.environ.get("FAULT"), os.environ.get("FAULT_AT")


def strike():
    if FAULT == "raise":
        raise ArithmeticError("planted fault")
    if FAULT == "stall":
        os.killpg(0, signal.SIGSTOP)
        return
    if FAULT == "hold-then-kill":
        Path("holding").touch()
        while Path("holding").exists():
            time.sleep(0.05)
        os.killpg(0, signal.SIGKILL)
    if FAULT == "kill-worker":
        os.kill(os.getpid(), signal.SIGKILL)
    if FAULT == "kill-parent":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(2)
        return
    os.killpg(0, {"kill": signal.SIGKILL, "interrupt": signal.SIGINT}[FAULT])
    time.sleep(60)


def plant(owner, name, applies):
    original = getattr(owner, name)

    def faulty(*args, **kwargs):
        if applies(*args, **kwargs):
            strike()
        return original(*args, **kwargs)

    setattr(owner, name, faulty)


def is_written(path, kind):
    return any(b'"kind": "%s"' % kind in record.read_bytes() for record in path.parent.glob("0*.json"))


def log_request(self, url, data, *args, original=RemoteScheduler._request, **kwargs):
    with Path(os.environ["SENT_LOG"]).open("a") as log:
        print(json.dumps(data), file=log)
    return original(self, url, data, *args, **kwargs)


if "SENT_LOG" in os.environ:
    RemoteScheduler._request = log_request
build_lock.STALLED_SECONDS = 2
if "START_METHOD" in os.environ:
    multiprocessing.set_start_method(os.environ["START_METHOD"], force=True)
if FAULT == "none":
    pass
elif PLACE in ("before", "after_in_child", "after_in_parent"):
    os.register_at_fork(**{PLACE: strike})
elif PLACE == "scheduling":
    plant(TrainTeacherBatch, "upstream", lambda self: True)
elif PLACE == "teacher":
    plant(Ensemble, "ballot", lambda self, teacher, x, y: teacher == 11)
elif PLACE == "after-teachers":
    plant(TrainTeacherBatch, "_show_progress", lambda self: self.part == 1)
elif PLACE == "step":
    checkpoints.CHECKPOINT_SECONDS = 0
    plant(checkpoints.Checkpoint, "save", lambda self, steps_done, state: steps_done == 4)
elif PLACE == "before-result":
    plant(journal, "write_durably", lambda path, content, **_: b'"kind": "result"' in content)
elif PLACE == "before-commit":
    plant(journal, "write_durably", lambda path, content, **_: b'"kind": "entry"' in content)
elif PLACE == "after-commit":
    plant(journal, "write_durably", lambda path, content, **_: is_written(path, b"entry"))
elif PLACE == "before-release-record":
    plant(journal, "write_durably", lambda path, content, **_: b'"kind": "release"' in content)
elif PLACE == "inside-release-record":
    plant(
        os, "replace", lambda source, path: Path(path).name == journal.HEAD and is_written(path, b"release")
    )
else:
    plant(Artifact, "_publish", lambda self, *_: self.folder.parent.name == PLACE)
