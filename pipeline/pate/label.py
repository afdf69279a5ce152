"""Stage 4, LabelPublicData: the draw of noisy labels, which are all that the student learns of private rows.

`NoisyLabels` is the mechanism, and `Labelling` the private data that it is given. One machine and a study
draw alike. `pipeline.pate.draw.LabelDraw` pays for the result and stores it.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from models.features.column_prior import ColumnPrior
from models.features.rows import Rows
from models.learners.recalibrating import raw_scores
from pipeline.datasets.private_rows import PrivateData
from pipeline.outcomes.recalibration import FEW_LABELS_PRIOR, Recalibration
from pipeline.pate.aggregators.asking import QuerySelector, ask, ask_sites
from pipeline.pate.aggregators.base import Aggregator, QueryAggregator
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.nearest import NearestVotes
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.answers import Answers
from pipeline.pate.earlier_draws import EarlierDraw, with_earlier
from pipeline.pate.ensemble.soft_votes import TABLE_SCORE_STD, Projection
from pipeline.pate.entries import votes_digest
from pipeline.pate.nearest.election import Election
from pipeline.pate.plan import PatePlan
from pipeline.pate.released_labels import NOISE_STD_KEY
from pipeline.pate.semi_supervised.pool import Pool, round_sizes
from pipeline.pate.student import default_student
from pipeline.pate.votes import Ballots, Tally
from pipeline.privacy.accounting.costs import RunCost
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.mechanism import Mechanism
from pipeline.privacy.noise import NoiseSource, Streams
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Partition

# The numbers of the streams of seeded noise.
LABELS_STREAM = 0
RECALIBRATION_STREAM = 2


@dataclass(frozen=True, eq=False)
class Labelling:
    """The teachers' votes on the pool, with all else that a draw of noisy labels needs."""

    plan: PatePlan
    pool: Pool
    private: PrivateData
    shards: Partition
    votes: Tally | Ballots | None  # a site has only its own teachers' ballots, and no tally
    selector: Callable[[], QuerySelector]
    election: Election | None = None  # of nearest votes

    def scores(self, aggregator: SoftVotes, noise: NoiseSource) -> tuple[np.ndarray, np.ndarray]:
        """Return the pool's noisy scores from soft votes, and the deviations of their noise."""
        assert self.votes and self.votes.soft_votes is not None
        projection = Projection.of(self.pool.features, aggregator.directions, self.pool.outcome)
        sums = NoisySums(aggregator.cost().mu, noise)
        featurizer = self.pool.rows.featurizer
        if featurizer and featurizer.encoding.is_plain_table and self._restores_class_shares:
            projection = dataclasses.replace(projection, many_class_std=TABLE_SCORE_STD)
        return projection.pool_scores(
            aggregator, self.votes.soft_votes, self._shards, sums, self._column_prior()
        )

    def nearest_scores(self, aggregator: NearestVotes, noise: NoiseSource) -> np.ndarray:
        """Return the pool's noisy scores from nearest votes, on the scale of a least-squares model's."""
        assert self.election
        probabilities = self.election.pool_probabilities(aggregator, NoisySums(aggregator.cost().mu, noise))
        _, scale = self.pool.outcome.loss.least_squares_targets(np.arange(0))
        return scale * (probabilities - 1 / self.pool.nb_classes)

    def _column_prior(self) -> ColumnPrior | None:
        featurizer = self.pool.rows.featurizer
        agreed = self.plan.agreed
        may_shrink = agreed is None or agreed.shrinks_by_column
        if featurizer and featurizer.encoding.is_plain_table and may_shrink:
            return ColumnPrior.of(featurizer, self.pool.features.shape[1])
        return None

    def answers(self, aggregator: Aggregator, noise: NoiseSource) -> Answers:
        """Ask for counted votes: from the tally on one machine, or through noisy sums in a study."""
        if isinstance(self.votes, Tally):
            assert isinstance(aggregator, QueryAggregator)
            return ask(aggregator, self.votes.counts, self.selector(), noise)
        assert isinstance(aggregator, GNMax) and self.votes
        sizes = [aggregator.queries]
        if self.plan.selection == "uncertain":
            sizes = list(round_sizes(self.pool, aggregator.queries))
        ballots = self.votes.classes[:, : len(self.pool.rows)]
        sums = NoisySums(aggregator.cost().mu, noise)
        return ask_sites(ballots, self.pool.nb_classes, sizes, self.selector, self.plan.free_threshold, sums)

    def recalibration(self, answers: Answers, sums: NoisySums) -> Recalibration:
        """Recalibrate the default student, whatever --student is, so that a new one needs no new draw."""
        student = default_student(self.pool, answers)
        outcome = self.pool.outcome
        split = self.plan.split
        cohort = split.cohort(self.private, split.training_rows(self.private))
        scores = raw_scores(student, self._rows)
        public_scores = raw_scores(student, self.pool.rows)
        if self.plan.survey_cost and cohort.has_groups:
            # A synthetic pool has one row for each unit, and so lacks the rows of those who come often.
            public_scores = public_scores[:0]
        prior = FEW_LABELS_PRIOR if answers.scores is None else outcome.defaults.soft_vote_prior
        if self.plan.is_soft and self._restores_class_shares:
            prior = prior._replace(lacks_class_shares=True)
        return outcome.calibrator.recalibrate(scores, cohort, public_scores, sums, prior)

    @property
    def _restores_class_shares(self) -> bool:
        """False only in an earlier version's study, whose stored sums must keep their meaning."""
        return self.plan.agreed is None or self.plan.agreed.restores_class_shares

    def _shards(self) -> Iterator[tuple[Rows, np.ndarray]]:
        """Yield the rows and the labels of each teacher's shard."""
        rows = self._rows
        # A table's features would take many times its own memory, and a linear map does without them.
        if not (rows.featurizer and rows.featurizer.additive):
            rows = Rows(rows.x, rows.featurizer, rows.features)
        for shard in map(self.shards.shard, range(len(self.shards))):
            yield rows[shard], self.private.y[shard]

    @functools.cached_property
    def _rows(self) -> Rows:
        return Rows(self.private.x, self.pool.rows.featurizer)


