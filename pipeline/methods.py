"""The methods by name. To add one, write its flags, plan and steps, and list it in `METHODS`."""

from typing import Any, NamedTuple

from pipeline.errors import check_choice
from pipeline.gradient.plan import DpsgdPlan, FederatedPlan
from pipeline.gradient.steps import GradientSteps
from pipeline.pate.plan import PatePlan
from pipeline.pate.steps import PateSteps
from pipeline.spec.data import DataFlags
from pipeline.spec.plan import DataPlan, Plan
from pipeline.spec.run import RunFlags
from pipeline.steps import DataSteps

SPELLINGS = {"dp-sgd": "dpsgd", "dp_sgd": "dpsgd", "fedavg": "federated"}


class Method(NamedTuple):
    plan: type[Plan]
    steps: Any
    command: str

    @property
    def flags(self) -> type[RunFlags]:
        return self.plan.flags_type


METHODS = {
    "pate": Method(PatePlan, PateSteps, "RunPATE"),
    "dpsgd": Method(DpsgdPlan, GradientSteps, "RunDPSGD"),
    "federated": Method(FederatedPlan, GradientSteps, "RunFederated"),
}


def method_named(name: str, flag: str) -> str:
    method = SPELLINGS.get(name.lower(), name.lower())
    check_choice(flag, method, METHODS)
    return method


def resolve(flags: DataFlags) -> Any:
    """The plan that these flags make. Flags of no method make only a plan of the data."""
    return (METHODS[flags.method].plan if hasattr(flags, "method") else DataPlan).resolve(flags)


def steps_of(plan: DataPlan, *arguments: Any, **options: Any) -> Any:
    return (METHODS[plan.method].steps if isinstance(plan, Plan) else DataSteps)(plan, *arguments, **options)
