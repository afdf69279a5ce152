"""The methods by name. To add one, write its flags, plan and steps, and list it in `METHODS`."""

from typing import NamedTuple

from pipeline.errors import check_choice
from pipeline.gradient.plan import DpsgdPlan, FederatedPlan
from pipeline.gradient.steps import GradientSteps
from pipeline.messages import Announce, silent
from pipeline.pate.plan import PatePlan
from pipeline.pate.steps import PateSteps
from pipeline.privacy.ledger.charge import Purpose
from pipeline.spec.plan import Plan
from pipeline.spec.run import RunFlags
from pipeline.steps import Steps

SPELLINGS = {"dp-sgd": "dpsgd", "dp_sgd": "dpsgd", "fedavg": "federated"}


class Method(NamedTuple):
    """One way of learning with privacy."""

    plan: type[Plan]
    steps: type[Steps[Plan]]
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
    """The key in `METHODS` that a user meant, in any of its spellings."""
    method = SPELLINGS.get(name.lower(), name.lower())
    check_choice(flag, method, METHODS)
    return method


def resolve(flags: RunFlags) -> Plan:
    """The plan that one method's flags make."""
    return METHODS[flags.method].plan.resolve(flags)


def steps_of(plan: Plan, *, announce: Announce = silent, purpose: Purpose = "release") -> Steps[Plan]:
    """The steps of a plan's method, with nothing stored."""
    return METHODS[plan.method].steps(plan, announce=announce, purpose=purpose)
