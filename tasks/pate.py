"""PATE's tasks, in the order that they run.

    PartitionData -> TrainTeachers -> CountVotes -> LabelPublicData -> TrainStudent
                                          `-------------`----------> AnalyzePrivacy

RunPATE requires the last three. LabelPublicData requires PrepareDraw, which checks the budget and only then
schedules the first three. The privacy noise of the labels is drawn in `LabelPublicData.run`.

Each stage `caches` one step of `pipeline.pate.steps`, which names its inputs, its key and its function.
`input_stages` gives the tasks of those inputs, and `build_once` stores the step's result as an artifact.

The other base classes stay out of an ordinary run's way. `RunStep` records the run, so that Status can find
it, and `Spender` adds --dry-run. An ordinary run has no detour: see `tasks.runtime.task.Detour`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from models.features.names import is_pretrained
from pipeline.commands.summaries import data_dependent_field, pate_summary
from pipeline.data_steps import ROWS, Features
from pipeline.errors import UserError
from pipeline.graph import AnyStep, Inputs
from pipeline.pate.flags import PateFlags
from pipeline.pate.plan import PatePlan
from pipeline.pate.steps import (
    ANALYSIS_FILE,
    REUSED_ANSWERS,
    Analysis,
    Candidates,
    Graph,
    Labels,
    NearestQueries,
    PateSteps,
    Shards,
    Student,
    StudentFeatures,
    StudentRelease,
    TeacherBatch,
    VoterBatch,
    Votes,
    batch_steps,
)
from pipeline.pate.vote_counts import COUNTS_FILE
from pipeline.privacy.ledger.charge import Charge
from pipeline.spec.declaring import integer, path
from pipeline.storage.files import read_json
from tasks.data import DataStage
from tasks.dry_run import Spender
from tasks.past_runs import ReleaseStage, RunStep
from tasks.runtime.invocation import shares_its_job
from tasks.runtime.stage import BatchesTarget, Cached, PayingStage, RunTask, Seen, Stage, StageGroup
from tasks.runtime.task import Detour, Output, Scheduled, Task, unless_detoured
from tasks.terminal import progress, say, say_fields, say_summary
from tasks.writing_shards import WritingShards

# Of the tasks that are ready, Luigi starts the one with the highest priority. The default is 0.
FIRST_BATCH_PRIORITY = 50
GRAPH_PRIORITY = 100
CENTRAL_PREPARE_PRIORITY = 200


class PateTask(RunTask):
    """A task that takes all of PATE's flags, so that any stage's name can replace RunPATE in a command."""

    takes = (PateFlags,)
    plan: PatePlan

    def batch_stages(self) -> list[Stage]:
        return [self.stage_of(batch) for batch in batch_steps(self.plan)]


class PateStage(PateTask, Stage):
    """A cached stage of a PATE run."""

    def steps_on(self, inputs: Inputs) -> PateSteps:
        return self._steps_of_kind(PateSteps, inputs)


# 1. Split the private data.


class PartitionData(RunStep, PateStage):
    """Give each private row to one teacher."""

    caches = Shards
    out = path(None, "A new folder for the shards and the pool as files, to train teachers elsewhere")

    @property
    def own_detour(self) -> Detour | None:
        return WritingShards(self, Path(self.out)) if self.out else super().own_detour

    def requires(self) -> Sequence[Task]:
        return self.input_stages()

    @unless_detoured
    def run(self) -> None:
        self.build_once()

    def check_flags(self) -> None:
        super().check_flags()
        self.settings.refuse(["counts_file"], "to PartitionData, which splits the private rows")
        if self.out and self.plan.needs_survey:
            raise UserError("--out needs --public: the unlabelled rows that the teachers will vote on.")

    def show(self) -> None:
        if "out" not in self.stated_flags():  # whose detour has its own summary
            super().show()


# 2. Train the teachers.


class ChooseCandidates(PateStage):
    """For slow teachers, choose the few rows of the pool that they vote on."""

    caches = Candidates


class TrainTeacherBatch(PateStage):
    """Train some of the teachers, and keep their votes."""

    caches: ClassVar[type[AnyStep]] = TeacherBatch
    activity = "Training teachers"
    part = integer(0, "Which batch of teachers")

    @property
    def priority(self) -> int:  # type: ignore[override]
        return FIRST_BATCH_PRIORITY - self.part

    def requires(self) -> Sequence[Task]:
        return self.input_stages()

    def run(self) -> None:
        if self.complete():
            return
        if self.part == 0:
            self._show_progress()
        self.build_once()
        self._show_progress()

    def show_losses(self, activity: str, done: int, total: int) -> None:
        """A teacher's steps are private, so luigid is not told of them."""
        progress(activity, done, total)

    def _show_progress(self) -> None:
        # Workers share nothing but the disk, so the count comes from there.
        seen: Seen = {}
        batches = zip(self.plan.batches, self.batch_stages(), strict=True)
        done = sum(len(shards) for shards, stage in batches if stage.built(seen))
        self.show_progress(self.activity, done, self.plan.teachers.nb_shards)


