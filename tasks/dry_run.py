"""--dry-run: all that can be known before a charge, with nothing written."""

from dataclasses import dataclass
from typing import Any

from models.runs import preview
from models.runs.flags import switch
from models.runs.methods import steps_of
from models.runs.run import Run
from models.runs.steps import Steps
from pipeline.ledger.charge import check_together
from tasks.loading import FetchData
from tasks.past_runs import COMMANDS
from tasks.runtime.task import SettingsTask, Task
from tasks.terminal import say, say_columns, say_fields

UNCHARGED = "none: the model has no guarantee, and is not released"


class Spender(SettingsTask):
    """A task that may charge a ledger."""

    dry_run = switch("Read everything, and show the plan, its cost and all doubts. Charge and write nothing")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Replaced whole, so that no path of the real task can be reached.
        for name in ("complete", "requires", "started", "run", "finished") if self.dry_run else ():
            setattr(self, name, getattr(DryRun(self), name))

    def leaves_output(self) -> bool:
        return not self.dry_run

    def runs(self) -> list[Run]:
        return [self.settings]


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
        read: dict[str, Steps[Run]] = {}  # the rows, which a comparison's runs mostly share
        spending, doubts = [], []
        for run in self.task.runs():
            # From the files, since a cached stage would not repeat its notes.
            steps = steps_of(run, announce=say)
            first = read.setdefault(run.features_name(), steps)
            if first is steps:
                _show_data(steps)
            steps.public, steps.private, steps.features = first.public, first.private, first.features
            found = preview.rehearsed_doubts(steps)
            plan = preview.plan_fields(steps.charge) if run.spends() else [("Cost", UNCHARGED)]
            say_fields(f"Plan of {COMMANDS[run.method]}", plan)
            if run.spends():
                spending.append(steps)
                doubts += found
        charges = [steps.charge for steps in spending]
        for ledger in dict.fromkeys(charge.ledger for charge in charges):
            say_fields(None, preview.ledger_fields([each for each in charges if each.ledger == ledger]))
        if doubts:
            say("\nDoubts")
        for doubt in dict.fromkeys(doubts):
            say(f"  - {doubt[0].upper()}{doubt[1:]}")
        check_together(charges)
        for steps in spending:
            steps.check_is_worth_paying()


def _show_data(steps: Steps[Run]) -> None:
    public, private = steps.public, steps.private
    if public.encoding.columns:
        say_columns("Columns", preview.column_lines(public, private))
    say_fields("Data", preview.data_fields(public, private, steps.run.unit_column()))
