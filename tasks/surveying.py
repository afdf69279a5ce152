"""A task on one private table: it finds or pays for the survey, then runs as the same task with it."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pipeline.errors import UserError
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.spec.plan import Plan
from pipeline.spec.run import RunFlags
from pipeline.storage.artifacts import Artifact
from pipeline.storage.build_lock import building_alone
from pipeline.storage.digests import digest_json
from pipeline.storage.files import read_json, write_json
from tasks.runtime.awaiting_files import AwaitingFiles
from tasks.runtime.stage import RunTask
from tasks.runtime.task import Detour, Output, Scheduled
from tasks.terminal import progress, say

UNPAID = (
    "With no --public, the pool must come from a survey, which this command may not pay for.\n"
    "Run SurveyData or RunPATE with the same flags first."
)
SURVEY_FLAGS = ("draw", "insecure_noise_seed", "name", "budget")


class SurveyFirst(RunTask):
    """A task of a run. If the run needs a survey and has none yet, the task takes the detour `Surveying`."""

    settings: RunFlags
    spends: ClassVar[bool] = False  # whether it may pay for the survey
    trains: ClassVar[bool] = True  # so the survey is paid for only if the training could be
    may_await_files = True

    @property
    def detour(self) -> Detour | None:
        return AwaitingFiles(self) if self.file_makers else self.own_detour

    @property
    def own_detour(self) -> Detour | None:
        """The task's detour once its files are there, if it has one."""
        if self.needs_survey:
            return Surveying(self)
        return None

    @functools.cached_property
    def needs_survey(self) -> bool:
        return any(run.needs_survey for run in self.runs())

    def runs(self) -> list[Plan]:
        """Return the plans that this task stands for. Only a comparison has several."""
        assert isinstance(self.plan, Plan)
        return [self.plan]

    def is_the_command(self) -> bool:
        return super().is_the_command() and not getattr(self, "survey", None)


@dataclass(frozen=True)
class Surveying(Detour):
    """Find or pay for the survey, and then run the same task with it.

    The task's own stages cannot be known until the survey is.
    """

    task: SurveyFirst

    def requires(self) -> list[SurveyFirst]:
        if found := self.surveyed():
            return [found]
        return []

    def complete(self) -> bool:
        found = self.surveyed()
        return found is not None and found.complete()

    def output(self) -> Output:
        if found := self.surveyed():
            return found.output()
        return []

    def run(self) -> Scheduled:
        yield [self.settled(may_pay=self.task.spends)]

    def finished(self) -> None:
        if self.task.is_the_command():
            # Another command's survey may have changed the pointer's key since this task ran.
            self.settled(may_pay=False).show()

    def found_finished(self) -> None:
        self.settled(may_pay=False).found_finished()
        self.finished()

    def surveyed(self) -> SurveyFirst | None:
        """Return the task with its survey, if that is known without reading the private file."""
        artifact = self._artifact()
        if not artifact.content():
            return None
        entry = self._ledgers.folder.absolute() / read_json(artifact / "survey.json")["entry"]
        return self.task.clone(survey=str(entry))

    def settled(self, *, may_pay: bool) -> SurveyFirst:
        """Return the task with its survey, which is paid for now if that is allowed and needed."""
        if found := self.surveyed():
            return found
        from pipeline.survey.steps import SurveySteps

        progress(f"Surveying {self.task.plan.source.name}")
        steps = SurveySteps(self.task.runs(), say)
        if may_pay:
            self._ledgers.retry_after_race(lambda: steps.pay(for_runs=self.task.trains))
        entry = steps.paid()
        if entry is None:
            raise UserError(UNPAID)
        artifact = self._artifact()
        with (
            building_alone(self.task.work_folder(), artifact.key) as draft,
            artifact.building(draft) as folder,
        ):
            write_json(folder / "survey.json", {"entry": f"{entry.parent.name}/{entry.name}"})
        return self.task.clone(survey=str(entry))

    @property
    def _ledgers(self) -> LedgerFolder:
        return self.task.runs()[0].ledgers

    def _artifact(self) -> Artifact:
        """Return the artifact that points to the survey's entry in its ledger.

        It is only a pointer, so its key has all the surveys that the ledgers now hold.
        """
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