@dataclass(frozen=True, kw_only=True)
class NoisyLabels(Mechanism[Labelling]):
    """The aggregator's noisy answers, and then a noisy recalibration of the student that they give."""

    aggregator: Aggregator
    earlier: Sequence[EarlierDraw] = ()  # that it extends

    def draw(self, private: Labelling, noise: Streams) -> Record:
        aggregator = self.aggregator
        drawn: Record = {"mechanism": aggregator.to_json()}
        if isinstance(aggregator, SoftVotes):
            scores, noise_std = private.scores(aggregator, noise(LABELS_STREAM))
            answers = Answers.of_scores(scores)
            drawn[NOISE_STD_KEY] = noise_std.round(6).tolist()
        elif isinstance(aggregator, NearestVotes):
            answers = Answers.of_scores(private.nearest_scores(aggregator, noise(LABELS_STREAM)))
        else:
            answers = private.answers(aggregator, noise(LABELS_STREAM))
        drawn["answers"] = answers.to_json()
        if self.earlier:
            drawn["earlier"] = [draw.to_json() for draw in self.earlier]
        if private.plan.outside:  # it is no setting, so that a file with other totals counts as changed votes
            drawn["nb_teachers"] = private.plan.outside.nb_shards
        all_answers = with_earlier(self.earlier, answers)
        mu = RunCost.of(self.cost).calibration_mu
        if mu and all_answers.nb_answered:
            sums = NoisySums(mu, noise(RECALIBRATION_STREAM))
            drawn["recalibration"] = private.recalibration(all_answers, sums).to_json()
        if isinstance(private.votes, Tally):  # so that a later analysis can tell if the votes have changed
            drawn["votes_digest"] = votes_digest(private.votes.counts, answers)
        return drawn
