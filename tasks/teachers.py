"""The private side: shards, teachers and their votes."""

import functools
import importlib
from pathlib import Path
from typing import Any

import numpy as np

from models.ensemble import Ensemble, read_ballots
from models.features import PublicFeatures, features_module
from pipeline.datasets import PrivateData, PublicData
from pipeline.files import read_json, write_json
from pipeline.partition import Partition, partition
from pipeline.votes import SOFT_VOTES_FILE, tally, teacher_accuracy
from tasks.base import Built, Inputs, Seen, Stage, contents
from tasks.data import ExtractFeatures, LoadPrivateData, LoadPublicData
from tasks.flags.pate import PateFlags
from tasks.parameters import integer
from tasks.runs import RunStep
from tasks.terminal import progress, say


class PartitionData(RunStep, Stage):
    """Give each private row to one teacher."""

    kind = "shards"

    def upstream(self) -> dict[str, Stage]:
        return {"private": self.clone(LoadPrivateData)}

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self.nb_teachers, self.seed, *filter(None, [self.holdout])]

    def build(self, inputs: Inputs, folder: Path) -> None:
        private = PrivateData.load(inputs["private"].folder)
        shards = partition(private.unit_hashes, private.row_hashes, self.nb_teachers, self.seed)
        shards = shards.only(self.unit_split(nb_classes=0).training_rows(private))
        shards.save(folder)
        write_json(folder / "digests.json", shards.shard_digests(private.row_hashes))


class TrainTeacherBatch(PateFlags, Stage):
    kind = "teachers"
    format_version = 2
    part = integer(0, "Which batch of teachers")

    @property
    def priority(self) -> int:  # type: ignore[override]
        return 50 - self.part

    def teachers(self) -> range:
        return self.batches()[self.part]

    def upstream(self) -> dict[str, Stage]:
        features = {"features": self.clone(ExtractFeatures)} if self.teacher_settings().uses_features else {}
        return {
            "private": self.clone(LoadPrivateData),
            "shards": self.clone(PartitionData),
            "public": self.clone(LoadPublicData),
            **features,
        }

    def key_parts(self, inputs: Inputs) -> Any:
        # Only this batch's shards count, so that an edited row retrains its own batch and no other.
        digests = _shard_digests(inputs["shards"])
        public = {
            name: content for name, content in contents(inputs).items() if name in ("public", "features")
        }
        return [
            public,
            {teacher: digests[teacher] for teacher in self.teachers()},
            self.teacher_settings(_nb_classes(inputs["public"])).to_json(),
            *(["probabilities are read as such"] if self.teacher_settings().learner.file else []),
        ]

    def build(self, inputs: Inputs, folder: Path) -> None:
        features = (
            PublicFeatures.load(inputs["features"].folder, self.device) if "features" in inputs else None
        )
        public = PublicData.load(inputs["public"].folder)
        ensemble = Ensemble(self.teacher_settings(len(public.classes)), public, features)
        private, shards = PrivateData.load(inputs["private"].folder), Partition.load(inputs["shards"].folder)
        np.save(folder / "teacher_votes.npy", ensemble.ballots(self.teachers(), private, shards))
        if self.is_soft:
            np.save(folder / SOFT_VOTES_FILE, [ensemble.soft_votes[teacher] for teacher in self.teachers()])

    def run(self) -> None:
        if self.complete():
            return
        if self.part == 0:
            self._show_progress()
        super().run()
        self._show_progress()

    def _show_progress(self) -> None:
        # Workers share nothing but the disk, so the count comes from there.
        seen: Seen = {}
        trained = sum(len(batch.teachers()) for batch in batches_of(self) if batch.built(seen))
        progress("Training teachers", trained, self.nb_teachers)


@functools.lru_cache(maxsize=4)
def _shard_digests(shards: Built) -> list[str]:
    return read_json(shards.folder / "digests.json")


@functools.lru_cache(maxsize=4)
def _nb_classes(public: Built) -> int:
    return len(PublicData.load(public.folder).classes)


def batches_of(task: PateFlags) -> list[TrainTeacherBatch]:
    flags = {name: getattr(task, name) for name in PartitionData.get_param_names(include_significant=True)}
    return [TrainTeacherBatch(**flags, part=part) for part in range(len(task.batches()))]


class TrainTeachers(RunStep):
    """Train all the teachers, in parallel batches."""

    def complete(self) -> bool:
        return all(batch.complete() for batch in batches_of(self))

    def requires(self) -> list[TrainTeacherBatch]:
        self.teacher_settings().learner.preload()
        importlib.import_module(features_module(self.features_name(), self.source().kind))
        return batches_of(self)

    def show(self) -> None:
        say(f"All {self.nb_teachers:,} teachers are trained: {batches_of(self)[0].folder().parent}")


class CountVotes(RunStep, Stage):
    """Count the teachers' votes on every row of the public pool."""

    kind = "votes"

    def upstream(self) -> dict[str, Stage]:
        batches = {f"batch {batch.part}": batch for batch in batches_of(self)}
        return {"public": self.clone(LoadPublicData), **batches}

    def requires(self) -> list[Any]:
        return [self.clone(TrainTeachers)]

    def build(self, inputs: Inputs, folder: Path) -> None:
        public = PublicData.load(inputs["public"].folder)
        batches = [built.folder for name, built in inputs.items() if name != "public"]
        pool_rows = len(public.pool)
        votes = tally(
            (ballot[:pool_rows] for ballot in read_ballots(batches)), pool_rows, len(public.classes)
        )
        votes.save(folder)
        if self.is_soft:
            np.save(
                folder / SOFT_VOTES_FILE,
                np.concatenate([np.load(batch / SOFT_VOTES_FILE) for batch in batches]),
            )
        accuracies = teacher_accuracy((ballot[pool_rows:] for ballot in read_ballots(batches)), public.test_y)
        write_json(folder / "teacher_accuracies.json", accuracies)
