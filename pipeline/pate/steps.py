"""A PATE run, from top to bottom. Each stage has a file here, and a task of the same name that caches it."""

import functools
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from models.features.rows import Rows
from models.learners.learner import Fitted
from models.release.model import ReleasedModel, frozen, read_release
from pipeline.checks.features import ColumnScan
from pipeline.checks.near_chance import TrainingRows
from pipeline.checks.rehearsal import rehearse_learner, rehearse_publishing
from pipeline.checks.trial import FailedTrial, Streams, signal_to_noise
from pipeline.errors import UserError
from pipeline.outcomes.recalibration import Recalibration
from pipeline.pate.aggregators.asking import QuerySelector
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.planning import outvoted_class, thin_shards
from pipeline.pate.analysis import analyse_run
from pipeline.pate.answers import Answers
from pipeline.pate.draw import LabelDraw
from pipeline.pate.forecasts.private_rows import (
    RAREST_VOTED_CLASS,
    too_few_for_teachers,
    too_noisy_votes,
    votes_forecast,
)
from pipeline.pate.label import Labelling
from pipeline.pate.partition import partition_data
from pipeline.pate.plan import PatePlan
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.selection import SELECTIONS
from pipeline.pate.semi_supervised.pool import Pool
from pipeline.pate.semi_supervised.spreading import interim_probabilities
from pipeline.pate.statement import write_report
from pipeline.pate.student import calibrated_student, student_covariance_factor
from pipeline.pate.student_settings import StudentSettings
from pipeline.pate.teachers import Ensemble
from pipeline.pate.votes import Ballots, Tally
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.units.partition import Partition
from pipeline.steps import MODEL_FLAGS, UNPROTECTED_ROWS, DataSteps, Steps, step
from pipeline.storage.digests import digest_json

if TYPE_CHECKING:
    from pipeline.pate.semi_supervised.graph import PoolGraph

SOFT_HINT = (
    "on a table with one event, --aggregator soft usually gives a better risk score for the same epsilon. "
    "It has no data-dependent epsilon."
)
# Times the noise, above which the default teachers need no trial: for one score, and for several classes.
CLEAR_SIGNAL, CLEAR_SIGNAL_OF_CLASSES = 25, 70
REUSED_ANSWERS = "Reusing the answers already in the ledger: no new noise and no new charge."


