"""Stage 2, TrainTeachers: each teacher learns from its own shard, and only its votes are kept."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from models.devices.gpu import uses_gpu
from models.features import PublicFeatures
from models.features.rows import Rows
from models.learners.loss_display import LossDisplay
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.pate.ensemble.settings import TeacherSettings
from pipeline.pate.ensemble.soft_votes import Projection
from pipeline.privacy.units.partition import Partition
from pipeline.user_code import naming_teacher

if TYPE_CHECKING:
    from pipeline.pate.ensemble.stacking import Stacking


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trains teachers on their shards, and collects their votes on the public rows."""

    settings: TeacherSettings
    public: PublicData
    features: PublicFeatures | None  # None for teachers that see the images
    candidates: np.ndarray | None = None  # the only rows that they vote on, if not all
    losses: LossDisplay = field(default_factory=LossDisplay)
    soft_votes: dict[int, np.ndarray] = field(default_factory=dict, repr=False)  # filled in by `ballot`

    def ballots(self, teachers: Sequence[int], private: PrivateData, partition: Partition) -> np.ndarray:
        """Train these teachers, and return the class that each votes for.

        The result is teachers x (pool rows, then test rows).
        """
        self._load_libraries()  # first, so that the limit below covers its libraries
        size = self._stack_size()
        ballots = []
        # One thread each: the batches already fill the cores, and votes then never depend on their number.
        with threadpool_limits(1):
            for start in range(0, len(teachers), size):
                group = teachers[start : start + size]
                shards = [(private.x[rows], private.y[rows]) for rows in map(partition.shard, group)]
                if size > 1:
                    ballots += self._stacked_ballots(group, shards)
                else:
                    x, y = shards[0]
                    with naming_teacher(group[0], len(y)):
                        ballots.append(self.ballot(group[0], x, y))
        return np.stack(ballots)

    def ballot(self, teacher: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Train one teacher and return its votes, from its shard and public data alone.

        With soft votes, its vector is also put in `soft_votes`.
        """
        settings = self.settings
        outcome = self.public.outcome
        pool, *scored = self.queries
        rng = settings.stream(teacher)
        nb_choices = len(outcome.voting.choices)
        if len(y) == 0:
            if settings.directions:
                self.soft_votes[teacher] = self._projection.vote(np.zeros((len(pool), nb_choices)))
            # An empty shard guesses, so that many of them do not add up to a false majority.
            return self._compact(rng.integers(nb_choices, size=sum(map(len, self.queries))))
        report = self.losses.of(f"Training teacher {teacher}, loss {{}} (private)")
        model = settings.learner.fit(Rows(x, pool.featurizer), y, outcome, rng, settings.device, report)
        if not self._needs_scores:
            return self._compact(np.concatenate(list(map(model.classes, self.queries))))
        outputs = model.predict(pool)
        if settings.directions:
            self.soft_votes[teacher] = self._projection.vote(outcome.voting.scores(outputs))
        votes = outcome.voting.counted_votes(outputs, settings.vote, rng)
        return self._compact(np.concatenate([votes, *map(model.classes, scored)]))

    @functools.cached_property
    def queries(self) -> list[Rows]:
        """The rows to vote on: the pool, then the test rows if they have classes to judge a teacher by."""
        public = self.public
        if self.features:
            pool = Rows(public.pool, self.features.featurizer, self.features.pool)
            test = Rows(public.test_x, self.features.featurizer, self.features.test)
        else:
            pool = Rows(public.pool, None, None)
            test = Rows(public.test_x, None, None)
        if self.candidates is not None:
            return [pool[self.candidates]]
        return [pool, test] if public.outcome.classes else [pool]

    @property
    def _needs_scores(self) -> bool:
        return self.settings.vote == "risk" or self.settings.directions is not None

    @functools.cached_property
    def _projection(self) -> Projection:
        return Projection.of(self.queries[0].features, self.settings.directions or 1, self.public.outcome)

    @functools.cached_property
    def stacking(self) -> "Stacking":
        from pipeline.pate.ensemble.stacking import Stacking

        return Stacking(self.settings, self.queries, self.public.outcome)

    def _stack_size(self) -> int:
        """Return how many teachers to train at once. Only networks on a GPU are stacked."""
        may_stack = self.settings.learner.kind.may_be_network and uses_gpu(self.settings.device)
        if may_stack and not self._needs_scores:
            return self.stacking.size()
        return 1

    def _stacked_ballots(
        self, teachers: Sequence[int], shards: list[tuple[np.ndarray, np.ndarray]]
    ) -> list[np.ndarray]:
        ballots = []
        for teacher, (x, y), votes in zip(
            teachers, shards, self.stacking.votes(teachers, shards), strict=True
        ):
            if len(np.unique(y)) > 1:
                ballots.append(self._compact(votes))
            else:
                # With one class or none there is nothing to learn, and the teacher votes as it would alone.
                ballots.append(self.ballot(teacher, x, y))
        return ballots

    def _compact(self, votes: np.ndarray) -> np.ndarray:
        return votes.astype(np.min_scalar_type(len(self.public.outcome.voting.choices)))

    def _load_libraries(self) -> None:
        self.settings.learner.load_libraries()
        if self.features:
            self.features.featurizer.module  # noqa: B018
