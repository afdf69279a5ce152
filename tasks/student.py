"""The public side: the student and its release folder."""

from pathlib import Path
from typing import Any

from models.features import PublicFeatures, features_identity
from models.publishing import publish
from models.release import Release, read_release, save_release
from models.rows import Rows
from models.student import calibrated_student
from pipeline.datasets import PublicData
from pipeline.digests import digest_json
from pipeline.labels import ReleasedLabels
from pipeline.report import write_report
from pipeline.risk.recalibration import Recalibration
from tasks.base import Inputs, LateStage, Stage, contents
from tasks.data import LoadPrivateData, load_pool, pool_stages
from tasks.dry_run import Spender
from tasks.holdout import score_holdout
from tasks.labels import LabelPublicData
from tasks.runs import RunStep
from tasks.terminal import progress


class StudentStage(RunStep, LateStage):
    priority = 1

    def upstream(self) -> dict[str, Stage]:
        spreads = not self.is_soft and self.student_settings().rows != "answered"
        uses_graph = spreads or self.recalibrates_by_graph()
        return {"labels": self.clone(LabelPublicData), **pool_stages(self, with_graph=uses_graph)}

    def _trained(self, inputs: Inputs) -> Release:
        progress("Training the student")
        labels, pool = ReleasedLabels.load(inputs["labels"].folder), load_pool(inputs, self.seed)
        public = PublicData.load(inputs["public"].folder)
        recalibration = Recalibration.from_json(labels.recalibration) if labels.recalibration else None
        model = calibrated_student(self.student_settings(), pool, labels.answers, recalibration, self.device)
        featurizer = PublicFeatures.load(inputs["features"].folder, self.device).featurizer
        return Release(
            public.classes, featurizer, model, self.unit_column(), _former_reader=self.keeps_former_reader()
        )

    def _settings(self) -> dict[str, Any]:
        return {**self.student_settings().to_json(), "features": features_identity(self.features_name())}


class ScoreStudent(StudentStage):
    """With --holdout: the student, beside its noisy scores. Both are public."""

    kind = "scored-student"

    def upstream(self) -> dict[str, Stage]:
        return {**super().upstream(), "private": self.clone(LoadPrivateData)}

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self._settings(), self.clone(LabelPublicData).entries()[0]["checksum"]]

    def build(self, inputs: Inputs, folder: Path) -> None:
        release, drawing = self._trained(inputs), self.clone(LabelPublicData).drawing(inputs)
        save_release(folder, release)
        split = self.unit_split(len(release.classes))
        score_holdout(self, inputs, drawing, release, split, folder, digest_json(self._settings()))


class TrainStudent(Spender, StudentStage):
    """Train the student on the released labels, and write the release folder.

    Every input is public, so the key, which names the folder, is public too.
    """

    kind = "release"
    format_version = 3

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | ({"scored": self.clone(ScoreStudent)} if self.holdout else {})

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self._settings(), self.report_key()]

    def folder_for(self, key: str) -> Path:
        return self.release_folder(key)

    def build(self, inputs: Inputs, folder: Path) -> None:
        scored = inputs["scored"].folder if self.holdout else None
        release = (
            read_release(scored, trust_code=True, device=self.device) if scored else self._trained(inputs)
        )
        public = PublicData.load(inputs["public"].folder)
        features = PublicFeatures.load(inputs["features"].folder, self.device)
        pool, test = (
            Rows(public.pool, features.featurizer, features.pool),
            Rows(public.test_x, features.featurizer, features.test),
        )
        evidence = publish(folder, release, public, pool, test, self.scoring(public, scored))
        write_report(folder, ReleasedLabels.load(inputs["labels"].folder), public, evidence, self._settings())

    def finished(self) -> None:
        self.remember(self.folder())
        super().finished()
