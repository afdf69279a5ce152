"""RunPATE: the whole job, and its summary."""

from pipeline.ledger.overview import total_fields
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.votes import COUNTS_FILE
from pipeline.storage.files import read_json
from tasks.dry_run import Spender
from tasks.past_runs import RunStep
from tasks.pate.analysis import AnalyzePrivacy
from tasks.pate.labels import LabelPublicData
from tasks.pate.student import TrainStudent
from tasks.pate.teachers import CountVotes, PateTask
from tasks.runtime.stage import Stage, StageTarget
from tasks.summary import guarantee_field, quality_fields
from tasks.terminal import say, say_fields


class RunPATE(PateTask, Spender, RunStep):
    """Train teachers on the private data, label public data, train a student, and analyse the cost."""

    def requires(self) -> list[Stage]:
        return [self.clone(TrainStudent), self.clone(AnalyzePrivacy), self.clone(LabelPublicData)]

    def complete(self) -> bool:
        return all(stage.complete() for stage in self.requires())

    def output(self) -> StageTarget:
        """The release folder."""
        return self.clone(TrainStudent).output()

    def release_stage(self) -> Stage:
        return self.clone(TrainStudent)

    def last_stages(self) -> list[Stage]:
        return [*self.clone(LabelPublicData).draw_stages().values(), *self.requires()]

    def found_finished(self) -> None:
        self.remember(self.clone(TrainStudent).folder())
        self.clone(LabelPublicData).found_finished()
        super().found_finished()

    def show(self) -> None:
        release, labelling = self.clone(TrainStudent).folder(), self.clone(LabelPublicData)
        run, report, labels = (
            self.settings,
            read_json(release / "report.json"),
            ReleasedLabels.load(labelling.folder()),
        )
        asked, answered = labels.answers.nb_asked, labels.answers.nb_answered
        teachers = f"{run.nb_teachers:,} {run.teacher_settings().learner.name} teachers"
        say_fields(
            f"PATE on {run.source().name}: {teachers}, {labels.mechanism.title}",
            [
                *quality_fields(report, "Student"),
                (
                    "Queries",
                    f"all {asked:,} pool rows scored"
                    if run.is_soft
                    else f"{asked:,} asked, {answered:,} answered",
                ),
                guarantee_field(report),
                *_sanitized(labels),
                self.clone(AnalyzePrivacy).summary_field(),
                *total_fields(labelling.steps_on(labelling.inputs()).charge.ledger, run.delta),
                ("Release", str(release)),
                ("Report", str(release / "report.html")),
                ("Vote counts (private)", str(self.clone(CountVotes).folder() / COUNTS_FILE)),
            ],
        )
        for finding in report["findings"]:
            say(finding)
        target = run.target()
        if labels.sanitized and target and (labels.epsilon or 0) > target:
            say(f"The labels left no room, so sanitizing takes this release above epsilon {target:g}.")
        say("The public pool and the test rows get no protection.")
        for note in filter(None, [run.source().note, run.former_note(len(report["classes"]))]):
            say(note)


def _sanitized(labels: ReleasedLabels) -> list[tuple[str, str]]:
    if labels.epsilon is None or not labels.sanitized:
        return []
    return [("Sanitized epsilon", f"{labels.sanitized['epsilon']:.2f} (publish only beside the worst case)")]
