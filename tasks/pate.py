"""PATE's tasks, in the order that they run.

    PartitionData -> TrainTeachers -> CountVotes -> LabelPublicData -> TrainStudent
                                          `-------------`----------> AnalyzePrivacy

RunPATE requires the last three. LabelPublicData requires PrepareDraw, which checks the budget and only then
schedules the first three. The privacy noise of the labels is drawn in `LabelPublicData.run`.

Each stage caches one step of `pipeline.pate.steps`. `needs` or `upstream` names its inputs, `key_parts` says
what its content depends on, and `build` writes that content. `Stage` makes Luigi's `requires` and `run` of
those, and a task overrides them only where it does more.

The other base classes stay out of an ordinary run's way. `RunStep` records the run, so that Status can find
it, and `Spender` adds --dry-run. A task's `detour` is None, except in a dry run and before a survey.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

from models.features.names import is_pretrained
from models.release.model import save_release
from pipeline.commands.summaries import data_dependent_field, pate_summary
from pipeline.datasets.public_rows import PublicData
from pipeline.outcomes.base import Outcome
from pipeline.pate.flags import PateFlags
from pipeline.pate.plan import PatePlan
from pipeline.pate.steps import BATCH, REUSED_ANSWERS, PateSteps
from pipeline.pate.vote_counts import COUNTS_FILE
from pipeline.privacy.ledger.charge import Charge
from pipeline.spec.declaring import integer
from pipeline.storage.files import read_json, write_json
from tasks.data import ExtractFeatures, pool_stages, row_stages
from tasks.dry_run import Spender
from tasks.embeddings import embedding_stages
from tasks.loading import LoadPrivateData, LoadPublicData
from tasks.past_runs import ReleaseStage, RunStep
from tasks.runtime.cluster import is_central
from tasks.runtime.stage import BatchesTarget, Built, Inputs, LateStage, Seen, Stage, StageGroup, contents
from tasks.runtime.task import Output, Scheduled, SettingsTask, Task
from tasks.terminal import progress, say, say_fields, say_summary

SHARD_DIGESTS_FILE = "digests.json"
ANALYSIS_FILE = "analysis.json"

# Of the tasks that are ready, Luigi starts the one with the highest priority. The default is 0.
FIRST_BATCH_PRIORITY = 50
CENTRAL_PREPARE_PRIORITY = 200


class PateTask(SettingsTask):
    """A task that takes all of PATE's flags, so that any stage's name can replace RunPATE in a command."""

    takes = (PateFlags,)
    plan: PatePlan

    def batches(self) -> list[range]:
        """Return the numbers of the teachers in each batch."""
        return self.plan.batches(spans_machines=is_central())

    def batch_stages(self) -> list["TrainTeacherBatch"]:
        return [self.clone(TrainTeacherBatch, part=part) for part in range(len(self.batches()))]


class PateStage(PateTask, Stage):
    """A cached stage of a PATE run."""

    def steps_on(self, inputs: Inputs) -> PateSteps:
        return self._steps_of_kind(PateSteps, inputs)


# 1. Split the private data.


class PartitionData(RunStep, PateStage):
    """Give each private row to one teacher."""

    kind = "shards"
    needs = {"private": LoadPrivateData, "public": LoadPublicData}

    def key_parts(self, inputs: Inputs) -> object:
        plan = self.plan
        parts = [{"private": inputs["private"].content}, plan.teachers.nb_teachers, plan.seed]
        if plan.holdout:
            parts.append(plan.holdout)
        return parts

    def build(self, inputs: Inputs, folder: Path) -> None:
        steps = self.steps_on(inputs)
        steps.shards.save(folder)
        write_json(folder / SHARD_DIGESTS_FILE, steps.shards.shard_digests(steps.private.row_hashes))


# 2. Train the teachers.


class TrainTeacherBatch(PateStage):
    """Train some of the teachers, and keep their votes."""

    kind = "teachers"
    format_version = 3
    part = integer(0, "Which batch of teachers")

    @property
    def priority(self) -> int:  # type: ignore[override]
        return FIRST_BATCH_PRIORITY - self.part

    def teachers(self) -> range:
        return self.batches()[self.part]

    def upstream(self) -> dict[str, Stage]:
        stages = {**row_stages(self), "shards": self.clone(PartitionData)}
        if self.plan.teachers.uses_features:
            stages |= {"features": self.clone(ExtractFeatures), **embedding_stages(self, "private")}
        return stages

    def key_parts(self, inputs: Inputs) -> object:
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
        self.build_once()
        self._show_progress()

    def _show_progress(self) -> None:
        # Workers share nothing but the disk, so the count comes from there.
        seen: Seen = {}
        trained = sum(len(batch.teachers()) for batch in self.batch_stages() if batch.built(seen))
        progress("Training teachers", trained, self.plan.teachers.nb_teachers)


@functools.lru_cache(maxsize=4)
def _shard_digests(shards: Built) -> list[str]:
    return read_json(shards.folder / SHARD_DIGESTS_FILE)


@functools.lru_cache(maxsize=4)
def _outcome(public: Built) -> Outcome:
    return PublicData.load(public.folder).outcome


class TrainTeachers(RunStep, PateTask, StageGroup):
    """Train all the teachers, in parallel batches."""

    def stages(self) -> Sequence[Stage]:
        return self.batch_stages()

    def requires(self) -> Sequence[Stage]:
        self.plan.import_learners()  # before the batches fork, so that they need not each do it
        return self.stages()

    def target(self) -> BatchesTarget:
        return BatchesTarget(self.stages())

    def show(self) -> None:
        say(f"All {self.plan.teachers.nb_teachers:,} teachers are trained: {self.target().path}")


# 3. Count their votes.


class CountVotes(RunStep, PateStage):
    """Count the teachers' votes on every row of the public pool."""

    kind = "votes"

    def requires(self) -> list[Task]:
        return [self.clone(TrainTeachers)]

    def upstream(self) -> dict[str, Stage]:
        batches = {f"{BATCH}{batch.part}": batch for batch in self.batch_stages()}
        return {"public": self.clone(LoadPublicData), **batches}

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).votes.save(folder)


