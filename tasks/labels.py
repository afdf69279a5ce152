"""Crossing from the private side to the public one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import luigi

from models.asker import asker_for
from models.features import Featurizer
from models.private_rounds import Rounds
from pipeline.aggregation.asking import Asker
from pipeline.aggregation.base import Mechanism
from pipeline.datasets import PrivateData, PublicData
from pipeline.drawing import Drawing
from pipeline.errors import UserError
from pipeline.files import read_array
from pipeline.labels import ReleasedLabels
from pipeline.ledger.journal import Record
from pipeline.partition import Partition
from pipeline.votes import SOFT_VOTES_FILE, VoteCounts
from tasks.base import Inputs, Stage, Task
from tasks.cluster import is_central
from tasks.data import LoadPrivateData, LoadPublicData, load_pool, pool_stages
from tasks.dry_run import Spender
from tasks.flags.pate import PateFlags
from tasks.runs import RunStep
from tasks.teachers import CountVotes, PartitionData
from tasks.terminal import progress, say

UNPROTECTED = (
    "the --public and --test rows get no protection, so they must not be those of people who need it."
)
REUSED = "Reusing the answers already in the ledger: no new noise and no new charge."


class LabelPublicData(Spender, RunStep, Stage):
    """Draw noisy labels for some of the pool, once, and charge the ledger."""

    kind = "labels"

    def upstream(self) -> dict[str, Stage]:
        return {"private": self.clone(LoadPrivateData), "public": self.clone(LoadPublicData)}

    def requires(self) -> list[luigi.Task]:
        # With luigid, every worker lists the teachers, or only the one that ran the gate could help.
        return [self.clone(PrepareDraw), *(self.draw_stages().values() if is_central() else [])]

    def key_parts(self, inputs: Inputs) -> Any:
        entries = self.drawing(inputs).stored_entries()
        return entries and [[entry["checksum"] for entry in entries], self.delta]

    def run(self) -> None:
        drawing = self.approved_drawing()
        charged = [] if drawing.stored_entries() else self._draw(drawing)
        for entry in charged:
            drawn = "labels" if "answers" in entry else "sanitized epsilon"
            say(f"Drew the {drawn}, and charged the ledger {drawing.ledger.folder}")
        if not any("answers" in entry for entry in charged):
            say("Reusing the answers already in the ledger." if charged else REUSED)
        super().run()

    def build(self, inputs: Inputs, folder: Path) -> None:
        labels = ReleasedLabels.from_entries(self.entries(), self.delta)
        if labels.answers.nb_answered == 0:
            raise UserError(
                f"None of the {labels.answers.nb_asked:,} queries was answered, so there is no student; "
                "the asking stays charged.\n"
                "Lower --threshold, or use fewer teachers so that each has more rows."
            )
        labels.save(folder)

    def found_finished(self) -> None:
        say(REUSED)
        super().found_finished()

    def labels(self) -> ReleasedLabels:
        return ReleasedLabels.load(self.folder())

    def entries(self) -> list[Record]:
        entries = self.drawing(self.inputs()).stored_entries()
        if entries is None:
            raise self._changed()
        return entries

    def drawing(self, inputs: Inputs) -> Drawing:
        return self.stored_spending(inputs["private"].folder, inputs["public"].folder)

    def draw_stages(self) -> dict[str, Stage]:
        """What a new draw reads. The key leaves them out: it names the ledger's entry instead."""
        asks_by_graph = self.source().kind == "images" and self.asker_uses_features()
        uses_graph = asks_by_graph or self.recalibrates_by_graph()
        private = {"private": self.clone(LoadPrivateData), "shards": self.clone(PartitionData)}
        return {"votes": self.clone(CountVotes), **private, **pool_stages(self, with_graph=uses_graph)}

    def approved_drawing(self) -> Drawing:
        inputs = self.inputs()
        self.scoring(PublicData.load(inputs["public"].folder))
        drawing = self.drawing(inputs)
        drawing.approve(announce=say)
        return drawing

    def warn(self, drawing: Drawing, when: str) -> None:
        folder = self.inputs()["private"].folder
        for doubt in self.doubts(drawing, PrivateData.stored_counts(folder), PrivateData.load(folder).y):
            say(f"Warning. {when}: {doubt}")
        for hint in self.hints(drawing):
            say(f"Note. {when}: {hint}")

    def _draw(self, drawing: Drawing) -> list[Record]:
        self.warn(drawing, "Before the draw")
        if self.private:
            say(f"Note: {UNPROTECTED}")
        inputs = self.inputs(self.draw_stages())

        pool, votes = load_pool(inputs, self.seed), inputs["votes"].folder
        if not drawing.stored_entry():
            featurizer = Featurizer.load(inputs["features"].folder, self.device)
            self.rehearse(drawing, PublicData.load(inputs["public"].folder), featurizer, fully=False)

        def asker() -> Asker:
            progress("Choosing the queries")
            assert isinstance(drawing.mechanism, Mechanism)
            return asker_for(self.selection(), drawing.mechanism, pool)

        rounds = Rounds(
            pool=pool,
            private=PrivateData.load(inputs["private"].folder),
            shards=Partition.load(inputs["shards"].folder),
            split=self.unit_split(pool.nb_classes),
            soft_votes=read_array(votes / SOFT_VOTES_FILE) if self.is_soft else None,
        )
        return drawing.draw_once(VoteCounts.load(votes), asker, say, rounds)


class PrepareDraw(PateFlags, Task):
    """Check the plan against the data and the budget, and only then schedule the teachers.

    It yields, so Luigi runs it more than once. That is why it is apart from the task that draws noise.
    """

    @property
    def priority(self) -> int:  # type: ignore[override]
        """With luigid it races the teachers, instead of scheduling them."""
        return 200 if is_central() else 0

    def requires(self) -> list[Stage]:
        return list(self.clone(LabelPublicData).upstream().values())

    def complete(self) -> bool:
        return not self._unfinished()

    def run(self) -> Iterator[list[Stage]]:
        labels = self.clone(LabelPublicData)
        drawing = labels.approved_drawing()
        if unfinished := self._unfinished():
            labels.warn(drawing, "Before anything is spent")
            yield unfinished

    def _unfinished(self) -> list[Stage]:
        return [stage for stage in self.clone(LabelPublicData).draw_stages().values() if not stage.complete()]
