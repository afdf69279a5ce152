"""Stage 2, TrainTeachers: each teacher learns from its own shard, and only its votes are kept."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from models.devices.gpu_arrays import uses_gpu
from models.features import PublicFeatures
from models.features.rows import Rows
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.pate.ensemble.settings import TeacherSettings
from pipeline.pate.ensemble.soft_votes import Projection
from pipeline.privacy.units.partition import Partition

if TYPE_CHECKING:
    from pipeline.pate.ensemble.stacking import Stacking


@dataclass(frozen=True, eq=False)
class Ensemble:
    settings: TeacherSettings
    public: PublicData
    features: PublicFeatures | None  # None for teachers that see the images
    soft_votes: dict[int, np.ndarray] = field(default_factory=dict, repr=False)  # filled in by `ballot`

    def ballots(self, teachers: Sequence[int], private: PrivateData, partition: Partition) -> np.ndarray:
        """Teachers x (pool rows, then scored rows): the class that each teacher votes for."""
        self._load_libraries()  # first, so that the limit below covers its libraries
        size, ballots = self._stack_size(), []
        # One thread each: the batches already fill the cores, and votes then never depend on their number.
        with threadpool_limits(1):
            for start in range(0, len(teachers), size):
                group = teachers[start : start + size]
                shards = [(private.x[rows], private.y[rows]) for rows in map(partition.shard, group)]
                ballots += self._stacked(group, shards) if size > 1 else [self.ballot(group[0], *shards[0])]
        return np.stack(ballots)

    def ballot(self, teacher: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """One teacher's votes, from its shard and public data alone."""
        settings, outcome, (pool, *scored) = self.settings, self.public.outcome, self.queries
        rng, nb_choices = settings.stream(teacher), len(outcome.vote_names)
        if len(y) == 0:
            if settings.directions:
                self.soft_votes[teacher] = self._projection.vote(np.zeros((len(pool), nb_choices)))
            # An empty shard guesses, so that many of them do not add up to a false majority.
            return self._compact(rng.integers(nb_choices, size=sum(map(len, self.queries))))
        model = settings.learner.fit(Rows(x, pool.featurizer), y, outcome, rng, settings.device)
        if not self._needs_scores:
            return self._compact(np.concatenate(list(map(model.classes, self.queries))))
        outputs = model.predict(pool)
        if settings.directions:
            self.soft_votes[teacher] = self._projection.vote(outcome.vote_scores(outputs))
        votes = outcome.counted_votes(outputs, settings.vote, rng)
        return self._compact(np.concatenate([votes, *map(model.classes, scored)]))

    @functools.cached_property
    def queries(self) -> list[Rows]:
        """The pool, then the test rows if they have classes by which to judge a teacher."""
        public, known = self.public, self.features
        featurizer = known.featurizer if known else None
        pool = Rows(public.pool, featurizer, known.pool if known else None)
        test = Rows(public.test_x, featurizer, known.test if known else None)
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
        may_stack = self.settings.learner.kind.may_be_network and uses_gpu(self.settings.device)
        return self.stacking.size() if may_stack and not self._needs_scores else 1

    def _stacked(
        self, teachers: Sequence[int], shards: list[tuple[np.ndarray, np.ndarray]]
    ) -> list[np.ndarray]:
        stacked = zip(teachers, shards, self.stacking.votes(teachers, shards), strict=True)
        # With one class or none there is nothing to learn, and the teacher votes as it would alone.
        return [
            self._compact(votes) if len(np.unique(y)) > 1 else self.ballot(teacher, x, y)
            for teacher, (x, y), votes in stacked
        ]

    def _compact(self, votes: np.ndarray) -> np.ndarray:
        return votes.astype(np.min_scalar_type(len(self.public.outcome.vote_names)))

    def _load_libraries(self) -> None:
        self.settings.learner.load_libraries()
        if self.features:
            self.features.featurizer.module  # noqa: B018
