"""The summary that ends a run of any method."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.messages import Fields
from pipeline.outcomes.base import Outcome
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.privacy.ledger.overview import total_fields
from pipeline.release.comparison import MEASURES
from pipeline.release.statement import METHOD_NAMES, model_noun
from pipeline.spec.plan import Plan
from pipeline.steps import NONE_HELD_OUT, Steps
from pipeline.storage.files import read_json
from pipeline.survey.findings import left_out_lines
from tasks.terminal import say, say_fields


def say_summary(
    steps: Steps[Plan], folder: Path, models: str, own: Fields, files: Fields, notes: Sequence[str] = ()
) -> None:
    plan, report = steps.plan, read_json(folder / "report.json")
    quality = quality_fields(plan.outcome, report)
    totals = total_fields(steps.charge.ledger, plan.delta) if plan.spends and not plan.agreed else []
    places = [
        ("Release" if plan.spends else "Model (private)", str(folder)),
        ("Report", str(folder / "report.html")),
    ]
    say_fields(
        f"{METHOD_NAMES[plan.method]} on {steps.source.name}: {models}",
        [*quality, *own, *totals, *places, *files],
    )
    unprotected = (
        report["pool_rows"] or report["test_rows"]
    ) and "The public pool and the test rows get no protection."
    if survey := steps.public.survey:
        notes = [*notes, *left_out_lines(survey)]
        unprotected = (
            "The columns' names" + " and the test rows" * bool(report["test_rows"]) + " get no protection."
        )
    for note in filter(
        None, [*report["findings"], *notes, report.get("note"), unprotected, steps.source.note]
    ):
        say(note)


def quality_fields(outcome: Outcome, report: dict[str, Any]) -> Fields:
    noun, is_of_a_run = model_noun(report["method"]).capitalize(), "evaluation" not in report
    if report["scored_on"] is None:
        remedy = "Run this again with --test" if "sites" in report["settings"] else "--holdout 0.2 needs none"
        is_explained = "holdout" in report["settings"] or NONE_HELD_OUT in report["findings"]
        why = f"no test rows. {remedy}" if is_of_a_run and not is_explained else "see below"
        measure = MEASURES[outcome.measures([report])[0]][0].replace("Accuracy", "accuracy")
        return [(f"{noun} {measure}", f"not measured: {why}")]
    rows = f"{report['scored_rows']:,} {'test ' * is_of_a_run}rows"
    if report["scored_on"] == "holdout":
        rows = f"about {report['scored_rows']:,} {'held-out ' * is_of_a_run}rows, with noise"
    return outcome.summary(report, noun, rows)


def guarantee_field(report: dict[str, Any]) -> tuple[str, str]:
    if report["epsilon"] is None:
        return "Worst-case epsilon", f"none. {report['warning']}"
    return "Worst-case epsilon", f"{epsilon_text(report['epsilon'])} at delta {report['delta']:g}"
