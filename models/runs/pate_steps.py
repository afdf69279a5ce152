"""The steps of a PATE run: shards, teachers, votes, the draw of labels, the student and its release."""

import functools
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from models.features.rows import Rows
from models.release.model import ReleasedModel, frozen, read_release
from models.runs.pate import PateRun
from models.runs.rehearsal import rehearse_learner, rehearse_publishing
from models.runs.steps import UNPROTECTED_ROWS, Steps, step
from models.student.interim_model import interim_probabilities
from models.student.pool import Pool
from models.student.selection import SELECTIONS
from models.student.settings import StudentSettings
from models.student.training import calibrated_student
from models.teachers.ensemble import Ensemble
from models.teachers.private_rounds import Rounds
from pipeline.accounting.costs import cost_from_json
from pipeline.errors import UserError
from pipeline.ledger.journal import Record
from pipeline.near_chance import TrainingRows, drowned_votes
from pipeline.pate.aggregators.asking import Asker
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.planning import outvoted_class, thin_shards
from pipeline.pate.analysis import analyse_run
from pipeline.pate.ballots import Ballots, Tally
from pipeline.pate.draw import LabelDraw, drew_from
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.statement import write_report
from pipeline.recalibration import Recalibration
from pipeline.storage.digests import digest_json
from pipeline.units.partition import Partition, partition
from pipeline.units.split import Split

SOFT_HINT = (
    "on a table with two classes, --aggregator soft usually gives a better risk score for the same epsilon. "
    "It has no data-dependent epsilon."
)
REUSED_ANSWERS = "Reusing the answers already in the ledger: no new noise and no new charge."