class ChooseQueries(PateStage):
    """For nearest votes, cluster the public pool into queries."""

    caches = NearestQueries
    priority = GRAPH_PRIORITY + 1  # every batch waits for it


class PlaceVoterBatch(TrainTeacherBatch):
    """For nearest votes, where every unit is a teacher, find the queries that some of them will vote on."""

    caches = VoterBatch
    activity = "Finding each row's nearest queries, in shards"


class TrainTeachers(RunStep, PateTask, StageGroup):
    """Train all the teachers, in parallel batches."""

    def check_flags(self) -> None:
        super().check_flags()
        self.settings.refuse(["counts_file"], "to TrainTeachers, as those teachers were trained elsewhere")

    def requires(self) -> Sequence[Task]:
        self.plan.import_learners()  # before the batches fork, so that they need not each do it
        return self.stages()

    @unless_detoured
    def run(self) -> None:
        """The batches have done all the work."""

    def stages(self) -> Sequence[Stage]:
        return self.batch_stages()

    def target(self) -> BatchesTarget:
        return BatchesTarget(self.stages())

    def show(self) -> None:
        if self.plan.is_nearest:
            say(f"Every unit is a teacher, and has its nearest queries: {self.target().path}")
        else:
            say(f"All {self.plan.ensemble.nb_teachers:,} teachers are trained: {self.target().path}")


# 3. Count their votes.


class CountVotes(RunStep, PateStage):
    """Count the teachers' votes on every row of the public pool."""

    caches = Votes

    def requires(self) -> Sequence[Task]:
        if self.plan.outside:
            return self.input_stages()
        return [self.clone(TrainTeachers)]

    @unless_detoured
    def run(self) -> None:
        self.build_once()


# 4. Label public data. This is the only stage that crosses from the private side to the public one.


class BuildGraph(DataStage):
    """Link similar rows of the public pool, for choosing the queries and for spreading their labels."""

    caches = Graph
    priority = GRAPH_PRIORITY  # it is the longest single task, so it starts before the teachers' batches


class PrepareDraw(PateTask):
    """Check the plan against the data and the budget, and only then schedule the teachers.

    It yields, so Luigi runs it more than once. That is why it is apart from the task that draws noise.
    """

    @property
    def priority(self) -> int:  # type: ignore[override]
        """With luigid the teachers are scheduled from the start, so this check must get ahead of them."""
        return CENTRAL_PREPARE_PRIORITY if shares_its_job() else 0

    def requires(self) -> Sequence[Task]:
        steps = list(ROWS)
        # Built-in features are quick, so they are computed beside the private rows, even for a refused run.
        if not is_pretrained(self.plan.features):
            steps.append(Features())
        return [self.stage_of(step) for step in steps]

    def run(self) -> Scheduled:
        labels = self.clone(LabelPublicData)
        steps = labels.steps_on(labels.inputs())
        self.plan.ledgers.retry_after_race(steps.approve)
        unfinished = self._unfinished()
        if unfinished:
            steps.checks.give_advice(say)
            labels.warned_file().touch()
            yield unfinished

    def target(self) -> Output:
        return []

    def is_done(self) -> bool:
        return not self._unfinished()

    def _unfinished(self) -> list[Cached]:
        stages = self.clone(LabelPublicData).stages_to_pay()
        return [stage for stage in stages.values() if not stage.complete()]


