"""From a run's settings to the task that carries it out."""

from typing import Any

from models.runs.gradient import DpsgdRun, FederatedRun
from models.runs.pate import PateRun
from models.runs.run import Run
from tasks.gradient.run import RunDPSGD, RunFederated
from tasks.pate.run import RunPATE

TASKS: dict[type[Run], Any] = {PateRun: RunPATE, DpsgdRun: RunDPSGD, FederatedRun: RunFederated}


def task_for(run: Run, artifacts_dir: str) -> Any:
    return TASKS[type(run)](**run.values(), artifacts_dir=artifacts_dir)
