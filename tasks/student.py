"""The public side: the student and its release folder."""

from pathlib import Path
from typing import Any

from models.features import PublicFeatures, features_identity
from models.release import Release, save_release
from models.rows import Rows
from models.student import train_student
from pipeline.datasets import PublicData
from pipeline.labels import ReleasedLabels
from pipeline.report import write_report
from tasks.base import Inputs, LateStage, Stage, contents
from tasks.data import load_pool, pool_stages
from tasks.labels import LabelPublicData
from tasks.runs import RunStep
from tasks.terminal import progress


class TrainStudent(RunStep, LateStage):
    """Train the student on the released labels, and write the release folder.

    Every input is public, so the key, which names the folder, is public too.
    """

    kind = "release"
    format_version = 2
    priority = 1

    def upstream(self) -> dict[str, Stage]:
        return {
            "labels": self.clone(LabelPublicData),
            **pool_stages(self, with_graph=self.student_settings().rows != "answered"),
        }

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self._settings()]

    def folder_for(self, key: str) -> Path:
        return self.release_folder(key)

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress("Training the student")
        labels, public = (
            ReleasedLabels.load(inputs["labels"].folder),
            PublicData.load(inputs["public"].folder),
        )
        features = PublicFeatures.load(inputs["features"].folder, self.device)
        model = train_student(
            self.student_settings(), load_pool(inputs, self.seed), labels.answers, self.device
        )
        save_release(folder, Release(public.classes, features.featurizer, model, labels.settings.get("unit")))
        probabilities = model.probabilities(Rows(public.test_x, features.featurizer, features.test))
        write_report(folder, labels, public, probabilities, self._settings())

    def finished(self) -> None:
        self.remember(self.folder())
        super().finished()

    def _settings(self) -> dict[str, Any]:
        return {**self.student_settings().to_json(), "features": features_identity(self.features_name())}
