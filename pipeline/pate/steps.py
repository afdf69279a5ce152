"""A PATE run, from top to bottom: first the run, and then each of its steps in order.

A step's work is in a file of its own beside this one. A task in `tasks.pate` caches its result.
"""

import dataclasses
import functools
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from models.features import PublicFeatures
from models.features.rows import Rows
from models.learners.learner import Fitted
from models.learners.loss_display import LossDisplay
from models.release.model import ReleasedModel, frozen, read_release, save_release
from pipeline.data_steps import ROWS, DataRun, Features, PrivateEmbeddings, PrivateRows, PublicRows
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.graph import AnyStep, Built, Inputs, PaidStep, Step, ValueStep, contents
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.recalibration import Recalibration
from pipeline.pate.aggregators.asking import QuerySelector
from pipeline.pate.aggregators.base import Aggregator, QueryAggregator
from pipeline.pate.aggregators.nearest import NearestVotes
from pipeline.pate.analysis import AskedVotes, analyse_run
from pipeline.pate.answers import Answers
from pipeline.pate.checks import PateChecks
from pipeline.pate.draw import LabelDraw
from pipeline.pate.earlier_draws import with_earlier
from pipeline.pate.label import Labelling
from pipeline.pate.nearest.ballots import Voters
from pipeline.pate.nearest.election import Election
from pipeline.pate.nearest.queries import Queries, clusters_of
from pipeline.pate.outside_checks import OutsideVoteChecks
from pipeline.pate.partition import partition_data
from pipeline.pate.plan import PatePlan
from pipeline.pate.released_labels import ReleasedLabels
from pipeline.pate.selection import SELECTIONS
from pipeline.pate.semi_supervised.pool import Pool
from pipeline.pate.semi_supervised.spreading import interim_probabilities
from pipeline.pate.statement import write_report
from pipeline.pate.student import calibrated_student, student_covariance_factor
from pipeline.pate.teachers import Ensemble
from pipeline.pate.vote_counts import WeightedVotes
from pipeline.pate.votes import Ballots, Tally
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.noise import Streams
from pipeline.privacy.units.partition import Partition
from pipeline.spec.plan import DataPlan
from pipeline.steps import Steps
from pipeline.storage.digests import digest_json
from pipeline.storage.files import read_json, write_json

if TYPE_CHECKING:
    from pipeline.pate.semi_supervised.graph import PoolGraph

SHARD_DIGESTS_FILE = "digests.json"
CANDIDATES_FILE = "candidates.npy"
T = TypeVar("T")

ANALYSIS_FILE = "analysis.json"
REUSED_ANSWERS = "Reusing the answers already in the ledger: no new noise and no new charge."


