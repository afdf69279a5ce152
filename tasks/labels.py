"""Crossing from the private side to the public one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import luigi

from models.selection import SELECTIONS
from pipeline.aggregation.planning import weakness
from pipeline.aggregation.request import Sizes
from pipeline.datasets import PrivateData, PublicData
from pipeline.drawing import Drawing, released_labels
from pipeline.errors import UserError
from pipeline.labels import ReleasedLabels
from pipeline.ledger.journal import Record
from pipeline.ledger.shelf import DataIdentity
from pipeline.votes import VoteCounts
from tasks.base import Inputs, Stage, Task
from tasks.data import LoadPrivateData, LoadPublicData, load_pool, pool_stages
from tasks.flags import PateFlags
from tasks.teachers import CountVotes
from tasks.terminal import progress, say

REUSED = "Reusing the answers already in the ledger: no new noise and no new charge."


class LabelPublicData(PateFlags, Stage):
    """Draw noisy labels for some of the pool, once, and charge the ledger."""

    kind = "labels"

    def upstream(self) -> dict[str, Stage]:
        return {"private": self.clone(LoadPrivateData), "public": self.clone(LoadPublicData)}

    def requires(self) -> list[luigi.Task]:
        return [self.clone(PrepareDraw)]

    def key_parts(self, inputs: Inputs) -> Any:
        entry = self.drawing(inputs).stored_entry()
        return entry and [entry["checksum"], self.delta]

    def run(self) -> None:
        drawing = self.drawing(self.inputs())
        if drawing.stored_entry() is None and self._draw(drawing):
            say(f"Drew the labels, and charged the ledger {drawing.ledger.folder}")
        else:
            say(REUSED)
        super().run()

    def build(self, inputs: Inputs, folder: Path) -> None:
        labels = released_labels(self.entry(), self.delta)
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

    def entry(self) -> Record:
        entry = self.drawing(self.inputs()).stored_entry()
        if entry is None:
            raise self._changed()
        return entry

    def drawing(self, inputs: Inputs) -> Drawing:
        public = PublicData.load(inputs["public"].folder)
        return Drawing(
            shelf=self.shelf(),
            data=DataIdentity(
                digest=PrivateData.stored_digest(inputs["private"].folder), name=self.source().name
            ),
            pool_digest=PublicData.stored_pool_digest(inputs["public"].folder),
            settings=self.draw_settings(),
            request=self.request(),
            sizes=Sizes(
                nb_teachers=self.nb_teachers, nb_classes=len(public.classes), pool_rows=len(public.pool)
            ),
            insecure_noise_seed=self.insecure_noise_seed,
        )

    def draw_stages(self) -> dict[str, Stage]:
        """What a new draw reads. The key leaves them out: it names the ledger's entry instead."""
        pool = pool_stages(self, with_graph=SELECTIONS[self.select].uses_graph)
        return {"votes": self.clone(CountVotes), **pool}

    def _draw(self, drawing: Drawing) -> bool:
        progress("Choosing the queries")
        inputs = self.inputs(self.draw_stages())
        selector = SELECTIONS[self.select].selector(
            load_pool(inputs, self.seed), drawing.mechanism.max_answers
        )
        return drawing.draw_once(VoteCounts.load(inputs["votes"].folder), selector, announce=say)


class PrepareDraw(PateFlags, Task):
    """Check the plan against the data, and only then schedule the teachers.

    It yields, so Luigi runs it more than once. That is why it is apart from the task that draws noise.
    """

    def requires(self) -> list[Stage]:
        return list(self.clone(LabelPublicData).upstream().values())

    def complete(self) -> bool:
        return not self._unfinished()

    def run(self) -> Iterator[list[Stage]]:
        labels = self.clone(LabelPublicData)
        drawing = labels.drawing(labels.inputs())
        unfinished = self._unfinished()
        if (
            unfinished
            and not drawing.stored_entry()
            and (warning := weakness(drawing.mechanism, drawing.sizes))
        ):
            say(f"Warning, before anything is spent: {warning}")
        yield unfinished

    def _unfinished(self) -> list[Stage]:
        return [stage for stage in self.clone(LabelPublicData).draw_stages().values() if not stage.complete()]
