"""The whole job."""

from pipeline.files import read_json
from pipeline.report import INSECURE_WARNING
from pipeline.votes import COUNTS_FILE
from tasks.base import Stage, StageTarget, Task
from tasks.flags import PateFlags
from tasks.labels import LabelPublicData
from tasks.privacy import AnalyzePrivacy
from tasks.student import TrainStudent
from tasks.teachers import CountVotes
from tasks.terminal import epsilon_text, say, say_fields


class RunPATE(PateFlags, Task):
    """Train teachers on the private data, label public data, train a student, and analyse the cost."""

    def requires(self) -> list[Stage]:
        return [self.clone(TrainStudent), self.clone(AnalyzePrivacy), self.clone(LabelPublicData)]

    def complete(self) -> bool:
        return all(stage.complete() for stage in self.requires())

    def output(self) -> StageTarget:
        """The release folder."""
        return self.clone(TrainStudent).output()

    def found_finished(self) -> None:
        self.clone(LabelPublicData).found_finished()
        super().found_finished()

    def show(self) -> None:
        release = self.clone(TrainStudent).folder()
        report = read_json(release / "report.json")
        accuracy, epsilon = report["accuracy"], report["epsilon"]
        scored = (
            "not measured: no test rows"
            if accuracy is None
            else f"{accuracy:.1%} on {report['test_rows']:,} test rows"
        )
        guarantee = (
            f"none. {INSECURE_WARNING}"
            if epsilon is None
            else f"{epsilon_text(epsilon)} at delta {self.delta:g}"
        )
        mechanism = self.clone(LabelPublicData).labels().mechanism
        say_fields(
            f"PATE on {self.source().name}: {self.nb_teachers:,} {self.teacher} teachers, {mechanism.title}",
            [
                ("Student accuracy", scored),
                ("Queries", f"{report['queries_asked']:,} asked, {report['queries_answered']:,} answered"),
                ("Worst-case epsilon", guarantee),
                self.clone(AnalyzePrivacy).summary_field(),
                ("Release", str(release)),
                ("Vote counts (private)", str(self.clone(CountVotes).folder() / COUNTS_FILE)),
            ],
        )
        say("The public pool and the test rows get no protection.")
        if self.source().note:
            say(f"{self.source().note}")
