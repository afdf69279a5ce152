"""What a trained model may say of itself."""

from typing import Any

from pipeline.accounting.composition import worst_case_epsilon
from pipeline.accounting.costs import GaussianCost, RunCost, SampledGaussianCost, cost_from_json
from pipeline.claim import INSECURE_WARNING, Claim
from pipeline.ledger.journal import Record
from pipeline.training.calibration import moments_accountant_epsilon

UNPROTECTED_WARNING = "This model was trained with no clipping and no noise, so it has no privacy guarantee."
CLIENT_NOTE = "The epsilon covers one made-up client, not one row or one person."


def charged_claim(entry: Record, delta: float) -> Claim:
    """The public part of a run's ledger entry."""
    cost, settings, is_void = cost_from_json(entry["cost"]), entry["settings"], entry["insecure"]
    steps = RunCost.of(cost).main
    if isinstance(steps, GaussianCost):
        steps = SampledGaussianCost(1.0, round(settings["steps"] ** 0.5 / steps.mu, 6), settings["steps"])
    assert isinstance(steps, SampledGaussianCost)
    details = {
        **({"note": CLIENT_NOTE} if "clients" in settings else {}),
        "moments_accountant_epsilon": None if is_void else moments_accountant_epsilon(cost, delta),
        "mechanism": {
            "sample_rate": steps.rate,
            "noise_multiplier": steps.noise_multiplier,
            "steps": steps.steps,
        },
        "cost": entry["cost"],
    }
    return Claim(
        method=entry["method"],
        epsilon=None if is_void else worst_case_epsilon([cost], delta),
        delta=delta,
        settings=settings,
        details=details,
        warning=INSECURE_WARNING if is_void else None,
    )


def unprotected_claim(method: str, settings: dict[str, Any]) -> Claim:
    details = {"moments_accountant_epsilon": None, "mechanism": {"steps": settings["steps"]}}
    return Claim(
        method=method,
        epsilon=None,
        delta=None,
        settings=settings,
        details=details,
        warning=UNPROTECTED_WARNING,
    )
