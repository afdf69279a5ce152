"""The whole job."""

from pipeline.aggregation.planning import complete_request
from pipeline.files import read_json
from pipeline.labels import ReleasedLabels
from pipeline.ledger.overview import total_fields
from pipeline.votes import COUNTS_FILE
from tasks.base import Stage, StageTarget
from tasks.dry_run import Spender
from tasks.labels import LabelPublicData
from tasks.privacy import AnalyzePrivacy
from tasks.runs import RunStep
from tasks.student import TrainStudent
from tasks.summary import guarantee_field, quality_fields
from tasks.teachers import CountVotes
from tasks.terminal import say, say_fields


class RunPATE(Spender, RunStep):
    """Train teachers on the private data, label public data, train a student, and analyse the cost."""

    def requires(self) -> list[Stage]:
        return [self.clone(TrainStudent), self.clone(AnalyzePrivacy), self.clone(LabelPublicData)]

    def complete(self) -> bool:
        return all(stage.complete() for stage in self.requires())

    def output(self) -> StageTarget:
        """The release folder."""
        return self.clone(TrainStudent).output()

    def found_finished(self) -> None:
        self.remember(self.clone(TrainStudent).folder())
        self.clone(LabelPublicData).found_finished()
        super().found_finished()

    def show(self) -> None:
        release, labelling = self.clone(TrainStudent).folder(), self.clone(LabelPublicData)
        report, labels = read_json(release / "report.json"), labelling.labels()
        asked, answered = labels.answers.nb_asked, labels.answers.nb_answered
        teachers = f"{self.nb_teachers:,} {self.teacher_settings().learner.name} teachers"
        say_fields(
            f"PATE on {self.source().name}: {teachers}, {labels.mechanism.title}",
            [
                *quality_fields(report, "Student"),
                (
                    "Queries",
                    f"all {asked:,} pool rows scored"
                    if self.is_soft
                    else f"{asked:,} asked, {answered:,} answered",
                ),
                guarantee_field(report),
                *_sanitized(labels),
                self.clone(AnalyzePrivacy).summary_field(),
                *total_fields(labelling.drawing(labelling.inputs()).ledger, self.delta),
                ("Release", str(release)),
                ("Report", str(release / "report.html")),
                ("Vote counts (private)", str(self.clone(CountVotes).folder() / COUNTS_FILE)),
            ],
        )
        for finding in report["findings"]:
            say(finding)
        target = complete_request(self.request()).epsilon
        if labels.sanitized and target and (labels.epsilon or 0) > target:
            say(f"The labels left no room, so sanitizing takes this release above epsilon {target:g}.")
        say("The public pool and the test rows get no protection.")
        for note in filter(None, [self.source().note, self.former_note(len(report["classes"]))]):
            say(note)


def _sanitized(labels: ReleasedLabels) -> list[tuple[str, str]]:
    if labels.epsilon is None or not labels.sanitized:
        return []
    return [("Sanitized epsilon", f"{labels.sanitized['epsilon']:.2f} (publish only beside the worst case)")]