class PateSteps(Steps[PatePlan]):
    """A run of PATE: each step's result once it is needed, and the paying that the labels wait for."""

    has_warned = False  # a command warns earlier, before it trains the teachers

    @functools.cached_property
    def shards(self) -> Partition:
        return self.result(Shards())

    @functools.cached_property
    def votes(self) -> Tally:
        return self.result(Votes())

    @functools.cached_property
    def graph(self) -> "PoolGraph":
        return self.result(Graph())

    @functools.cached_property
    def labels(self) -> ReleasedLabels:
        return self.result(Labels())

    @functools.cached_property
    def model(self) -> ReleasedModel:
        return self.result(Student())

    def publish(self, folder: Path) -> None:
        StudentRelease().write(self, folder)

    @property
    def scoring_step(self) -> AnyStep:
        return Student()

    @functools.cached_property
    def candidates(self) -> np.ndarray:
        """The rows of the pool that the teachers vote on, in rising order."""
        if self.plan.chooses_candidates:
            return self.result(Candidates())
        return np.arange(len(self.public.pool))[: self.plan.flags.candidates]

    def ballots(self, teachers: range) -> Ballots:
        """Train these teachers, and keep only their votes."""
        settings = self.plan.ensemble
        features = self.features if settings.uses_features else None
        candidates = self.candidates if settings.candidates else None
        ensemble = Ensemble(settings, self.public, features, candidates, LossDisplay(self.show_losses))
        classes = ensemble.ballots(teachers, self.private, self.shards)
        soft = np.array([ensemble.soft_votes[each] for each in teachers]) if self.plan.is_soft else None
        return Ballots(classes, soft)

    @functools.cached_property
    def queries(self) -> Queries:
        return self.result(NearestQueries())

    def clusters(self) -> np.ndarray:
        """Return the clusters of the pool, whose centres are the queries of nearest votes."""
        return clusters_of(self.features.pool, self.plan.nb_nearest_queries(self.public), self.plan.seed)

    @functools.cached_property
    def election(self) -> Election:
        """The units that cast nearest votes, each placed among the queries."""
        plan = self.plan
        return Election(
            queries=self.queries,
            batches=[self.result(batch) for batch in VoterBatch.all_of(self.expected)],
            nb_classes=len(plan.outcome.classes),
            has_groups=plan.unit is not None,
            graph=(lambda: self.graph) if plan.smooths_by_graph else None,
        )

    @functools.cached_property
    def pool(self) -> Pool:
        return Pool(
            rows=Rows(self.public.pool, self.features.featurizer, self.features.pool),
            outcome=self.public.outcome,
            seed=self.plan.seed,
            graph=lambda: self.graph,
            has_nearest_votes=self.plan.is_nearest,
            has_topics=self.plan.has_topics,
            has_hard_queries=self.plan.selection == "uncertain",
        )

    @functools.cached_property
    def student_features(self) -> PublicFeatures:
        return self.result(StudentFeatures()) if self.plan.student.features else self.features

    @functools.cached_property
    def student_pool(self) -> Rows:
        """The pool, as the student sees it."""
        return Rows(self.public.pool, self.student_features.featurizer, self.student_features.pool)

    # Paying for the labels.

    @functools.cached_property
    def charge(self) -> LabelDraw:
        return LabelDraw.of(self.plan, self.private, self.public, self.purpose)

    @property
    def aggregator(self) -> Aggregator:
        return self.charge.mechanism.aggregator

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
            if self.plan.counts_votes:
                labelling.selector()  # slow and public, so done outside the ledger's lock
        return self.charge.draw_once(labelling, self.announce)

    def labelling(self, votes: Tally | Ballots | None) -> Labelling:
        election = self.election if self.plan.is_nearest else None
        selector = functools.cache(self.selector)
        return Labelling(self.plan, self.pool, self.private, self.shards, votes, selector, election)

    def selector(self) -> QuerySelector:
        """What chooses the next queries, from the pool and the answers so far."""
        aggregator = self.aggregator
        self.progress("Choosing the queries")
        assert isinstance(aggregator, QueryAggregator)
        not_voted_on = np.setdiff1d(np.arange(len(self.public.pool)), self.candidates)
        earlier = self.charge.mechanism.earlier if self.plan.extends is not None else []
        before = with_earlier(earlier, Answers.unanswered(not_voted_on))
        nb_labels = len(before.labelled()[0]) + aggregator.most_labels
        next_rows = SELECTIONS[self.plan.selection].selector(self.pool, nb_labels)
        return QuerySelector(next_rows, functools.partial(interim_probabilities, self.pool)).after(before)

    def paid_labels(self) -> ReleasedLabels:
        """Return the labels that the ledger holds for this run."""
        return self.charge.paid_entry().released(self.expected.delta, self.charge.sanitized_entry())

    # Beforehand: all that can be known at no cost.

    @functools.cached_property
    def checks(self) -> PateChecks:
        return OutsideVoteChecks(self) if self.plan.outside else PateChecks(self)

    def trial_model(self, noise: Streams) -> Fitted | None:
        # A student of coin tosses may still rank well by luck.
        if self.plan.counts_votes and not self.votes.counts.shows_agreement():
            return None
        # This draw needs no charge. Its noise is thrown away, and its model only decides whether to stop.
        drawn = self.charge.mechanism.draw(self.labelling(self.votes), noise)
        answers = Answers.from_json(drawn["answers"])
        if answers.nb_answered == 0:
            return None
        recalibration = Recalibration.from_json(drawn.get("recalibration"))
        return calibrated_student(self.plan.student, self.pool, answers, recalibration, self.plan.device)

    # Scoring the student.

    def covariance_factor(self) -> np.ndarray | None:
        has_curves = self.public.encoding.is_plain_table and len(self.plan.outcome.loss.fitted_outputs) == 1
        if not has_curves:
            return None
        labels = self.labels
        factor = student_covariance_factor(self.plan.student, self.pool, labels.answers, labels.noise_std)
        if factor is not None and labels.recalibration:
            return factor * labels.recalibration["slope"]
        return factor

    def _model_name(self) -> str:
        """A comment in a student's file makes no other model. Stored scores may go by the file's text."""
        by_text = digest_json(self.plan.student_key)
        scores = self.charge.prepaid_record("scores")
        if scores and scores["model"] == by_text:
            return by_text
        features = {"features": self.plan.student_key["features"]}
        return digest_json(self.plan.student.key() | features)


