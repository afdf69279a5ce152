"""The files of an evaluation: a release's own report, with its figures from other rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.outcomes.parts.metrics.base import Assessment
from pipeline.release.pages import render
from pipeline.release.statement import REPORT_FORMAT
from pipeline.storage.files import write_json

EXACT_WARNING = "These figures are exact, so they are private: they have no privacy guarantee."
FITTED_WARNING = "This model was fitted to private rows with no noise, so it has no privacy guarantee."
UNPROTECTED_MODEL = (
    "The model itself has no guarantee, so these figures do not protect anyone that it was trained on or "
    "adjusted to, even if they are among the rows that were scored."
)
# These keys of a release's report restate its own guarantee, and would be false beside another epsilon.
MODELS_OWN_KEYS = ("moments_accountant_epsilon", "sanitized_epsilon", "sanitizer")


@dataclass(frozen=True)
class Claim:
    """What covers the rows that were scored."""

    epsilon: float | None = None
    delta: float | None = None
    unit: str | None = None
    cost: dict[str, Any] | None = None
    warning: str | None = EXACT_WARNING


def write_evaluation(folder: Path, model: Mapping[str, Any], found: Assessment, claim: Claim) -> None:
    """`model` is the release's report. A ledger's entry keeps only its classes and its label."""
    if claim.epsilon and _is_unprotected(model):
        found = found.with_finding(UNPROTECTED_MODEL)
    _write(folder, model, found, claim, vars(claim), None)


def write_recalibrated(
    folder: Path, model: Mapping[str, Any], statement: str, found: Assessment, claim: Claim
) -> None:
    """For a release that was adjusted to these rows. A person may be among its training rows too."""
    whole: dict[str, Any] = {"epsilon": None, "delta": None, "cost": None}
    if claim.epsilon is None or model["epsilon"] is None:
        whole["warning"] = FITTED_WARNING if claim.delta is None else claim.warning or model.get("warning")
    else:
        whole |= {name: getattr(claim, name) + model[name] for name in ("epsilon", "delta")}
    _write(folder, model, found, claim, whole, statement)


def _is_unprotected(model: Mapping[str, Any]) -> bool:
    return "epsilon" in model and model["epsilon"] is None


def _write(
    folder: Path,
    model: Mapping[str, Any],
    found: Assessment,
    claim: Claim,
    whole: dict[str, Any],
    earlier: str | None,
) -> None:
    of_model = {name: model.get(name) for name in ("epsilon", "delta", "unit")}
    restated = {name: model[name] for name in MODELS_OWN_KEYS if name in model}
    report = {
        **{name: value for name, value in model.items() if name != "warning"},
        **dict.fromkeys(restated),
        "format": REPORT_FORMAT,
        **found.keys,
        "test_rows": found.keys["scored_rows"] * (found.keys["scored_on"] == "test"),
        **{name: value for name, value in whole.items() if value or name != "warning"},
        "evaluation": {**vars(claim), "is_recalibrated": earlier is not None, "model": of_model | restated},
    }
    write_json(folder / "report.json", report)
    # The page leaves out what only the training run can show.
    blank: dict[str, Any] = {
        "settings": {"holdout": 1},
        "method": None,
        "scorecard": [],
        "noun": "model",
        "earlier": earlier,
        "model_is_unprotected": _is_unprotected(model),
    }
    for name, template in {
        "report.html": "evaluation.html.jinja",
        "PRIVACY.md": "evaluation.md.jinja",
    }.items():
        text = render(template, **report | found.page | blank)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
