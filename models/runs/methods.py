"""The methods by name, each with its settings and its steps."""

from typing import Any

from models.runs.data import DataFlags
from models.runs.gradient import DpsgdRun, FederatedRun
from models.runs.gradient_steps import GradientSteps
from models.runs.pate import PateRun
from models.runs.pate_steps import PateSteps
from models.runs.run import Run
from models.runs.steps import DataSteps
from pipeline.errors import check_choice

METHODS: dict[str, tuple[type[Run], Any]] = {
    "pate": (PateRun, PateSteps),
    "dpsgd": (DpsgdRun, GradientSteps),
    "federated": (FederatedRun, GradientSteps),
}
SPELLINGS = {"dp-sgd": "dpsgd", "dp_sgd": "dpsgd", "fedavg": "federated"}


def method_named(name: str, flag: str) -> str:
    method = SPELLINGS.get(name.lower(), name.lower())
    check_choice(flag, method, METHODS)
    return method


def steps_of(settings: DataFlags, *arguments: Any, **options: Any) -> Any:
    kind = METHODS[method][1] if (method := getattr(settings, "method", None)) else DataSteps
    return kind(settings, *arguments, **options)
