"""The public side: the student and its release folder."""

from pathlib import Path
from typing import Any

from models.features import PublicFeatures
from models.release import Release, save_release
from models.students import STUDENTS
from pipeline.datasets import PublicData
from pipeline.labels import ReleasedLabels
from pipeline.report import write_report
from tasks.base import Inputs, LateStage, Stage, contents
from tasks.data import load_pool, pool_stages
from tasks.flags import PateFlags
from tasks.labels import LabelPublicData
from tasks.terminal import progress


class TrainStudent(PateFlags, LateStage):
    """Train the student on the released labels, and write the release folder.

    Every input is public, so the key, which names the folder, is public too.
    """

    kind = "release"
    priority = 1

    def upstream(self) -> dict[str, Stage]:
        return {
            "labels": self.clone(LabelPublicData),
            **pool_stages(self, with_graph=STUDENTS[self.student].uses_graph),
        }

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self._settings()]

    def folder_for(self, key: str, inputs: Inputs) -> Path:
        prefix = "" if self.insecure_noise_seed is None else "INSECURE-"
        return Path(self.artifacts_dir) / "release" / f"{prefix}{key[:16]}"

    def build(self, inputs: Inputs, folder: Path) -> None:
        progress("Training the student")
        labels, public = (
            ReleasedLabels.load(inputs["labels"].folder),
            PublicData.load(inputs["public"].folder),
        )
        features = PublicFeatures.load(inputs["features"].folder)
        model = STUDENTS[self.student].fit(load_pool(inputs, self.seed), labels.answers)
        save_release(folder, Release(public.classes, public.pool.shape[1:], features.featurizer, model))
        write_report(folder, labels, public, model.scores(features.test).argmax(axis=1), self._settings())

    def _settings(self) -> dict[str, Any]:
        return {"student": self.student, "features": self.features_name()}
