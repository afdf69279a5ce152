"""The stage that crosses from the private side to the public one: the draw of labels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from models.features.names import is_pretrained
from pipeline.pate.steps import REUSED_ANSWERS
from tasks.data import ExtractFeatures, pool_stages, row_stages
from tasks.dry_run import Spender
from tasks.embeddings import embedding_stages
from tasks.loading import LoadPrivateData
from tasks.past_runs import RunStep
from tasks.pate.teachers import CountVotes, PartitionData, PateTask
from tasks.runtime.cluster import is_central
from tasks.runtime.stage import Inputs, Stage
from tasks.runtime.task import Task
from tasks.terminal import say


class LabelPublicData(PateTask, Spender, RunStep, Stage):
    """Draw noisy labels for some of the pool, once, and charge the ledger."""

    kind = "labels"
    _is_drawn_now = False

    def upstream(self) -> dict[str, Stage]:
        return row_stages(self)

    def requires(self) -> list[Task]:
        self._is_drawn_now = self.looks_once
        # With luigid, every worker lists the teachers, or only the one that ran the gate could help.
        return [self.clone(PrepareDraw), *(self.draw_stages().values() if is_central() else [])]

    def key_parts(self, inputs: Inputs) -> Any:
        draw = self.steps_on(inputs).charge
        if not draw.is_settled():
            return None
        entries = filter(None, [draw.paid_entry(), draw.sanitized_entry()])
        return [[entry.checksum for entry in entries], draw.delta]

    def run(self) -> None:
        steps = self.steps_on(self.inputs())
        self.plan.ledgers.retry_after_race(steps.approve)
        steps = steps if steps.charge.is_settled() else self.steps_on(self.inputs(self.draw_stages()))
        steps.has_warned = self.warned_mark().exists()
        self.warned_mark().unlink(missing_ok=True)
        steps.pay()
        super().run()

    def build(self, inputs: Inputs, folder: Path) -> None:
        self.steps_on(inputs).labels.save(folder)

    def warned_mark(self) -> Path:
        """A file, since the task that warns may run in another process."""
        return self.work_folder() / f"{self.task_id[-10:]}.warned"

    def found_finished(self) -> None:
        if not self._is_drawn_now:  # Luigi finds it again for each later stage
            say(REUSED_ANSWERS)
        super().found_finished()

    def draw_stages(self) -> dict[str, Stage]:
        """What a new draw reads. The key leaves them out: it names the ledger's entry instead."""
        plan = self.plan
        uses_graph = (
            plan.source.kind == "images" and plan.queries_use_features
        ) or plan.recalibrates_by_graph
        private = {"private": self.clone(LoadPrivateData), "shards": self.clone(PartitionData)}
        private |= embedding_stages(self, "private")
        return {"votes": self.clone(CountVotes), **private, **pool_stages(self, with_graph=uses_graph)}


class PrepareDraw(PateTask):
    """Check the plan against the data and the budget, and only then schedule the teachers.

    It yields, so Luigi runs it more than once. That is why it is apart from the task that draws noise.
    """

    @property
    def priority(self) -> int:  # type: ignore[override]
        """With luigid it races the teachers, instead of scheduling them."""
        return 200 if is_central() else 0

    def requires(self) -> list[Stage]:
        # Built-in features are quick, so they are computed beside the private rows, even for a refused run.
        features = [] if is_pretrained(self.plan.features) else [self.clone(ExtractFeatures)]
        return [*row_stages(self).values(), *features]

    def complete(self) -> bool:
        return not self._unfinished()

    def run(self) -> Iterator[list[Stage]]:
        labels = self.clone(LabelPublicData)
        steps = labels.steps_on(labels.inputs())
        self.plan.ledgers.retry_after_race(steps.approve)
        if unfinished := self._unfinished():
            steps.warn()
            labels.warned_mark().touch()
            yield unfinished

    def _unfinished(self) -> list[Stage]:
        return [stage for stage in self.clone(LabelPublicData).draw_stages().values() if not stage.complete()]
