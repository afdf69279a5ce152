"""PRIVACY.md: a release's guarantee in plain words."""

import math
from typing import Any

from pipeline.accounting.costs import GaussianCost
from pipeline.labels import ReleasedLabels
from pipeline.pages import render


def privacy_statement(labels: ReleasedLabels, report: dict[str, Any]) -> str:
    caps = ("aggregator", "queries", "max_answers")
    return render(
        "PRIVACY.md.jinja",
        **report,
        title=labels.mechanism.title,
        parameters={name: value for name, value in report["mechanism"].items() if name not in caps},
        unit_column=labels.settings.get("unit"),
        sanitized=labels.sanitized,
        odds=math.exp(min(labels.epsilon or 0, 10)),
        accounting=_accounting(labels),
    )


def _accounting(labels: ReleasedLabels) -> str:
    if labels.sanitized:
        return "Renyi differential privacy"
    if isinstance(labels.mechanism.cost(), GaussianCost):
        return "Gaussian differential privacy"
    return "the privacy-loss distribution"
