"""The lines that every method's summary shares."""

from typing import Any

from pipeline.figures import epsilon_text


def quality_fields(report: dict[str, Any], noun: str) -> list[tuple[str, str]]:
    if report["accuracy"] is None:
        return [(f"{noun} accuracy", "not measured: no test rows")]
    low, high = report["accuracy_interval"]
    others = [
        f"balanced accuracy {report['balanced_accuracy']:.1%}",
        f"majority baseline {report['majority_baseline']:.1%}",
    ]
    return [
        (
            f"{noun} accuracy",
            f"{report['accuracy']:.1%} on {report['test_rows']:,} test rows ({low:.1%} to {high:.1%})",
        ),
        ("", ", ".join(others + ([] if report["auroc"] is None else [f"AUROC {report['auroc']:.3f}"]))),
    ]


def guarantee_field(report: dict[str, Any]) -> tuple[str, str]:
    if report["epsilon"] is None:
        return "Worst-case epsilon", f"none. {report['warning']}"
    return "Worst-case epsilon", f"{epsilon_text(report['epsilon'])} at delta {report['delta']:g}"