# 1. Split the private data.


class Shards(ValueStep[PatePlan, PateSteps, Partition]):
    """Give each private row to one teacher."""

    kind = "shards"

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        return [*ROWS]

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        plan = run.expected
        rows = PrivateRows().name
        parts = [{rows: inputs[rows].content}, plan.teachers.nb_shards, plan.seed]
        if plan.holdout:
            parts.append(plan.holdout)
        return parts

    def compute(self, run: PateSteps) -> Partition:
        return partition_data(run.private, run.plan)

    def write(self, run: PateSteps, folder: Path) -> None:
        run.shards.save(folder)
        write_json(folder / SHARD_DIGESTS_FILE, run.shards.shard_digests(run.private.row_hashes))

    def load(self, run: PateSteps, folder: Path) -> Partition:
        return Partition.load(folder)


# 2. Train the teachers.


class Candidates(ValueStep[PatePlan, PateSteps, np.ndarray]):
    """For slow teachers, choose the few rows of the pool that they vote on, from the pool alone."""

    kind = "candidates"

    @classmethod
    def if_chosen(cls, plan: PatePlan) -> list[AnyStep]:
        return [cls()] if plan.chooses_candidates else []

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        if plan.source.kind == "images" or plan.flags.text:
            return [PublicRows(), Features(), Graph()]
        return [PublicRows(), Features()]

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        plan = run.expected.for_outcome(_outcome(inputs[PublicRows().name]))
        return [contents(inputs), plan.flags.candidates, plan.seed, plan.has_topics]

    def compute(self, run: PateSteps) -> np.ndarray:
        from pipeline.pate.selection.diverse import candidates

        run.progress("Choosing the candidate queries")
        return candidates(run.pool, run.plan.sizes(run.public).pool_rows)

    def write(self, run: PateSteps, folder: Path) -> None:
        np.save(folder / CANDIDATES_FILE, run.candidates)

    def load(self, run: PateSteps, folder: Path) -> np.ndarray:
        return np.load(folder / CANDIDATES_FILE)


@dataclass(frozen=True)
class Batch(ValueStep[PatePlan, PateSteps, T]):
    """The work on one batch of the shards."""

    kind = "teachers"
    format_version = 4

    part: int  # which of the plan's batches

    @classmethod
    def all_of(cls, plan: PatePlan) -> list[Self]:
        return [cls(part) for part in range(len(plan.batches))]

    @property
    def name(self) -> str:
        return f"batch {self.part}"

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        # Only this batch's shards count, so that an edited row retrains its own batch and no other.
        digests = _shard_digests(inputs[Shards().name])
        public = (PublicRows().name, Features().name, NearestQueries().name, Candidates().name)
        return [
            {name: content for name, content in contents(inputs).items() if name in public},
            {shard: digests[shard] for shard in run.expected.batches[self.part]},
            run.expected.for_outcome(_outcome(inputs[PublicRows().name])).teachers.to_json(),
        ]


