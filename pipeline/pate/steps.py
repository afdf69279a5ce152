"""A PATE run, from top to bottom. Each stage has a file here, and a task in `tasks.pate` that caches it."""

import functools
import statistics
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from models.features.rows import Rows
from models.learners.learner import Fitted
from models.release.model import ReleasedModel, frozen, read_release
from pipeline.checks.trial import Streams
from pipeline.data_steps import DataSteps, step
from pipeline.errors import UserError
from pipeline.outcomes.recalibration import Recalibration
from pipeline.pate.aggregators.asking import QuerySelector
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.analysis import analyse_run
from pipeline.pate.answers import Answers
from pipeline.pate.checks import PateChecks
from pipeline.pate.draw import LabelDraw
from pipeline.pate.label import Labelling
from pipeline.pate.partition import partition_data
from pipeline.pate.plan import PatePlan
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.selection import SELECTIONS
from pipeline.pate.semi_supervised.pool import Pool
from pipeline.pate.semi_supervised.spreading import interim_probabilities
from pipeline.pate.statement import write_report
from pipeline.pate.student import calibrated_student, student_covariance_factor
from pipeline.pate.teachers import Ensemble
from pipeline.pate.votes import Ballots, Tally
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.units.partition import Partition
from pipeline.spec.plan import DataPlan
from pipeline.steps import Steps
from pipeline.storage.digests import digest_json

if TYPE_CHECKING:
    from pipeline.pate.semi_supervised.graph import PoolGraph

BATCH = "batch "  # begins the name of a stored folder of ballots
REUSED_ANSWERS = "Reusing the answers already in the ledger: no new noise and no new charge."


