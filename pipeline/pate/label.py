"""Stage 4, LabelPublicData: the draw of noisy labels, which is PATE's only exit from the private side.

One machine and a study draw alike. `pipeline.pate.draw.LabelDraw` pays for the result and stores it.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from models.features.column_prior import ColumnPrior
from models.features.rows import Rows
from models.learners.recalibrating import raw_scores
from pipeline.datasets.private_rows import PrivateData
from pipeline.outcomes.recalibration import FEW_LABELS_PRIOR, Recalibration
from pipeline.pate.aggregators.asking import QuerySelector, ask, ask_sites
from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.answers import Answers
from pipeline.pate.ensemble.soft_votes import Projection
from pipeline.pate.plan import PatePlan
from pipeline.pate.released_labels import NOISE_STD_KEY
from pipeline.pate.semi_supervised.pool import Pool, round_sizes
from pipeline.pate.student import default_student
from pipeline.pate.votes import Ballots, Tally
from pipeline.privacy.accounting.costs import Cost, RunCost
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.noise import NoiseSource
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
    votes: Tally | Ballots  # a site has only its own teachers' ballots
    selector: Callable[[], QuerySelector]

    def draw(self, mechanism: Aggregator, cost: Cost, noise: Callable[[int], NoiseSource]) -> Record:
        """Draw the answers and their student's recalibration, in the form that the ledger stores.

        Counted votes, which are the default for classes, go through `_answers`.
        """
        drawn: Record = {"mechanism": mechanism.to_json()}
        if isinstance(mechanism, SoftVotes):
            scores, noise_std = self._scores(mechanism, noise(LABELS_STREAM))
            answers = Answers.of_scores(scores)
            drawn[NOISE_STD_KEY] = noise_std.round(6).tolist()
        else:
            answers = self._answers(mechanism, noise(LABELS_STREAM))
        drawn["answers"] = answers.to_json()
        mu = RunCost.of(cost).calibration_mu
        if mu and answers.nb_answered:
            sums = NoisySums(mu, noise(RECALIBRATION_STREAM))
            drawn["recalibration"] = self._recalibration(answers, sums).to_json()
        return drawn

    def _scores(self, mechanism: SoftVotes, noise: NoiseSource) -> tuple[np.ndarray, np.ndarray]:
        """Return the pool's noisy scores from soft votes, and the deviations of their noise."""
        assert self.votes.soft_votes is not None
        projection = Projection.of(self.pool.features, mechanism.directions, self.pool.outcome)
        sums = NoisySums(mechanism.cost().mu, noise)
        return projection.pool_scores(
            mechanism, self.votes.soft_votes, self._shards, sums, self._column_prior()
        )

    def _column_prior(self) -> ColumnPrior | None:
        featurizer = self.pool.rows.featurizer
        agreed = self.plan.agreed
        may_shrink = agreed is None or agreed.shrinks_by_column
        if featurizer and featurizer.encoding.is_plain_table and may_shrink:
            return ColumnPrior.of(featurizer, self.pool.features.shape[1])
        return None

    def _answers(self, mechanism: Aggregator, noise: NoiseSource) -> Answers:
        """Ask for counted votes: from the tally on one machine, or through noisy sums in a study."""
        if isinstance(self.votes, Tally):
            assert isinstance(mechanism, Mechanism)
            return ask(mechanism, self.votes.counts, self.selector(), noise)
        assert isinstance(mechanism, GNMax)
        sizes = [mechanism.queries]
        if self.plan.selection == "uncertain":
            sizes = list(round_sizes(self.pool, mechanism.queries))
        ballots = self.votes.classes[:, : len(self.pool.rows)]
        sums = NoisySums(mechanism.cost().mu, noise)
        return ask_sites(ballots, self.pool.nb_classes, sizes, self.selector, self.plan.free_threshold, sums)

    def _recalibration(self, answers: Answers, sums: NoisySums) -> Recalibration:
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
        return outcome.calibrator.recalibrate(scores, cohort, public_scores, sums, prior)

    def _shards(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the features and the labels of each teacher's shard."""
        for shard in map(self.shards.shard, range(len(self.shards))):
            yield self._rows.features[shard], self.private.y[shard]

    @functools.cached_property
    def _rows(self) -> Rows:
        return Rows(self.private.x, self.pool.rows.featurizer)
