"""What a release says of itself, whatever its method: report.json, report.html and PRIVACY.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.datasets import PublicData
from pipeline.files import write_json
from pipeline.pages import render
from pipeline.pages.release_page import release_page
from pipeline.pages.scorecard import Curve
from pipeline.scoring.assessment import Assessment

REPORT_FORMAT = 1
INSECURE_WARNING = "The noise was seeded, so this release has no privacy guarantee."
METHOD_NAMES = {"pate": "PATE", "dpsgd": "DP-SGD", "federated": "Federated averaging"}
CLIENT = "made-up client"


@dataclass(frozen=True, kw_only=True)
class Claim:
    method: str
    epsilon: float | None  # the worst case; None where there is no guarantee, and a warning says why
    delta: float | None
    settings: dict[str, Any]
    details: dict[str, Any]  # the method's own keys of the report
    warning: str | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    assessment: Assessment
    curves: Sequence[Curve] = ()  # of its scorecard


def unit_of(settings: dict[str, Any]) -> str:
    return CLIENT if "clients" in settings else settings.get("unit", "row")


def describe(folder: Path, claim: Claim, public: PublicData, evidence: Evidence, **wording: Any) -> None:
    """`wording` is for the method's part of the pages."""
    noun = "student" if claim.method == "pate" else "model"
    report = {
        "format": REPORT_FORMAT,
        "method": claim.method,
        "epsilon": claim.epsilon,
        "delta": claim.delta,
        "unit": unit_of(claim.settings),
        **({"warning": claim.warning} if claim.warning else {}),
        **evidence.assessment.report_keys(noun),
        "test_rows": len(public.test_y),
        "pool_rows": len(public.pool),
        "classes": public.classes,
        **claim.details,
        "settings": claim.settings,
    }
    write_json(folder / "report.json", report)
    odds = math.exp(min(claim.epsilon or 0, 10))
    values = {**report, **wording, "noun": noun, "method_name": METHOD_NAMES[claim.method], "odds": odds}
    pages = {
        "PRIVACY.md": render("PRIVACY.md.jinja", **values),
        "report.html": release_page(values, evidence.assessment, evidence.curves),
    }
    for name, text in pages.items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
