"""The summary that ends a run of any method."""

import csv
from collections.abc import Sequence
from pathlib import Path

from models.features.names import ModelName, is_pretrained
from pipeline.gradient.steps import HISTORY_FILE, GradientSteps
from pipeline.messages import Fields, Summary
from pipeline.outcomes.base import Outcome
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.steps import PateSteps
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.overview import total_fields
from pipeline.release.comparison import MEASURES
from pipeline.release.statement import METHOD_NAMES, model_noun
from pipeline.spec.plan import Plan
from pipeline.steps import NONE_HELD_OUT, Steps
from pipeline.storage.files import read_json
from pipeline.survey.findings import left_out_lines

PAPERS_METHOD = (
    "--aggregator {} was chosen to suit this data. For the papers' Confident-GNMax, with its data-dependent "
    "epsilon, give --nb-teachers 250. That is a new draw, and is charged."
)
OUTSIDE_TEACHERS = "The guarantee assumes that each person's data went to one teacher alone: see PRIVACY.md."
NEWTON_STEPS = "{steps} full-batch Newton steps"
SAMPLED_STEPS = "{steps:,} steps, sample rate {sample_rate:g}, noise multiplier {noise_multiplier:g}"


def pate_summary(steps: PateSteps, release: Path, data_dependent: tuple[str, str], counts: Path) -> Summary:
    """The summary of a PATE run. `counts` is the file of its vote counts."""
    plan = steps.plan
    labels = steps.labels
    queries = f"{labels.answers.nb_asked:,} asked, {labels.answers.nb_answered:,} answered"
    if not plan.counts_votes:
        queries = f"all {labels.answers.nb_asked:,} pool rows scored"
    if labels.earlier:
        queries += f", with those of draw {', '.join(str(each.draw) for each in labels.earlier)}"
    student = plan.student.learner.name
    if plan.student.features:
        student += f", on {_features_text(plan.student.features)}"
    fields = [
        ("Aggregator", labels.mechanism.name),
        ("Features", _features_text(plan.features)),
        ("Student", student),
        ("Queries", queries),
        guarantee_field(read_json(release / "report.json")),
    ]
    notes = [OUTSIDE_TEACHERS] if plan.outside else []
    if (
        not (plan.counts_votes or plan.flags.aggregator)
        and plan.outcome.defaults.aggregator != SoftVotes.name
    ):
        notes.append(PAPERS_METHOD.format(labels.mechanism.name))
    if labels.epsilon is not None and labels.sanitized:
        sanitized = f"{labels.sanitized['epsilon']:.2f} (publish only beside the worst case)"
        fields.append(("Sanitized epsilon", sanitized))
        if plan.target and labels.epsilon > plan.target:
            notes.append(
                "The labels used all of the epsilon, so sanitizing takes this release above epsilon "
                f"{plan.target:g}."
            )
    fields.append(data_dependent)
    models = f"{plan.teachers.description}, {labels.mechanism.title}"
    return run_summary(steps, release, models, fields, [("Vote counts (private)", str(counts))], notes)


def _features_text(name: str) -> str:
    return ModelName.parse(name).model if is_pretrained(name) else name


def data_dependent_field(analysis: Record, labels: ReleasedLabels) -> tuple[str, str]:
    """The line for a private analysis's epsilon, with whatever limits its meaning."""
    epsilon = analysis["data_dependent_epsilon"]
    if epsilon is None:
        return "Data-dependent epsilon", f"none: {labels.mechanism.title.lower()} cost their worst case"
    caveats = ["private: do not publish"]
    if not analysis["votes_match_draw"]:
        caveats.append("approximate, as the retrained teachers vote differently")
    if labels.epsilon and epsilon > labels.epsilon:
        caveats.append("here it is above the worst case, which is the tighter bound")
    return "Data-dependent epsilon", f"{epsilon_text(epsilon)} ({'; '.join(caveats)})"