class LabelPublicData(Spender, RunStep, PateStage, PayingStage):
    """Draw noisy labels for some of the pool, once, and charge the ledger."""

    caches = Labels
    _was_scheduled = False  # by this command, so `run` has said whether the labels are new

    def requires(self) -> Sequence[Task]:
        self._was_scheduled = self.is_on_command_line  # Luigi asks this only of a task that is incomplete
        required: list[Task] = [self.clone(PrepareDraw)]
        # Every worker lists the teachers, or only the one that ran PrepareDraw could help.
        if shares_its_job():
            required += self.stages_to_pay().values()
        return required

    @unless_detoured
    def run(self) -> None:
        """Get the labels into the ledger, and then copy them from there to the artifact.

        The noise is drawn in `steps.pay()`. Under the ledger's lock, the charge calls `NoisyLabels.draw` in
        `pipeline.pate.label`, which hands the noise to the aggregator. In the papers' PATE that is
        `ConfidentGNMax.answer`, in `pipeline.pate.aggregators.confident`.
        """
        steps = self.steps_on(self.inputs())
        # PrepareDraw approves too, but it does not run if the votes are there already.
        self.plan.ledgers.retry_after_race(steps.approve)
        if not steps.charge.is_settled():  # paid labels need no votes
            steps = self.steps_on(self.inputs(self.stages_to_pay()))
        steps.has_warned = self.warned_file().exists()
        self.warned_file().unlink(missing_ok=True)
        steps.pay()
        self.build_once()

    def warned_file(self) -> Path:
        """Return a file whose presence says that PrepareDraw, perhaps in another process, gave its advice."""
        return self.work_folder() / f"{self.task_id[-10:]}.warned"

    def found_finished(self) -> None:
        if not self._was_scheduled:  # Luigi finds it again for each later stage
            say(REUSED_ANSWERS)
        super().found_finished()


class AfterLabels(RunStep, PateStage):
    """A stage whose other inputs are scheduled only after the labels, so a refused run trains nothing."""

    def first_inputs(self) -> Sequence[Task]:
        """Return what to require. `run` then yields the rest."""
        if shares_its_job():  # a worker can run only what it scheduled, and just one would see them yielded
            return self.input_stages()
        return [self.clone(LabelPublicData)]


# 5. Train the student, and release it.


class ExtractStudentFeatures(PateStage):
    """With --student-features, compute those of the pool and the test rows."""

    caches = StudentFeatures


class ScoreStudent(AfterLabels):
    """With --holdout, train the student and score it with noise. Both results are public."""

    caches = Student
    priority = 1

    def requires(self) -> Sequence[Task]:
        return self.first_inputs()

    def run(self) -> Scheduled:
        yield self.unfinished_inputs()
        self.build_once()


class TrainStudent(Spender, ReleaseStage, AfterLabels):
    """Train the student on the released labels, and write the release folder."""

    caches = StudentRelease
    priority = 1

    def requires(self) -> Sequence[Task]:
        return self.first_inputs()

    @unless_detoured
    def run(self) -> Scheduled:
        yield self.unfinished_inputs()
        self.build_once()

    def paid_by(self) -> Charge:
        labelling = self.clone(LabelPublicData)
        return labelling.steps_on(labelling.inputs()).charge


# 6. Analyse the cost, in private.


class AnalyzePrivacy(Spender, AfterLabels):
    """Work out what the run cost on these particular votes. The result is private."""

    caches = Analysis

    def requires(self) -> Sequence[Task]:
        return self.first_inputs()

    @unless_detoured
    def run(self) -> Scheduled:
        yield self.unfinished_inputs()
        self.build_once()

    def summary_field(self) -> tuple[str, str]:
        analysis = read_json(self.folder() / ANALYSIS_FILE)
        return data_dependent_field(analysis, self.steps_on(self.inputs()).labels)

    def show(self) -> None:
        place = ("Analysis (private)", str(self.folder() / ANALYSIS_FILE))
        say_fields("Privacy analysis", [self.summary_field(), place])


# The whole job.


class RunPATE(Spender, RunStep, PateTask, StageGroup):
    """Train teachers on the private data, label public data, train a student, and analyse the cost."""

    def requires(self) -> Sequence[Task]:
        return self.stages()

    @unless_detoured
    def run(self) -> None:
        """The stages have done all the work."""

    def stages(self) -> list[Stage]:
        """Return the last stages, in no order of running. Luigi finds the rest through their `requires`."""
        return [self.clone(TrainStudent), self.clone(AnalyzePrivacy), self.clone(LabelPublicData)]

    def target(self) -> Output:
        """Return the release folder."""
        return self.release_stage().output()

    def release_stage(self) -> TrainStudent:
        return self.clone(TrainStudent)

    def last_stages(self) -> list[Cached]:
        return [*self.clone(LabelPublicData).stages_to_pay().values(), *self.stages()]

    def found_finished(self) -> None:
        self.release_stage().record_release()
        self.clone(LabelPublicData).found_finished()
        super().found_finished()

    def show(self) -> None:
        analysis = self.clone(AnalyzePrivacy)
        steps = analysis.steps_on(analysis.inputs())
        counts = self.clone(CountVotes).folder() / COUNTS_FILE
        say_summary(pate_summary(steps, self.release_stage().folder(), analysis.summary_field(), counts))
