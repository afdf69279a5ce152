"""Training teachers, each on its own shard, and keeping only their votes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from models.devices.gpu_arrays import uses_gpu
from models.features import PublicFeatures
from models.features.rows import Rows
from models.teachers.settings import TeacherSettings
from models.teachers.soft_votes import Projection
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.pate.votes import risk_cutoff
from pipeline.units.partition import Partition

if TYPE_CHECKING:
    from models.teachers.stacking import Stacking

# Luigi's scheduling is quadratic in the number of tasks. The batches do not depend on the number
# of workers, so that a run can resume with another.
USUAL_BATCHES, MAX_BATCHES = 16, 256
GPU_BATCHES = 2  # each takes seconds to start CUDA, and memory of its own


def teacher_batches(nb_teachers: int, most: int = USUAL_BATCHES) -> list[range]:
    size = math.ceil(nb_teachers / most)
    return [range(first, min(first + size, nb_teachers)) for first in range(0, nb_teachers, size)]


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
        nb_classes, rng = len(self.public.classes), self.settings.stream(teacher)
        if len(y) == 0:
            self._cast_soft_vote(teacher, np.zeros((len(self.public.pool), nb_classes)))
            # An empty shard guesses, so that many of them do not add up to a false majority.
            return self._compact(
                rng.integers(
                    nb_classes, size=sum(map(len, self.queries[: 1 if self.public.label_range else 2]))
                )
            )
        shard = Rows(x, self.queries[0].featurizer)
        model = self.settings.learner.fit(shard, y, self.public.nb_outputs, rng, self.settings.device)
        pool, test = self.queries
        if self.public.label_range:
            scores = model.probabilities(pool)
            self.soft_votes[teacher] = self._projection.vote_on(np.hstack([-scores, scores]))
            return self._compact(scores[:, 0] > scores.mean())
        if not self._needs_scores:
            return self._compact(np.concatenate([model.classes(pool), model.classes(test)]))
        probabilities = model.probabilities(pool)
        self._cast_soft_vote(teacher, probabilities)
        is_on_risk = self.settings.vote == "risk"
        votes = risk_votes(probabilities[:, 1], rng) if is_on_risk else probabilities.argmax(axis=1)
        return self._compact(np.concatenate([votes, model.classes(test)]))

    @functools.cached_property
    def queries(self) -> list[Rows]:
        """The pool, then the scored rows."""
        if self.features is None:
            return [Rows(self.public.pool, None), Rows(self.public.test_x, None)]
        featurizer = self.features.featurizer
        return [
            Rows(self.public.pool, featurizer, self.features.pool),
            Rows(self.public.test_x, featurizer, self.features.test),
        ]

    @property
    def _needs_scores(self) -> bool:
        return self.settings.vote == "risk" or self.settings.directions is not None

    @functools.cached_property
    def _projection(self) -> Projection:
        return Projection.of(
            self.queries[0].features, self.settings.directions or 1, is_number=bool(self.public.label_range)
        )

    def _cast_soft_vote(self, teacher: int, probabilities: np.ndarray) -> None:
        if self.settings.directions:
            self.soft_votes[teacher] = self._projection.vote(probabilities)

    @functools.cached_property
    def stacking(self) -> "Stacking":
        from models.teachers.stacking import Stacking

        return Stacking(self.settings, self.queries, len(self.public.classes))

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
        return votes.astype(np.min_scalar_type(len(self.public.classes)))

    def _load_libraries(self) -> None:
        self.settings.learner.load_libraries()
        if self.features:
            self.features.featurizer.module  # noqa: B018


def risk_votes(risks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whether each pool row is above this teacher's own cut-off."""
    centre, spread = risks.mean(), risks.std()
    if not spread > 1e-12:  # it saw one class, so it cannot rank
        return rng.integers(2, size=len(risks))
    return risks > risk_cutoff(centre, spread)
