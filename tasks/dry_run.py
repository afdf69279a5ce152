"""--dry-run: all that can be known before a charge, with nothing written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pipeline.commands import dry_run as preview
from pipeline.methods import METHODS, steps_of
from pipeline.pate.plan import PatePlan
from pipeline.privacy.ledger.charge import check_together
from pipeline.release.pages import compile_templates
from pipeline.spec.declaring import switch
from pipeline.spec.plan import Plan
from pipeline.steps import Steps
from pipeline.survey.findings import left_out_lines
from pipeline.survey.stored import stored_survey
from tasks.data import FetchData
from tasks.runtime.preloading import after_next_fork
from tasks.runtime.task import Detour, Output, Scheduled, Task
from tasks.surveying import SurveyFirst
from tasks.terminal import say, say_columns, say_fields

if TYPE_CHECKING:
    from pipeline.survey.steps import SurveySteps

UNCHARGED = "none: the model has no guarantee, and is not released"


class Spender(SurveyFirst):
    """A task that may charge a ledger, and so takes --dry-run. With that, it takes the detour `DryRun`."""

    spends = True
    dry_run = switch(
        "Read everything, and show the plan, its cost and all warnings. Charge and write nothing"
    )

    def __init__(self, *args: object, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        will_run_here = self.is_the_command() and not (self.dry_run or self.file_makers)
        if will_run_here and isinstance(self.plan, Plan):
            jobs = self.plan.import_readers, self.plan.import_learners, compile_templates
            if self.needs_survey:  # which is one long task, and nothing else can start before it ends
                after_next_fork(*jobs)
            else:
                for job in jobs:
                    after_next_fork(job)

    @property
    def own_detour(self) -> Detour | None:
        if self.dry_run:
            return DryRun(self)
        return super().own_detour

    def leaves_output(self) -> bool:
        return not self.dry_run


@dataclass(frozen=True)
class DryRun(Detour):
    """Show the plan, its cost and all warnings, and then stop wherever the real run would."""

    runs_every_time = True

    task: Spender

    def requires(self) -> list[Task]:
        return [self.task.clone(FetchData)]

    def complete(self) -> bool:
        return False

    def output(self) -> Output:
        return []

    def run(self) -> Scheduled:
        plans, survey = self._surveyed_runs()
        spending: list[Steps[Plan]] = []
        warnings = []
        for steps in _read(plans):
            found = preview.rehearsed_warnings(steps)
            _show_plan(steps)
            if steps.plan.spends:
                spending.append(steps)
                warnings += found
        _show_ledgers(spending, survey)
        _show_warnings(warnings)
        if survey:
            survey.check(for_runs=self.task.trains)
        check_together([steps.charge for steps in spending])
        for steps in spending:
            steps.checks.check_quickly()
            if not survey:  # whose own check has had the trial
                steps.checks.check_by_trial()
        return iter(())

    def finished(self) -> None:
        say("\nThis was a dry run: nothing was charged, and no budget was set.")

    def _surveyed_runs(self) -> "tuple[list[Plan], SurveySteps | None]":
        """Return the plans, and the steps of any survey that is still owed.

        A plan that needs a survey gets the paid one, or else a preview of it.
        """
        if not self.task.needs_survey:
            return self.task.runs(), None
        from pipeline.survey.steps import SurveySteps, with_survey

        steps = SurveySteps(self.task.runs(), say)
        entry = steps.paid()
        survey = stored_survey(entry) if entry else steps.preview
        say_fields("Survey", preview.survey_fields(survey, steps.plan.delta))
        for line in left_out_lines(survey):
            say(f"  {line}")
        owed = None if entry else steps
        return [with_survey(run, survey) for run in steps.runs], owed


def _read(plans: list[Plan]) -> Iterator[Steps[Plan]]:
    """Yield each plan's steps. Those with the same features share their rows, which are shown once."""
    read: dict[str, Steps[Plan]] = {}
    for plan in plans:
        # They read the files, since a cached stage would not repeat its notes.
        steps = steps_of(plan, announce=say)
        first = read.setdefault(plan.features, steps)
        if first is steps:
            _show_data(steps)
        steps.share_rows_of(first)
        steps.features = first.features
        yield steps


def _show_data(steps: Steps[Plan]) -> None:
    public = steps.public
    if isinstance(steps.plan, PatePlan) and steps.plan.outside:
        say_fields("Data", preview.vote_fields(public, steps.plan.outside.votes))
        return
    private = steps.private
    if public.encoding.columns:
        say_columns("Columns", preview.column_lines(public, private))
    say_fields("Data", preview.row_fields(public, private, steps.plan.unit))


def _show_plan(steps: Steps[Plan]) -> None:
    title = f"Plan of {METHODS[steps.plan.method].command}"
    if not steps.plan.spends:
        say_fields(title, [("Cost", UNCHARGED)])
        return
    fields = preview.plan_fields(steps.charge)
    if steps.charge.owed():
        fields.append(("Forecast (private)", steps.checks.forecast()))
        fields.append(("Precision (private)", steps.precision() or "no figures: give --test or --holdout"))
    say_fields(title, fields)


def _show_ledgers(runs: list[Steps[Plan]], survey: "SurveySteps | None") -> None:
    charges = [steps.charge for steps in runs]
    survey_costs = [survey.preview.cost] if survey else []
    for ledger in dict.fromkeys(charge.ledger for charge in charges):
        own = [charge for charge in charges if charge.ledger == ledger]
        say_fields(None, preview.ledger_fields(own, survey_costs))


def _show_warnings(warnings: list[str]) -> None:
    if warnings:
        say("\nWarnings")
    for warning in dict.fromkeys(warnings):
        say(f"  - {warning[0].upper()}{warning[1:]}")