def training_summary(steps: GradientSteps, release: Path, training: Path) -> Summary:
    """The summary of a DP-SGD or federated run. `training` is the private folder of its weights."""
    plan = steps.plan
    report = read_json(release / "report.json")
    is_newton = report["settings"].get("optimizer") == "newton"
    fields = [guarantee_field(report)]
    if report["epsilon"] is not None:
        fields.append(("Unit of privacy", report["unit"]))
    if plan.spends:
        mechanism = NEWTON_STEPS if is_newton else SAMPLED_STEPS
        fields.append(("Mechanism", mechanism.format(**report["mechanism"])))
    files = _history_fields(training / HISTORY_FILE) if plan.method == "federated" else []
    return run_summary(steps, release, f"{plan.descent.model.name} model", fields, files)


def _history_fields(path: Path) -> Fields:
    *_, last = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    fields = []
    if accuracy := last["held_out_accuracy"]:
        fields.append(("Held-out clients", f"{float(accuracy):.1%} accuracy (private: do not publish)"))
    return [*fields, ("History (private)", str(path))]


def run_summary(
    steps: Steps[Plan], folder: Path, models: str, own: Fields, files: Fields, notes: Sequence[str] = ()
) -> Summary:
    """The summary of the release in `folder`, around a method's `own` fields, private `files` and `notes`."""
    plan = steps.plan
    report = read_json(folder / "report.json")
    fields = [*quality_fields(plan.outcome, report), *own]
    if plan.spends and not plan.agreed:
        fields += total_fields(steps.charge.ledger, plan.delta)
    fields.append(("Release" if plan.spends else "Model (private)", str(folder)))
    fields.append(("Report", str(folder / "report.html")))

    survey = steps.public.survey
    left_out = left_out_lines(survey) if survey else []
    unprotected = _unprotected_note(report, is_surveyed=survey is not None)
    said = [*report["findings"], *notes, *left_out, report.get("note"), unprotected, steps.source.note]
    title = f"{METHOD_NAMES[plan.method]} on {steps.source.name}: {models}"
    return Summary(title, [*fields, *files], [note for note in said if note])


def _unprotected_note(report: Record, *, is_surveyed: bool) -> str | None:
    if is_surveyed and report["test_rows"]:
        return "The columns' names and the test rows get no protection."
    if is_surveyed:
        return "The columns' names get no protection."
    if report["pool_rows"] or report["test_rows"]:
        return "The public pool and the test rows get no protection."
    return None


def quality_fields(outcome: Outcome, report: Record) -> Fields:
    """The headline figures of a run's or an evaluation's report, or why it has none."""
    noun = model_noun(report["method"]).capitalize()
    if report["scored_on"] is None:
        measure = MEASURES[outcome.metrics.measures([report])[0]][0].replace("Accuracy", "accuracy")
        return [(f"{noun} {measure}", f"not measured: {_why_unscored(report)}")]
    is_noisy = report["scored_on"] == "holdout"
    rows = "rows"
    if "evaluation" not in report:
        rows = "held-out rows" if is_noisy else "test rows"
    rows = f"{report['scored_rows']:,} {rows}"
    if is_noisy:
        rows = f"about {rows}, with noise"
    return outcome.metrics.summary(report, noun, rows)


def _why_unscored(report: Record) -> str:
    if "evaluation" in report or "holdout" in report["settings"] or NONE_HELD_OUT in report["findings"]:
        return "see below"
    if "sites" in report["settings"]:
        return "no test rows. Run this again with --test"
    return "no test rows. --holdout 0.2 needs none"


def guarantee_field(report: Record) -> tuple[str, str]:
    """The line for a report's worst-case epsilon, or for why it has none."""
    if report["epsilon"] is None:
        return "Worst-case epsilon", f"none. {report['warning']}"
    return "Worst-case epsilon", f"{epsilon_text(report['epsilon'])} at delta {report['delta']:g}"