class PateSteps(Steps[PatePlan]):
    least_trial_share = 0.6  # higher than for DP-SGD, which is the better choice below it
    has_warned = False  # a command warns earlier, before it trains the teachers

    # 1. Split the private data.

    @step("shards", Partition.load)
    def shards(self) -> Partition:
        return partition_data(self.private, self.plan)

    # 2. Train the teachers.

    def ballots(self, teachers: range) -> Ballots:
        settings = self.plan.teachers
        ensemble = Ensemble(settings, self.public, self.features if settings.uses_features else None)
        classes = ensemble.ballots(teachers, self.private, self.shards)
        soft = np.array([ensemble.soft_votes[each] for each in teachers]) if self.plan.is_soft else None
        return Ballots(classes, soft)

    # 3. Count their votes.

    @step("votes", Tally.load)
    def votes(self) -> Tally:
        stored = [Ballots.load(folder) for name, folder in self.stored.items() if name.startswith("batch ")]
        return Tally.of(stored or [self.ballots(teachers) for teachers in self.plan.batches()], self.public)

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
            self.warn()
        if (files := self.plan.files) and (files.public or files.test):
            self.announce(UNPROTECTED_ROWS)
        labelling = self.labelling(self.votes)
        if not self.charge.stored_entry():
            self.rehearse(fully=False)
            self.check_by_trial()
            if not self.plan.is_soft:
                labelling.selector()  # slow and public, so done outside the ledger's lock
        return self.charge.draw_once(self.votes.counts, labelling.draw, self.announce)

    def labelling(self, votes: Tally | Ballots) -> Labelling:
        return Labelling(
            self.plan, self.pool, self.private, self.shards, votes, functools.cache(self.selector)
        )

    def selector(self) -> QuerySelector:
        mechanism = self.mechanism
        self.progress("Choosing the queries")
        assert isinstance(mechanism, Mechanism)
        next_rows = SELECTIONS[self.plan.selection].selector(self.pool, mechanism.most_labels)
        return QuerySelector(next_rows, functools.partial(interim_probabilities, self.pool))

    def _released_labels(self) -> ReleasedLabels:
        return self.charge.paid_entry().released(self.expected.delta, self.charge.sanitized_entry())

    @step("labels", ReleasedLabels.load)
    def labels(self) -> ReleasedLabels:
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
        has_curves = self.public.encoding.is_plain_table and len(self.plan.outcome.fitted_outputs) == 1
        labels = self.labels
        covariance_factor = (
            student_covariance_factor(self.plan.student, self.pool, labels.answers, labels.noise_std)
            if has_curves
            else None
        )
        return (
            covariance_factor
            if covariance_factor is None or not labels.recalibration
            else covariance_factor * labels.recalibration["slope"]
        )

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

    def analysis(self) -> dict[str, Any]:
        labels, entry = self.labels, self.charge.paid_entry()
        votes, accuracies = self.votes.counts, self.votes.teacher_accuracies
        asked, cost = votes.asked(labels.answers), entry.cost
        return {
            **analyse_run(
                labels.mechanism,
                asked,
                labels.answers.answered,
                labels.delta,
                cost,
                Extras.of(labels.settings).survey,
            ),
            "teacher_accuracy": statistics.fmean(accuracies) if accuracies else None,
            "votes_match_draw": entry.was_drawn_from(votes),
        }

    # Beforehand: all that can be known at no cost.

    def warnings(self) -> list[str]:
        plan, draw = self.plan, self.charge
        if draw.stored_entry():
            return []
        rows, units = (round(count * (1 - plan.holdout)) for count in self.private.counts())
        found: list[str | None] = [*draw.warnings()]
        if plan.flags.nb_teachers or not plan.survey_cost:  # or their number suits the survey's count
            found.append(thin_shards(rows, units, plan.teachers.nb_teachers, plan.outcome))
        return list(filter(None, [*found, self._outvoted()]))

    def hints(self) -> list[str]:
        suits_soft = self._could_rank and self.plan.source.kind != "images" and not self.charge.stored_entry()
        return [*super().hints(), *[SOFT_HINT] * suits_soft]

    @property
    def _could_rank(self) -> bool:
        """Whether these are counted votes, on an outcome whose teachers could vote by risk."""
        return self.plan.outcome.has_event and not self.plan.is_soft

    def warn(self) -> None:
        for kind, messages in (("Warning", self.warnings()), ("Note", self.hints())):
            for message in messages:
                self.announce(f"{kind}. Before anything is spent: {message}")

    def _too_noisy(self, data: TrainingRows) -> str | None:
        if data.two_commonest[1] < RAREST_VOTED_CLASS * data.rows and (reason := self._outvoted()):
            return reason
        plan = self.plan
        is_sized_by_survey = plan.survey_cost and not (
            plan.flags.nb_teachers or plan.request.states_mechanism
        )
        if is_sized_by_survey and plan.outcome.has_event and plan.target:
            # A holdout that the run chose for itself begins at some size, and must not cause a stop there.
            rows = TrainingRows.of(
                self.private.y, self.private.counts()[1], plan.flags.holdout or 0, plan.outcome
            )
            return too_few_for_teachers(rows, gdp_mu(plan.target, plan.delta))
        return too_noisy_votes(data, self.mechanism, self.charge.sizes)

    def _needs_trial(self, scan: ColumnScan) -> bool:
        plan = self.plan
        if plan.target is None or plan.request.states_mechanism or plan.flags.changed().keys() & MODEL_FLAGS:
            return True
        clear = CLEAR_SIGNAL_OF_CLASSES if len(plan.outcome.classes) > 2 else CLEAR_SIGNAL
        return signal_to_noise(scan, self.training_rows, gdp_mu(plan.target, plan.delta)) < clear

    def _trial_model(self, noise: Streams) -> Fitted | None:
        if not self.votes.counts.shows_agreement():  # a student of coin tosses may still rank well by luck
            return None
        drawn = self.labelling(self.votes).draw(self.mechanism, self.charge.cost, noise)
        answers = Answers.from_json(drawn["answers"])
        if answers.nb_answered == 0:
            return None
        recalibration = Recalibration.from_json(drawn.get("recalibration"))
        return calibrated_student(self.plan.student, self.pool, answers, recalibration, self.plan.device)

    def _why_it_failed(self, trial: FailedTrial) -> str:
        shard = self.training_rows.rows / self.plan.teachers.nb_teachers
        if self.plan.flags.changed().keys() & {"teacher", "teacher_params"}:
            return trial.reason(
                f"This teacher may be unable to learn from {shard:.0f} rows, as a tree that cannot split is. "
                "Let it learn from fewer, lower --nb-teachers, or use RunDPSGD."
            )
        return trial.reason(
            f"A teacher has {shard:.0f} rows for {len(self.public.encoding.columns):,} columns. Use "
            "RunDPSGD, which needs fewer rows, or leave out columns with --ignore."
        )

    def _outvoted(self) -> str | None:
        is_by_class = self._could_rank and self.plan.teachers.vote == "class"
        return outvoted_class(float(self.private.y.mean())) if is_by_class else None

    def forecast(self) -> str:
        return votes_forecast(self.training_rows, self.mechanism, self.charge.sizes)

    def rehearse(self, *, fully: bool) -> None:
        plan, featurizer, student = self.plan, self.features.featurizer, self.plan.student
        rehearse_publishing(self.public, featurizer)
        usual = StudentSettings.parse(None, None, None, plan.source.kind, plan.outcome, plan.features)
        if student.learner != usual.learner:
            answers = getattr(self.mechanism, "max_answers", None) if student.rows == "answered" else None
            rehearse_learner(student.learner, self.public, featurizer, answers, is_released=True)
        if fully:
            rehearse_learner(plan.teachers.learner, self.public, featurizer, None, is_released=False)


def pool_graph(steps: DataSteps[Any]) -> "PoolGraph":
    from pipeline.pate.semi_supervised.graph import PoolGraph

    if "graph" in steps.stored:
        return PoolGraph.load(steps.stored["graph"])
    steps.progress("Linking similar rows of the public pool")
    features, nb_classes = steps.features, len(steps.public.outcome.vote_names)
    return PoolGraph.of(features.pool, nb_classes, strongest_first=features.featurizer.is_whitened)