# 4. Label public data. This is the only stage that crosses from the private side to the public one.


class PrepareDraw(PateTask):
    """Check the plan against the data and the budget, and only then schedule the teachers.

    It yields, so Luigi runs it more than once. That is why it is apart from the task that draws noise.
    """

    @property
    def priority(self) -> int:  # type: ignore[override]
        """With luigid the teachers are scheduled from the start, so this check must get ahead of them."""
        return CENTRAL_PREPARE_PRIORITY if is_central() else 0

    def requires(self) -> list[Stage]:
        stages = list(row_stages(self).values())
        # Built-in features are quick, so they are computed beside the private rows, even for a refused run.
        if not is_pretrained(self.plan.features):
            stages.append(self.clone(ExtractFeatures))
        return stages

    def complete(self) -> bool:
        return not self._unfinished()

    def run(self) -> Scheduled:
        labels = self.clone(LabelPublicData)
        steps = labels.steps_on(labels.inputs())
        self.plan.ledgers.retry_after_race(steps.approve)
        unfinished = self._unfinished()
        if unfinished:
            steps.checks.give_advice(say)
            labels.warned_file().touch()
            yield unfinished

    def _unfinished(self) -> list[Stage]:
        stages = self.clone(LabelPublicData).draw_stages()
        return [stage for stage in stages.values() if not stage.complete()]


class LabelPublicData(Spender, RunStep, PateStage):
    """Draw noisy labels for some of the pool, once, and charge the ledger."""

    kind = "labels"
    _was_scheduled = False  # by this command, so `run` has said whether the labels are new

    def requires(self) -> list[Task]:
        self._was_scheduled = self.is_on_command_line  # Luigi asks this only of a task that is incomplete
        required: list[Task] = [self.clone(PrepareDraw)]
        if is_central():  # every worker lists the teachers, or only the one that ran PrepareDraw could help
            required += self.draw_stages().values()
        return required

    def run(self) -> Scheduled | None:
        """Get the labels into the ledger, and then copy them from there to the artifact.

        The noise is drawn in `steps.pay()`, and never in `build`. Under the ledger's lock, `Charge.pay` calls
        `Labelling.draw` in `pipeline.pate.label`, which hands the noise to the aggregator. By default that is
        `ConfidentGNMax.answer`, in `pipeline.pate.aggregators.confident`.
        """
        if self.detour:
            return self.detour.run()
        steps = self.steps_on(self.inputs())
        # PrepareDraw approves too, but it does not run if the votes are there already.
        self.plan.ledgers.retry_after_race(steps.approve)
        if not steps.charge.is_settled():  # paid labels need no votes
            steps = self.steps_on(self.inputs(self.draw_stages()))
        steps.has_warned = self.warned_file().exists()
        self.warned_file().unlink(missing_ok=True)
        steps.pay()
        self.build_once()
        return None

    def upstream(self) -> dict[str, Stage]:
        return row_stages(self)

    def draw_stages(self) -> dict[str, Stage]:
        """Return the stages that a new draw reads, the votes among them.

        They are not `upstream`, since the key names the ledger's entry instead. So paid labels outlive the
        votes that they were drawn from.
        """
        plan = self.plan
        queries_use_graph = plan.source.kind == "images" and plan.queries_use_features
        return {
            "votes": self.clone(CountVotes),
            "private": self.clone(LoadPrivateData),
            "shards": self.clone(PartitionData),
            **embedding_stages(self, "private"),
            **pool_stages(self, with_graph=queries_use_graph or plan.recalibrates_by_graph),
        }

    def key_parts(self, inputs: Inputs) -> object:
        charge = self.steps_on(inputs).charge
        if not charge.is_settled():
            return None
        entries = [charge.paid_entry(), charge.sanitized_entry()]
        return [[entry.checksum for entry in entries if entry], charge.delta]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).labels.save(folder)

    def warned_file(self) -> Path:
        """Return a file whose presence says that PrepareDraw, perhaps in another process, gave its advice."""
        return self.work_folder() / f"{self.task_id[-10:]}.warned"

    def found_finished(self) -> None:
        if not self._was_scheduled:  # Luigi finds it again for each later stage
            say(REUSED_ANSWERS)
        super().found_finished()