class TeacherBatch(Batch[Ballots]):
    """Train one batch of the teachers, and keep only their votes."""

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        steps = [*ROWS, Shards(), *Candidates.if_chosen(plan)]
        if plan.ensemble.uses_features:
            steps += [Features(), *PrivateEmbeddings.if_pretrained(plan)]
        return steps

    def compute(self, run: PateSteps) -> Ballots:
        return run.ballots(run.expected.batches[self.part])

    def write(self, run: PateSteps, folder: Path) -> None:
        self.compute(run).save(folder)

    def load(self, run: PateSteps, folder: Path) -> Ballots:
        return Ballots.load(folder)


class NearestQueries(ValueStep[PatePlan, PateSteps, Queries]):
    """For nearest votes, cluster the pool. Each cluster's centre is a query."""

    kind = "queries"

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        return [PublicRows(), Features()]

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        plan = run.expected
        return [contents(inputs), plan.request.queries, plan.seed]

    def compute(self, run: PateSteps) -> Queries:
        run.progress("Choosing the queries")
        return Queries.of(run.features.pool, run.clusters(), run.plan.nb_nearest_queries(run.public))

    def write(self, run: PateSteps, folder: Path) -> None:
        run.queries.save(folder)

    def load(self, run: PateSteps, folder: Path) -> Queries:
        return Queries.load(folder, run.features.pool)


class VoterBatch(Batch[Voters]):
    """For nearest votes, find the queries that one batch of the units will vote on. No model is trained."""

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        return [*ROWS, Shards(), Features(), NearestQueries(), *PrivateEmbeddings.if_pretrained(plan)]

    def compute(self, run: PateSteps) -> Voters:
        rows = np.concatenate([run.shards.shard(each) for each in run.expected.batches[self.part]])
        with threadpool_limits(1):  # the batches already fill the cores
            return Voters.of(run.private, rows, run.features.featurizer, run.queries)

    def write(self, run: PateSteps, folder: Path) -> None:
        self.compute(run).save(folder)

    def load(self, run: PateSteps, folder: Path) -> Voters:
        return Voters.load(folder)


def batch_steps(plan: PatePlan) -> list[AnyStep]:
    """Return the steps among which this plan's teachers are shared."""
    return [*(VoterBatch if plan.is_nearest else TeacherBatch).all_of(plan)]


@functools.lru_cache(maxsize=4)
def _shard_digests(shards: Built) -> list[str]:
    return read_json(shards.folder / SHARD_DIGESTS_FILE)


@functools.lru_cache(maxsize=4)
def _outcome(public: Built) -> Outcome:
    return PublicData.load(public.folder).outcome


# 3. Count their votes.


class Votes(ValueStep[PatePlan, PateSteps, Tally]):
    """Count the teachers' votes on every row of the public pool."""

    kind = "votes"

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        if plan.is_nearest:
            return [PublicRows(), Features(), NearestQueries(), *batch_steps(plan)]
        return [PublicRows(), *batch_steps(plan), *Candidates.if_chosen(plan)]

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        plan = run.expected
        if plan.is_nearest:  # whose ballots are wider where the noise is larger
            return [contents(inputs), dataclasses.asdict(plan.request), plan.settings | {"draw": None}]
        if plan.outside:
            return [contents(inputs), plan.outside.digest, plan.flags.candidates]
        return contents(inputs)

    def compute(self, run: PateSteps) -> Tally:
        if run.plan.is_nearest:
            aggregator = run.plan.aggregator(run.public)
            assert isinstance(aggregator, NearestVotes)
            return Tally(WeightedVotes(run.election.exact_votes(aggregator.sigma2)), None, [])
        if run.plan.outside:
            return Tally(run.plan.outside.counts_on(len(run.public.pool)), None, [])
        batches = [run.result(batch) for batch in TeacherBatch.all_of(run.expected)]
        return Tally.of(batches, run.public, run.candidates)

    def write(self, run: PateSteps, folder: Path) -> None:
        run.votes.save(folder)

    def load(self, run: PateSteps, folder: Path) -> Tally:
        return Tally.load(folder)


