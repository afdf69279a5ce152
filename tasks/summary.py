"""The lines that every method's summary shares."""

from typing import Any

from pipeline.accounting.epsilon_text import epsilon_text


def quality_fields(report: dict[str, Any], noun: str) -> list[tuple[str, str]]:
    if report["accuracy"] is None:
        why = "see below" if "holdout" in report["settings"] else "no test rows. --holdout 0.2 needs none"
        return [(f"{noun} accuracy", f"not measured: {why}")]
    rows = f"{report['scored_rows']:,} test rows"
    if report["scored_on"] == "holdout":
        rows = f"about {report['scored_rows']:,} held-out rows, with noise"
    accuracy = "{:.1%} on {} ({:.1%} to {:.1%})".format(
        report["accuracy"], rows, *report["accuracy_interval"]
    )
    baseline = f"majority baseline {report['majority_baseline']:.1%}"
    if report["judged_by"] == "auroc":
        ranking = "{:.3f} on {} ({:.3f} to {:.3f})".format(report["auroc"], rows, *report["auroc_interval"])
        accuracy = f"{report['accuracy']:.1%}, {baseline}"
        return [(f"{noun} AUROC", ranking), *_risk_fields(report), (f"{noun} accuracy", accuracy)]
    others = [
        report["balanced_accuracy"] is not None and f"balanced accuracy {report['balanced_accuracy']:.1%}",
        baseline,
        report["auroc"] is not None and f"AUROC {report['auroc']:.3f}",
    ]
    return [
        (f"{noun} accuracy", accuracy),
        ("", ", ".join(text for text in others if text)),
        *_risk_fields(report),
    ]


def _risk_fields(report: dict[str, Any]) -> list[tuple[str, str]]:
    if report["predicted_rate"] is None:
        return []
    return [
        ("Brier score", "{brier:.4f}, where a constant gets {brier_baseline:.4f}".format(**report)),
        (
            "Mean risk",
            "{predicted_rate:.1%} of {positive!r}, where {observed_rate:.1%} is observed".format(**report),
        ),
    ]


def guarantee_field(report: dict[str, Any]) -> tuple[str, str]:
    if report["epsilon"] is None:
        return "Worst-case epsilon", f"none. {report['warning']}"
    return "Worst-case epsilon", f"{epsilon_text(report['epsilon'])} at delta {report['delta']:g}"