# 5. Train the student, and release it.


class StudentStage(RunStep, PateStage, LateStage):
    """A stage that trains the student, from the released labels and the pool."""

    priority = 1

    def upstream(self) -> dict[str, Stage]:
        plan = self.plan
        spreads_labels = not plan.is_soft and plan.student.rows != "answered"
        pool = pool_stages(self, with_graph=spreads_labels or plan.recalibrates_by_graph)
        return {"labels": self.clone(LabelPublicData), **pool}


class ScoreStudent(StudentStage):
    """With --holdout, train the student and score it with noise. Both results are public."""

    kind = "scored-student"

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | row_stages(self) | embedding_stages(self, "private")

    def key_parts(self, inputs: Inputs) -> object:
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
        stages = super().upstream()
        if self.plan.holdout:
            stages["scored"] = self.clone(ScoreStudent)
        return stages

    def key_parts(self, inputs: Inputs) -> object:
        return [contents(inputs), self.plan.student_key, self.plan.report_key()]

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).publish(folder)

    def paid_by(self) -> Charge:
        labelling = self.clone(LabelPublicData)
        return labelling.steps_on(labelling.inputs()).charge


# 6. Analyse the cost, in private.


class AnalyzePrivacy(Spender, RunStep, PateStage, LateStage):
    """Work out what the run cost on these particular votes. The result is private."""

    kind = "analysis"
    needs = {"labels": LabelPublicData, "votes": CountVotes}

    def build(self, inputs: Inputs, folder: Path) -> None:
        steps = self.steps_on(inputs | self.inputs(row_stages(self)))
        write_json(folder / ANALYSIS_FILE, steps.analysis())

    def summary_field(self) -> tuple[str, str]:
        analysis = read_json(self.folder() / ANALYSIS_FILE)
        return data_dependent_field(analysis, self.steps_on(self.inputs()).labels)

    def show(self) -> None:
        place = ("Analysis (private)", str(self.folder() / ANALYSIS_FILE))
        say_fields("Privacy analysis", [self.summary_field(), place])


# The whole job.


class RunPATE(Spender, RunStep, PateTask, StageGroup):
    """Train teachers on the private data, label public data, train a student, and analyse the cost."""

    def stages(self) -> list[Stage]:
        """Return the last stages, in no order of running. Luigi finds the rest through their `requires`."""
        return [self.clone(TrainStudent), self.clone(AnalyzePrivacy), self.clone(LabelPublicData)]

    def target(self) -> Output:
        """Return the release folder."""
        return self.release_stage().output()

    def release_stage(self) -> TrainStudent:
        return self.clone(TrainStudent)

    def last_stages(self) -> list[Stage]:
        return [*self.clone(LabelPublicData).draw_stages().values(), *self.stages()]

    def found_finished(self) -> None:
        self.release_stage().record_release()
        self.clone(LabelPublicData).found_finished()
        super().found_finished()

    def show(self) -> None:
        labelling = self.clone(LabelPublicData)
        steps = labelling.steps_on(labelling.inputs({**row_stages(self), "labels": labelling}))
        data_dependent = self.clone(AnalyzePrivacy).summary_field()
        counts = self.clone(CountVotes).folder() / COUNTS_FILE
        say_summary(pate_summary(steps, self.release_stage().folder(), data_dependent, counts))
