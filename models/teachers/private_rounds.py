"""The parts of a PATE draw that go back to the private rows: rounds of soft votes, and recalibration."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from models.features.rows import Rows
from models.learners.recalibrating import raw_scores
from models.student.pool import Pool
from models.student.training import default_student
from models.teachers.soft_votes import Projection
from pipeline.datasets.private_rows import PrivateData
from pipeline.noise.recalibration_fit import FEW_LABELS_DOUBT, GRAVE_DOUBT, NO_SCALE, recalibrate
from pipeline.noise.sums import NoisySums
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.answers import Answers
from pipeline.recalibration import Recalibration
from pipeline.units.partition import Partition
from pipeline.units.split import Split


@dataclass(frozen=True, eq=False)
class Rounds:
    pool: Pool
    private: PrivateData
    shards: Partition
    split: Split
    soft_votes: np.ndarray | None  # teachers x directions x classes

    def soft_answers(self, mechanism: SoftVotes, sums: NoisySums) -> Answers:
        assert self.soft_votes is not None
        projection = Projection.of(
            self.pool.features, mechanism.directions, is_number=self.pool.nb_classes == 1
        )
        return Answers.of_scores(projection.pool_scores(mechanism, self.soft_votes, self._shards, sums))

    def recalibration(self, answers: Answers, sums: NoisySums) -> Recalibration:
        """Of the default student, whatever --student is, so that a new student needs no new draw."""
        student, private = default_student(self.pool, answers), self.private
        scores = raw_scores(student, self._rows)
        cohort = self.split.cohort(private, self.split.training_rows(private))
        doubt = FEW_LABELS_DOUBT if answers.scores is None else GRAVE_DOUBT
        return recalibrate(
            scores,
            cohort,
            raw_scores(student, self.pool.rows),
            sums,
            NO_SCALE if self.pool.nb_classes == 1 else doubt,
        )

    def _shards(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for shard in map(self.shards.shard, range(len(self.shards))):
            yield self._rows.features[shard], self.private.y[shard]

    @functools.cached_property
    def _rows(self) -> Rows:
        return Rows(self.private.x, self.pool.rows.featurizer)
