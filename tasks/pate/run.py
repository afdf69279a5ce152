"""RunPATE: the whole job, and its summary."""

import math

from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.vote_counts import COUNTS_FILE
from pipeline.storage.files import read_json
from tasks.dry_run import Spender
from tasks.past_runs import RunStep
from tasks.pate.analysis import AnalyzePrivacy
from tasks.pate.labels import LabelPublicData
from tasks.pate.student import TrainStudent
from tasks.pate.teachers import CountVotes, PateTask
from tasks.runtime.stage import Stage, StageTarget
from tasks.summary import guarantee_field, say_summary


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
        self.clone(TrainStudent).record_release()
        self.clone(LabelPublicData).found_finished()
        super().found_finished()

    def show(self) -> None:
        release, labelling = self.clone(TrainStudent).folder(), self.clone(LabelPublicData)
        plan = self.plan
        report = read_json(release / "report.json")
        labels = ReleasedLabels.load(labelling.folder())
        asked, answered = labels.answers.nb_asked, labels.answers.nb_answered
        teachers = f"{plan.teachers.nb_teachers:,} {plan.teachers.learner.name} teachers"
        queries = (
            f"all {asked:,} pool rows scored" if plan.is_soft else f"{asked:,} asked, {answered:,} answered"
        )
        fields, notes = [("Queries", queries), guarantee_field(report)], []
        if labels.epsilon is not None and labels.sanitized:
            sanitized = f"{labels.sanitized['epsilon']:.2f} (publish only beside the worst case)"
            fields.append(("Sanitized epsilon", sanitized))
            if labels.epsilon > (target := plan.target or math.inf):
                notes.append(
                    f"The labels left no room, so sanitizing takes this release above epsilon {target:g}."
                )
        fields.append(self.clone(AnalyzePrivacy).summary_field())
        counts = [("Vote counts (private)", str(self.clone(CountVotes).folder() / COUNTS_FILE))]
        steps = labelling.steps_on(labelling.inputs())
        say_summary(steps, release, f"{teachers}, {labels.mechanism.title}", fields, counts, notes)
