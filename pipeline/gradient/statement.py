"""The privacy statement of a DP-SGD or federated release."""

from typing import Any

from pipeline.gradient.noise_scale import moments_accountant_epsilon
from pipeline.privacy.accounting.costs import GaussianCost, RunCost, SampledGaussianCost, cost_from_json
from pipeline.privacy.accounting.extras import Extras, release_epsilon
from pipeline.privacy.ledger.journal import Record
from pipeline.release.statement import INSECURE_WARNING, Statement

UNPROTECTED_WARNING = "This model was trained with no clipping and no noise, so it has no privacy guarantee."
CLIENT_NOTE = "The epsilon covers one made-up client, not one row or one person."


def charged_statement(entry: Record, delta: float) -> Statement:
    """The public part of a run's ledger entry."""
    cost, settings, is_void = cost_from_json(entry["cost"]), entry["settings"], entry["insecure"]
    steps = RunCost.of(cost).main
    if isinstance(steps, GaussianCost):
        steps = SampledGaussianCost(1.0, round(settings["steps"] ** 0.5 / steps.mu, 6), settings["steps"])
    assert isinstance(steps, SampledGaussianCost)
    mechanism = {"sample_rate": steps.rate, "noise_multiplier": steps.noise_multiplier, "steps": steps.steps}
    older = None if is_void else moments_accountant_epsilon([cost, *Extras.of(settings).survey], delta)
    note = {"note": CLIENT_NOTE} if "clients" in settings else {}
    details = {**note, "moments_accountant_epsilon": older, "mechanism": mechanism, "cost": entry["cost"]}
    epsilon, warning = (
        (None, INSECURE_WARNING) if is_void else (release_epsilon([cost], settings, delta), None)
    )
    return Statement(entry["method"], epsilon, delta, settings, details, warning)


def unprotected_statement(method: str, settings: dict[str, Any]) -> Statement:
    details = {"moments_accountant_epsilon": None, "mechanism": {"steps": settings["steps"]}}
    return Statement(method, None, None, settings, details, UNPROTECTED_WARNING)
