"""--dry-run: all that can be known before a charge, with nothing written."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pipeline.commands import dry_run as preview
from pipeline.methods import METHODS, steps_of
from pipeline.privacy.ledger.charge import check_together
from pipeline.release.pages import compile_templates
from pipeline.spec.declaring import switch
from pipeline.spec.plan import Plan
from pipeline.steps import Steps
from pipeline.survey.findings import left_out_lines
from pipeline.survey.stored import stored_survey
from tasks.loading import FetchData
from tasks.runtime.preloading import after_each_fork
from tasks.runtime.task import Task
from tasks.surveying import SurveyFirst
from tasks.terminal import say, say_columns, say_fields

if TYPE_CHECKING:
    from pipeline.survey.steps import SurveySteps

UNCHARGED = "none: the model has no guarantee, and is not released"


class Spender(SurveyFirst):
    """A task that may charge a ledger."""

    spends = True
    dry_run = switch(
        "Read everything, and show the plan, its cost and all warnings. Charge and write nothing"
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Replaced whole, so that no path of the real task can be reached.
        for name in ("complete", "requires", "started", "run", "finished") if self.dry_run else ():
            setattr(self, name, getattr(DryRun(self), name))
        if self.is_the_command() and isinstance(self.plan, Plan) and not self.dry_run:
            after_each_fork(self.plan.import_readers, compile_templates, self.plan.import_learners)

    def leaves_output(self) -> bool:
        return not self.dry_run


@dataclass(frozen=True)
class DryRun:
    task: Spender

    def complete(self) -> bool:
        return False

    def requires(self) -> list[Task]:
        return [self.task.clone(FetchData)]

    def started(self) -> None:
        pass

    def finished(self) -> None:
        say("\nThis was a dry run: nothing was charged, and no budget was set.")

    def run(self) -> None:
        read: dict[str, Steps[Plan]] = {}  # the rows, which a comparison's runs mostly share
        spending, warnings = [], []
        plans, survey = self._surveyed_runs()
        for plan in plans:
            # From the files, since a cached stage would not repeat its notes.
            steps = steps_of(plan, announce=say)
            first = read.setdefault(plan.features, steps)
            if first is steps:
                _show_data(steps)
            steps.public, steps.private, steps.features = first.public, first.private, first.features
            found = preview.rehearsed_warnings(steps)
            fields = preview.plan_fields(steps.charge) if plan.spends else [("Cost", UNCHARGED)]
            if plan.spends and steps.charge.owed():
                fields.append(("Forecast (private)", steps.forecast()))
                fields.append(
                    ("Precision (private)", steps.precision() or "no figures: give --test or --holdout")
                )
            say_fields(f"Plan of {METHODS[plan.method].command}", fields)
            if plan.spends:
                spending.append(steps)
                warnings += found
        charges = [steps.charge for steps in spending]
        surveys = [survey.preview.cost] if survey else []
        for ledger in dict.fromkeys(charge.ledger for charge in charges):
            say_fields(
                None, preview.ledger_fields([each for each in charges if each.ledger == ledger], surveys)
            )
        if warnings:
            say("\nWarnings")
        for warning in dict.fromkeys(warnings):
            say(f"  - {warning[0].upper()}{warning[1:]}")
        if survey:
            survey.check(for_runs=self.task.trains)
        check_together(charges)
        for steps in spending:
            steps.check_is_worth_paying()
            if not survey:  # whose own check has had the trial
                steps.check_by_trial()

    def _surveyed_runs(self) -> "tuple[list[Plan], SurveySteps | None]":
        """With the paid survey, or else with a preview of it.

        Also gives the survey that is yet to be paid.
        """
        if not self.task.needs_survey:
            return self.task.runs(), None
        from pipeline.survey.steps import SurveySteps, with_survey

        steps = SurveySteps(self.task.runs(), say)
        survey = stored_survey(entry) if (entry := steps.paid()) else steps.preview
        say_fields("Survey", preview.survey_fields(survey, steps.plan.delta))
        for line in left_out_lines(survey):
            say(f"  {line}")
        return [with_survey(run, survey) for run in steps.runs], None if entry else steps


def _show_data(steps: Steps[Plan]) -> None:
    public, private = steps.public, steps.private
    if public.encoding.columns:
        say_columns("Columns", preview.column_lines(public, private))
    say_fields("Data", preview.row_fields(public, private, steps.plan.unit))
