"""A task on one private table: it finds or pays for the survey, then runs as the same task with it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pipeline.errors import UserError
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.spec.plan import Plan
from pipeline.storage.artifacts import Artifact
from pipeline.storage.build_lock import building_alone
from pipeline.storage.digests import digest_json
from pipeline.storage.files import make_private_folder, read_json, write_json
from tasks.runtime.failures import kept_from_scheduler
from tasks.runtime.task import SettingsTask
from tasks.terminal import progress, say

UNPAID = (
    "With no --public, this needs a survey's made-up pool, and this command spends nothing.\n"
    "Run SurveyData or RunPATE with the same flags first."
)
SURVEY_FLAGS = ("draw", "insecure_noise_seed", "name", "budget")


class SurveyFirst(SettingsTask):
    """A task of a run, which may need a survey."""

    spends: ClassVar[bool] = False
    trains: ClassVar[bool] = True  # so the survey is paid for only if the training could be

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.needs_survey:
            for name in ("requires", "complete", "output", "started", "run", "finished", "found_finished"):
                setattr(self, name, getattr(Surveying(self), name))

    @functools.cached_property
    def needs_survey(self) -> bool:
        return any(run.needs_survey for run in self.runs())

    def runs(self) -> list[Plan]:
        return [self.plan]

    def is_the_command(self) -> bool:
        return super().is_the_command() and not self.settings.survey


@dataclass(frozen=True)
class Surveying:
    """Its methods replace the task's own, whose stages cannot be known until the survey is."""

    task: SurveyFirst

    def requires(self) -> list[Any]:
        return [found] if (found := self.surveyed()) else []

    @kept_from_scheduler()
    def complete(self) -> bool:
        return bool((found := self.surveyed()) and found.complete())

    def output(self) -> Any:
        return found.output() if (found := self.surveyed()) else []

    def started(self) -> None:
        pass

    def run(self) -> Iterator[Any]:
        yield self.settled(may_pay=self.task.spends)

    def finished(self) -> None:
        if self.task.is_the_command():
            # Another command's survey may have changed the pointer's key since this task ran.
            self.settled(may_pay=False).show()

    def found_finished(self) -> None:
        self.surveyed().found_finished()
        self.finished()

    def surveyed(self) -> Any:
        """The task with its survey, if that is known without reading the private file."""
        artifact = self._artifact()
        if not artifact.content():
            return None
        entry = self._ledgers.folder.absolute() / read_json(artifact / "survey.json")["entry"]
        return self.task.clone(survey=str(entry))

    def settled(self, *, may_pay: bool) -> Any:
        """The task with its survey."""
        if found := self.surveyed():
            return found
        from pipeline.survey.steps import SurveySteps

        progress(f"Surveying {self.task.plan.source.name}")
        steps = SurveySteps(self.task.runs(), say)
        if may_pay:
            self._ledgers.retry_after_race(lambda: steps.pay(for_runs=self.task.trains))
        if (entry := steps.paid()) is None:
            raise UserError(UNPAID)
        make_private_folder(private := Path(self.task.artifacts_dir, "private"))
        (private / "work").mkdir(exist_ok=True)
        artifact = self._artifact()
        with building_alone(private / "work", artifact.key) as draft, artifact.building(draft) as folder:
            write_json(folder / "survey.json", {"entry": f"{entry.parent.name}/{entry.name}"})
        return self.task.clone(survey=str(entry))

    @property
    def _ledgers(self) -> LedgerFolder:
        return self.task.runs()[0].ledgers

    def _artifact(self) -> Artifact:
        """It only points to the ledger's entry, so its key has all the surveys that the ledgers now hold."""
        plan = self.task.runs()[0]
        paid = [
            [ledger.folder.name, record["checksum"]]
            for ledger in plan.ledgers.ledgers()
            for record in ledger.journal.salvage()
            if record.get("method") == "survey"
        ]
        flags = [getattr(plan.flags, name) for name in SURVEY_FLAGS]
        key = digest_json(["survey", plan.source.private_fingerprint(), flags, paid])
        return Artifact(Path(self.task.artifacts_dir, "private", "survey", key[:16]), key)