# 4. Label public data, with noise. The student learns nothing else of the private rows.


class Graph(ValueStep[DataPlan, DataRun, "PoolGraph"]):
    """Link similar rows of the public pool. It depends only on the data's flags, so runs share it."""

    kind = "graph"
    format_version = 3

    def inputs(self, plan: DataPlan) -> list[AnyStep]:
        return [PublicRows(), Features()]

    def compute(self, run: DataRun) -> "PoolGraph":
        from pipeline.pate.semi_supervised.graph import PoolGraph

        run.progress("Linking similar rows of the public pool")
        features = run.features
        nb_classes = len(run.public.outcome.voting.choices)
        return PoolGraph.of(features.pool, nb_classes, strongest_first=features.featurizer.is_whitened)

    def write(self, run: DataRun, folder: Path) -> None:
        self.compute(run).save(folder)

    def load(self, run: DataRun, folder: Path) -> "PoolGraph":
        from pipeline.pate.semi_supervised.graph import PoolGraph

        return PoolGraph.load(folder)


class Labels(PaidStep[PatePlan, PateSteps, ReleasedLabels]):
    """Copy the noisy labels from the ledger. `PateSteps.pay` draws them, and puts them there."""

    kind = "labels"
    format_version = 2

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        return [*ROWS]

    def inputs_to_pay(self, plan: PatePlan) -> list[AnyStep]:
        steps: list[AnyStep] = [Votes(), PrivateRows()]
        if not plan.outside:
            steps += [Shards(), *PrivateEmbeddings.if_pretrained(plan)]
        # The student is rehearsed before the charge, on its own features.
        steps += [PublicRows(), Features(), *Candidates.if_chosen(plan), *StudentFeatures.if_own(plan)]
        if plan.is_nearest:
            steps += [NearestQueries(), *batch_steps(plan)]
        queries_use_graph = plan.source.kind == "images" and plan.queries_use_features
        if queries_use_graph or plan.recalibrates_by_graph or plan.smooths_by_graph:
            steps.append(Graph())
        return steps

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        charge = run.charge
        if not charge.is_settled():
            return None
        entries = [charge.paid_entry(), charge.sanitized_entry()]
        return [[entry.checksum for entry in entries if entry], run.expected.delta]

    def compute(self, run: PateSteps) -> ReleasedLabels:
        labels = run.paid_labels()
        if labels.answers.nb_answered == 0:
            raise UserError(
                f"None of the {labels.answers.nb_asked:,} queries was answered, so there is no student. The "
                "queries are still charged.\n"
                "Lower --threshold, or use fewer teachers so that each has more rows."
            )
        return labels

    def write(self, run: PateSteps, folder: Path) -> None:
        run.labels.save(folder)

    def load(self, run: PateSteps, folder: Path) -> ReleasedLabels:
        return ReleasedLabels.load(folder)


# 5. Train the student, and release it.