class PateSteps(Steps[PateRun]):
    has_warned = False  # as a command has, before it trains the teachers

    # The private side.

    @step("shards", Partition.load)
    def shards(self) -> Partition:
        private, run = self.private, self.run
        shards = partition(private.unit_hashes, private.row_hashes, run.nb_teachers, run.seed)
        return shards.only(run.unit_split(nb_classes=0).training_rows(private))

    def ballots(self, teachers: range) -> Ballots:
        settings = self.run.teacher_settings(len(self.public.classes))
        ensemble = Ensemble(settings, self.public, self.features if settings.uses_features else None)
        classes = ensemble.ballots(teachers, self.private, self.shards)
        soft = np.array([ensemble.soft_votes[each] for each in teachers]) if self.run.is_soft else None
        return Ballots(classes, soft)

    @step("votes", Tally.load)
    def votes(self) -> Tally:
        stored = [Ballots.load(folder) for name, folder in self.stored.items() if name.startswith("batch ")]
        return Tally.of(stored or [self.ballots(teachers) for teachers in self.run.batches()], self.public)

    def analysis(self) -> dict[str, Any]:
        """What the draw cost on these particular votes."""
        labels, entry = self.labels, self.charge.paid_entry()
        votes, accuracies = self.votes.counts, self.votes.teacher_accuracies
        asked, cost = votes.asked(labels.answers), cost_from_json(entry["cost"])
        return {
            **analyse_run(labels.mechanism, asked, labels.answers.answered, labels.delta, cost),
            "teacher_accuracy": statistics.fmean(accuracies) if accuracies else None,
            "votes_match_draw": drew_from(entry, votes),
        }

    # The only exit.

    @functools.cached_property
    def charge(self) -> LabelDraw:
        return self.run.charge(self.private, self.public)

    @property
    def mechanism(self) -> Aggregator:
        return self.charge.mechanism

    def doubts(self) -> list[str]:
        draw = self.charge
        if draw.stored_entry():
            return []
        rows, units = (round(count * (1 - self.run.holdout)) for count in self.private.counts())
        found = [
            *draw.warnings(),
            thin_shards(rows, units, draw.sizes, is_number=bool(self.public.label_range)),
        ]
        if draw.sizes.nb_classes == 2 and not self.run.is_soft and "vote" not in draw.settings:
            found.append(outvoted_class(float(self.private.y.mean())))
        return list(filter(None, found))

    def _drowned(self, data: TrainingRows) -> str | None:
        return drowned_votes(data, self.mechanism, self.charge.sizes)

    def hints(self) -> list[str]:
        suits_soft = len(self.public.classes) == 2 and self.source.kind != "images"
        is_open = suits_soft and not self.run.is_soft and not self.charge.stored_entry()
        return [*super().hints(), *[SOFT_HINT] * is_open]

    def warn(self) -> None:
        for kind, messages in (("Warning", self.doubts()), ("Note", self.hints())):
            for message in messages:
                self.announce(f"{kind}. Before anything is spent: {message}")

    def rehearse(self, *, fully: bool) -> None:
        run, featurizer = self.run, self.features.featurizer
        rehearse_publishing(self.public, featurizer)
        student = run.student_settings()
        usual = StudentSettings.parse(
            None, None, None, self.source.kind, run.features_name(), run.predicts_number()
        )
        if student.learner != usual.learner:
            answers = getattr(self.mechanism, "max_answers", None) if student.rows == "answered" else None
            rehearse_learner(student.learner, self.public, featurizer, answers, is_released=True)
        if fully:
            rehearse_learner(run.teacher_settings().learner, self.public, featurizer, None, is_released=False)

    def pay(self) -> None:
        draw = self.charge
        charged = [] if draw.is_settled() else self._draw()
        for entry in charged:
            drawn = "labels" if "answers" in entry else "sanitized epsilon"
            self.announce(f"Drew the {drawn}, and charged the ledger {draw.ledger.folder}")
        if not any("answers" in entry for entry in charged):
            self.announce("Reusing the answers already in the ledger." if charged else REUSED_ANSWERS)

    def _draw(self) -> list[Record]:
        draw = self.charge
        if not self.has_warned:
            self.warn()
        if self.run.private:
            self.announce(UNPROTECTED_ROWS)
        if not draw.stored_entry():
            self.rehearse(fully=False)

        rounds = Rounds(self.pool, self.private, self.shards, self._split(), self.votes.soft_votes)
        return draw.draw_once(self.votes.counts, self.asker, self.announce, rounds)

    def asker(self) -> Asker:
        mechanism = self.mechanism
        self.progress("Choosing the queries")
        assert isinstance(mechanism, Mechanism)
        next_rows = SELECTIONS[self.run.selection()].selector(self.pool, mechanism.most_labels)
        return Asker(next_rows, functools.partial(interim_probabilities, self.pool))

    def paid_entries(self) -> list[Record]:
        return self.charge.entries()

    @step("labels", ReleasedLabels.load)
    def labels(self) -> ReleasedLabels:
        labels = ReleasedLabels.from_entries(self.paid_entries(), self.run.delta)
        if labels.answers.nb_answered == 0:
            raise UserError(
                f"None of the {labels.answers.nb_asked:,} queries was answered, so there is no student; "
                "the asking stays charged.\n"
                "Lower --threshold, or use fewer teachers so that each has more rows."
            )
        return labels

    # The public side.

    @functools.cached_property
    def pool(self) -> Pool:
        rows = Rows(self.public.pool, self.features.featurizer, self.features.pool)
        return Pool(
            rows=rows,
            nb_classes=self.public.nb_outputs,
            seed=self.run.seed,
            graph=lambda: self.graph,
            has_hard_queries=self.run.selection() == "uncertain",
        )

    @functools.cached_property
    def model(self) -> ReleasedModel:
        run = self.run
        if "scored" in self.stored:
            return read_release(self.stored["scored"], trust_code=True, device=run.device)
        self.progress("Training the student")
        stored = self.labels.recalibration
        recalibration = Recalibration.from_json(stored) if stored else None
        student = calibrated_student(
            run.student_settings(), self.pool, self.labels.answers, recalibration, run.device
        )
        public, featurizer = self.public, self.features.featurizer
        return ReleasedModel(
            public.classes, featurizer, frozen(student), run.unit_column(), label_range=public.label_range
        )

    def publish(self, folder: Path) -> None:
        test = Rows(self.public.test_x, self.features.featurizer, self.features.test)
        evidence = self._scored(folder, self.pool.rows, test)
        write_report(folder, self.labels, self.public, evidence, self.run.student_key())

    def _split(self) -> Split:
        return self.run.unit_split(self.public.nb_outputs)

    def _model_name(self) -> str:
        return digest_json(self.run.student_key())
