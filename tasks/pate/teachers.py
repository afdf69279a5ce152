"""The private side of PATE: shards, teachers and their votes."""

import functools
from pathlib import Path
from typing import Any

from pipeline.datasets.public_rows import PublicData
from pipeline.outcomes.base import Outcome
from pipeline.pate.flags import PateFlags
from pipeline.pate.plan import PatePlan
from pipeline.spec.declaring import integer
from pipeline.storage.files import read_json, write_json
from tasks.data import ExtractFeatures, row_stages
from tasks.embeddings import embedding_stages
from tasks.loading import LoadPrivateData, LoadPublicData
from tasks.past_runs import RunStep
from tasks.runtime.cluster import is_central
from tasks.runtime.stage import BatchesTarget, Built, Inputs, Seen, Stage, contents
from tasks.runtime.task import SettingsTask
from tasks.terminal import progress, say


class PateTask(SettingsTask):
    """Each takes all of PATE's flags, so that any stage's name can replace RunPATE in a command."""

    takes = (PateFlags,)
    plan: PatePlan

    def batches(self) -> list[range]:
        return self.plan.batches(spans_machines=is_central())


class PartitionData(PateTask, RunStep, Stage):
    """Give each private row to one teacher."""

    kind = "shards"
    needs = {"private": LoadPrivateData, "public": LoadPublicData}

    def key_parts(self, inputs: Inputs) -> Any:
        plan = self.plan
        return [
            {"private": inputs["private"].content},
            plan.teachers.nb_teachers,
            plan.seed,
            *filter(None, [plan.holdout]),
        ]

    def build(self, inputs: Inputs, folder: Path) -> None:
        steps = self.steps_on(inputs)
        steps.shards.save(folder)
        write_json(folder / "digests.json", steps.shards.shard_digests(steps.private.row_hashes))


class TrainTeacherBatch(PateTask, Stage):
    kind = "teachers"
    format_version = 3
    part = integer(0, "Which batch of teachers")

    @property
    def priority(self) -> int:  # type: ignore[override]
        return 50 - self.part

    def teachers(self) -> range:
        return self.batches()[self.part]

    def upstream(self) -> dict[str, Stage]:
        uses_features = self.plan.teachers.uses_features
        features = (
            {"features": self.clone(ExtractFeatures), **embedding_stages(self, "private")}
            if uses_features
            else {}
        )
        return {**row_stages(self), "shards": self.clone(PartitionData), **features}

    def key_parts(self, inputs: Inputs) -> Any:
        # Only this batch's shards count, so that an edited row retrains its own batch and no other.
        digests = _shard_digests(inputs["shards"])
        settings = self.plan.for_outcome(_outcome(inputs["public"])).teachers
        return [
            {name: content for name, content in contents(inputs).items() if name in ("public", "features")},
            {teacher: digests[teacher] for teacher in self.teachers()},
            settings.to_json(),
        ]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).ballots(self.teachers()).save(folder)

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
        progress("Training teachers", trained, self.plan.teachers.nb_teachers)


@functools.lru_cache(maxsize=4)
def _shard_digests(shards: Built) -> list[str]:
    return read_json(shards.folder / "digests.json")


@functools.lru_cache(maxsize=4)
def _outcome(public: Built) -> Outcome:
    return PublicData.load(public.folder).outcome


def batches_of(task: PateTask) -> list[TrainTeacherBatch]:
    return [task.clone(TrainTeacherBatch, part=part) for part in range(len(task.batches()))]


class TrainTeachers(PateTask, RunStep):
    """Train all the teachers, in parallel batches."""

    def complete(self) -> bool:
        return all(batch.complete() for batch in batches_of(self))

    def output(self) -> BatchesTarget:
        return BatchesTarget(batches_of(self))

    def requires(self) -> list[TrainTeacherBatch]:
        self.plan.import_learners()
        return batches_of(self)

    def show(self) -> None:
        say(f"All {self.plan.teachers.nb_teachers:,} teachers are trained: {self.output().path}")


class CountVotes(PateTask, RunStep, Stage):
    """Count the teachers' votes on every row of the public pool."""

    kind = "votes"

    def upstream(self) -> dict[str, Stage]:
        batches = {f"batch {batch.part}": batch for batch in batches_of(self)}
        return {"public": self.clone(LoadPublicData), **batches}

    def requires(self) -> list[Any]:
        return [self.clone(TrainTeachers)]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).votes.save(folder)