class StudentFeatures(ValueStep[PatePlan, PateSteps, PublicFeatures]):
    """With --student-features, fit those to the pool, and compute them for the pool and the test rows."""

    name = "student features"
    kind = "features"

    @classmethod
    def if_own(cls, plan: PatePlan) -> list[AnyStep]:
        return [cls()] if plan.student.features else []

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        return [PublicRows()]

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        return [contents(inputs), self.name, run.expected.student_key["student_features"]]

    def compute(self, run: PateSteps) -> PublicFeatures:
        name = run.expected.student.features
        public = run.public
        assert name
        run.progress("Computing the student's features")
        return PublicFeatures.of(name, public.encoding, public.pool, public.test_x, run.expected.device)

    def write(self, run: PateSteps, folder: Path) -> None:
        self.compute(run).save(folder)

    def load(self, run: PateSteps, folder: Path) -> PublicFeatures:
        return PublicFeatures.load(folder, run.expected.device)


def _student_inputs(plan: PatePlan) -> list[AnyStep]:
    """Return all that the student learns from. None of it is private."""
    steps: list[AnyStep] = [Labels(), PublicRows(), Features(), *StudentFeatures.if_own(plan)]
    spreads_labels = plan.counts_votes and plan.student.spreads_labels
    if spreads_labels or plan.recalibrates_by_graph:
        steps.append(Graph())
    return steps


class Student(ValueStep[PatePlan, PateSteps, ReleasedModel]):
    """Train the student on the released labels.

    It is cached by itself only with --holdout, where its artifact also holds its noisy scores.
    """

    name = "scored"
    kind = "scored-student"

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        return [*_student_inputs(plan), PrivateRows(), *PrivateEmbeddings.if_pretrained(plan)]

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        return [contents(inputs), run.expected.student_key, run.charge.paid_entry().checksum]

    def compute(self, run: PateSteps) -> ReleasedModel:
        plan = run.plan
        run.progress("Training the student")
        recalibration = Recalibration.from_json(run.labels.recalibration)
        report = LossDisplay(run.show_losses).of("Training the student, loss {}")
        student = calibrated_student(
            plan.student, run.pool, run.labels.answers, recalibration, plan.device, run.student_pool, report
        )
        return ReleasedModel(run.student_features.featurizer, frozen(student), plan.unit)

    def write(self, run: PateSteps, folder: Path) -> None:
        save_release(folder, run.model)
        run.save_holdout(folder)

    def load(self, run: PateSteps, folder: Path) -> ReleasedModel:
        return read_release(folder, trust_code=True, device=run.plan.device)


class StudentRelease(Step[PatePlan, PateSteps]):
    """Write the release: the student, its labels, its report and its privacy statement."""

    kind = "release"
    format_version = 7

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        if plan.holdout:
            return [*_student_inputs(plan), Student()]
        return _student_inputs(plan)

    def key(self, run: PateSteps, inputs: Inputs) -> object:
        return [contents(inputs), run.expected.student_key, run.expected.report_key()]

    def write(self, run: PateSteps, folder: Path) -> None:
        test = Rows(run.public.test_x, run.student_features.featurizer, run.student_features.test)
        evidence = run.publish_model(folder, run.student_pool, test)
        write_report(folder, run.labels, run.public, evidence, run.plan.student_key)


# 6. Afterwards, and in private: what the draw cost on these particular votes.


class Analysis(Step[PatePlan, PateSteps]):
    """Work out the data-dependent epsilon, with the other figures that must stay private."""

    kind = "analysis"

    def inputs(self, plan: PatePlan) -> list[AnyStep]:
        return [Labels(), Votes(), *ROWS]

    def write(self, run: PateSteps, folder: Path) -> None:
        labels = run.labels
        entry = run.charge.paid_entry()
        draws = [
            AskedVotes(draw.mechanism, run.votes.counts.asked(draw.answers), draw.answers.answered, draw.cost)
            for draw in entry.draws
        ]
        survey = Extras.of(labels.settings).survey
        accuracies = run.votes.teacher_accuracies
        analysis = {
            **analyse_run(draws, labels.delta, survey),
            "teacher_accuracy": statistics.fmean(accuracies) if accuracies else None,
            "votes_match_draw": entry.was_drawn_from(run.votes.counts),
        }
        write_json(folder / ANALYSIS_FILE, analysis)