class PateSteps(Steps[PatePlan]):
    """The stages of PATE, in order."""

    has_warned = False  # a command warns earlier, before it trains the teachers

    # 1. Split the private data.

    @step("shards", Partition.load)
    def shards(self) -> Partition:
        return partition_data(self.private, self.plan)

    # 2. Train the teachers.

    def ballots(self, teachers: range) -> Ballots:
        """Train these teachers, and keep only their votes."""
        settings = self.plan.teachers
        ensemble = Ensemble(settings, self.public, self.features if settings.uses_features else None)
        classes = ensemble.ballots(teachers, self.private, self.shards)
        soft = np.array([ensemble.soft_votes[each] for each in teachers]) if self.plan.is_soft else None
        return Ballots(classes, soft)

    # 3. Count their votes.

    @step("votes", Tally.load)
    def votes(self) -> Tally:
        stored = [Ballots.load(folder) for folder in self.stored_under(BATCH)]
        batches = stored or [self.ballots(teachers) for teachers in self.plan.batches()]
        return Tally.of(batches, self.public)

    # 4. Label public data, with noise, and pay for it. Only this step's result leaves the private side.

    @functools.cached_property
    def charge(self) -> LabelDraw:
        return self.plan.charge(self.private, self.public, self.purpose)

    @property
    def mechanism(self) -> Aggregator:
        return self.charge.mechanism

    def pay(self) -> None:
        charged = [] if self.charge.is_settled() else self._draw()
        for entry in charged:
            self.announce(f"Drew the {entry.bought}, and charged the ledger {self.charge.ledger.folder}")
        if not charged:
            self.announce(REUSED_ANSWERS)
        elif all(entry.bought != "labels" for entry in charged):
            self.announce("Reusing the answers already in the ledger.")

    def _draw(self) -> list[Entry]:
        if not self.has_warned:
            self.checks.give_advice(self.announce)
        self.note_unprotected_rows()
        labelling = self.labelling(self.votes)
        if not self.charge.stored_entry():
            self.checks.rehearse(fully=False)
            self.checks.check_by_trial()
            if not self.plan.is_soft:
                labelling.selector()  # slow and public, so done outside the ledger's lock
        return self.charge.draw_once(self.votes.counts, labelling.draw, self.announce)

    def labelling(self, votes: Tally | Ballots) -> Labelling:
        return Labelling(
            self.plan, self.pool, self.private, self.shards, votes, functools.cache(self.selector)
        )

    def selector(self) -> QuerySelector:
        """What chooses the next queries, from the pool and the answers so far."""
        mechanism = self.mechanism
        self.progress("Choosing the queries")
        assert isinstance(mechanism, Mechanism)
        next_rows = SELECTIONS[self.plan.selection].selector(self.pool, mechanism.most_labels)
        return QuerySelector(next_rows, functools.partial(interim_probabilities, self.pool))

    def _released_labels(self) -> ReleasedLabels:
        return self.charge.paid_entry().released(self.expected.delta, self.charge.sanitized_entry())

    @step("labels", ReleasedLabels.load)
    def labels(self) -> ReleasedLabels:
        """The labels that the ledger holds for this run."""
        labels = self._released_labels()
        if labels.answers.nb_answered == 0:
            raise UserError(
                f"None of the {labels.answers.nb_asked:,} queries was answered, so there is no student; "
                "the asking stays charged.\n"
                "Lower --threshold, or use fewer teachers so that each has more rows."
            )
        return labels

    # 5. Train the student, and release it.

    @functools.cached_property
    def pool(self) -> Pool:
        return Pool(
            rows=Rows(self.public.pool, self.features.featurizer, self.features.pool),
            outcome=self.public.outcome,
            seed=self.plan.seed,
            graph=lambda: self.graph,
            has_topics=self.plan.has_topics,
            has_hard_queries=self.plan.selection == "uncertain",
        )

    @functools.cached_property
    def graph(self) -> "PoolGraph":
        return pool_graph(self)

    @functools.cached_property
    def model(self) -> ReleasedModel:
        plan = self.plan
        if "scored" in self.stored:
            return read_release(self.stored["scored"], trust_code=True, device=plan.device)
        self.progress("Training the student")
        recalibration = Recalibration.from_json(self.labels.recalibration)
        student = calibrated_student(plan.student, self.pool, self.labels.answers, recalibration, plan.device)
        return ReleasedModel(self.features.featurizer, frozen(student), plan.unit)

    def covariance_factor(self) -> np.ndarray | None:
        has_curves = self.public.encoding.is_plain_table and len(self.plan.outcome.loss.fitted_outputs) == 1
        if not has_curves:
            return None
        labels = self.labels
        factor = student_covariance_factor(self.plan.student, self.pool, labels.answers, labels.noise_std)
        if factor is not None and labels.recalibration:
            return factor * labels.recalibration["slope"]
        return factor

    def publish(self, folder: Path) -> None:
        test = Rows(self.public.test_x, self.features.featurizer, self.features.test)
        evidence = self._scored(folder, self.pool.rows, test)
        write_report(folder, self.labels, self.public, evidence, self.plan.student_key)

    def _model_name(self) -> str:
        """A comment in a student's file makes no other model. Stored scores may go by the file's text."""
        by_text = digest_json(self.plan.student_key)
        scores = self.charge.outcome("scores")
        if scores and scores["model"] == by_text:
            return by_text
        features = {"features": self.plan.student_key["features"]}
        return digest_json(self.plan.student.key() | features)

    # Afterwards, and in private: what the draw cost on these particular votes.

    def analysis(self) -> Record:
        """The data-dependent epsilon, with the other figures that must stay private."""
        labels = self.labels
        entry = self.charge.paid_entry()
        asked = self.votes.counts.asked(labels.answers)
        survey = Extras.of(labels.settings).survey
        accuracies = self.votes.teacher_accuracies
        return {
            **analyse_run(labels.mechanism, asked, labels.answers.answered, labels.delta, entry.cost, survey),
            "teacher_accuracy": statistics.fmean(accuracies) if accuracies else None,
            "votes_match_draw": entry.was_drawn_from(self.votes.counts),
        }

    # Beforehand: all that can be known at no cost.

    @functools.cached_property
    def checks(self) -> PateChecks:
        return PateChecks(self)

    def trial_model(self, noise: Streams) -> Fitted | None:
        if not self.votes.counts.shows_agreement():  # a student of coin tosses may still rank well by luck
            return None
        drawn = self.labelling(self.votes).draw(self.mechanism, self.charge.cost, noise)
        answers = Answers.from_json(drawn["answers"])
        if answers.nb_answered == 0:
            return None
        recalibration = Recalibration.from_json(drawn.get("recalibration"))
        return calibrated_student(self.plan.student, self.pool, answers, recalibration, self.plan.device)


def pool_graph(steps: DataSteps[DataPlan]) -> "PoolGraph":
    """The graph that links similar rows of the pool. It needs only the data's steps, so runs share it."""
    from pipeline.pate.semi_supervised.graph import PoolGraph

    if "graph" in steps.stored:
        return PoolGraph.load(steps.stored["graph"])
    steps.progress("Linking similar rows of the public pool")
    features = steps.features
    nb_classes = len(steps.public.outcome.voting.choices)
    return PoolGraph.of(features.pool, nb_classes, strongest_first=features.featurizer.is_whitened)
