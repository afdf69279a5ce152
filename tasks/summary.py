"""The summary that ends a run of any method."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from models.runs.run import Run
from models.runs.steps import Steps
from pipeline.accounting.epsilon_text import epsilon_text
from pipeline.ledger.overview import total_fields
from pipeline.messages import Fields
from pipeline.reports.statement import METHOD_NAMES
from pipeline.storage.files import read_json
from tasks.terminal import say, say_fields


def say_summary(
    steps: Steps[Run], folder: Path, models: str, own: Fields, files: Fields, notes: Sequence[str] = ()
) -> None:
    run, report = steps.run, read_json(folder / "report.json")
    quality = quality_fields(report, "Student" if run.method == "pate" else "Model")
    totals = (
        total_fields(steps.charge.ledger, run.delta) if run.spends() and not run.is_without_private else []
    )
    places = [
        ("Release" if run.spends() else "Model (private)", str(folder)),
        ("Report", str(folder / "report.html")),
    ]
    say_fields(
        f"{METHOD_NAMES[run.method]} on {steps.source.name}: {models}",
        [*quality, *own, *totals, *places, *files],
    )
    unprotected = (
        report["pool_rows"] or report["test_rows"]
    ) and "The public pool and the test rows get no protection."
    for note in filter(
        None, [*report["findings"], *notes, report.get("note"), unprotected, steps.source.note]
    ):
        say(note)


def quality_fields(report: dict[str, Any], noun: str) -> Fields:
    is_number = "label_range" in report
    if report["r2" if is_number else "accuracy"] is None:
        remedy = "Run this again with --test" if "sites" in report["settings"] else "--holdout 0.2 needs none"
        why = "see below" if "holdout" in report["settings"] else f"no test rows. {remedy}"
        return [(f"{noun} {'R²' if is_number else 'accuracy'}", f"not measured: {why}")]
    rows = f"{report['scored_rows']:,} test rows"
    if report["scored_on"] == "holdout":
        rows = f"about {report['scored_rows']:,} held-out rows, with noise"
    if is_number:
        fit = "{:.3f} on {} ({:.3f} to {:.3f})".format(report["r2"], rows, *report["r2_interval"])
        error = "{mae:.4g}, where always guessing the median gets {mae_baseline:.4g}".format(**report)
        return [(f"{noun} R²", fit), ("Mean absolute error", error)]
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
    more = ", ".join(text for text in others if text)
    return [(f"{noun} accuracy", accuracy), ("", more), *_risk_fields(report)]


def _risk_fields(report: dict[str, Any]) -> Fields:
    if report["predicted_rate"] is None:
        return []
    brier = "{brier:.4f}, where a constant gets {brier_baseline:.4f}"
    risk = "{predicted_rate:.1%} of {positive!r}, where {observed_rate:.1%} is observed"
    return [("Brier score", brier.format(**report)), ("Mean risk", risk.format(**report))]


def guarantee_field(report: dict[str, Any]) -> tuple[str, str]:
    if report["epsilon"] is None:
        return "Worst-case epsilon", f"none. {report['warning']}"
    return "Worst-case epsilon", f"{epsilon_text(report['epsilon'])} at delta {report['delta']:g}"
