"""The public side of PATE: the student and its release folder."""

from pathlib import Path
from typing import Any

from models.release.model import save_release
from pipeline.privacy.ledger.charge import Charge
from tasks.data import pool_stages, row_stages
from tasks.dry_run import Spender
from tasks.embeddings import embedding_stages
from tasks.past_runs import ReleaseStage, RunStep
from tasks.pate.labels import LabelPublicData
from tasks.pate.teachers import PateTask
from tasks.runtime.stage import Inputs, LateStage, Stage, contents


class StudentStage(PateTask, RunStep, LateStage):
    priority = 1

    def upstream(self) -> dict[str, Stage]:
        plan = self.plan
        uses_graph = (not plan.is_soft and plan.student.rows != "answered") or plan.recalibrates_by_graph
        return {"labels": self.clone(LabelPublicData), **pool_stages(self, with_graph=uses_graph)}


class ScoreStudent(StudentStage):
    """With --holdout: the student, beside its noisy scores. Both are public."""

    kind = "scored-student"

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | row_stages(self) | embedding_stages(self, "private")

    def key_parts(self, inputs: Inputs) -> Any:
        entry = self.steps_on(inputs).charge.paid_entry()
        return [contents(inputs), self.plan.student_key, entry.checksum]

    def build(self, inputs: Inputs, folder: Path) -> None:
        steps = self.steps_on(inputs)
        save_release(folder, steps.model)
        steps.save_holdout(folder)


class TrainStudent(Spender, ReleaseStage, StudentStage):
    """Train the student on the released labels, and write the release folder."""

    format_version = 6

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | ({"scored": self.clone(ScoreStudent)} if self.plan.holdout else {})

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self.plan.student_key, self.plan.report_key()]

    def paid_by(self) -> Charge:
        labelling = self.clone(LabelPublicData)
        return labelling.steps_on(labelling.inputs()).charge
