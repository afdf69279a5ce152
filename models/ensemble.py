"""Training teachers, each on its own shard, and keeping only their votes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from models.features import PublicFeatures
from models.rows import Rows
from models.settings import TeacherSettings
from pipeline.datasets import PrivateData, PublicData
from pipeline.files import read_array
from pipeline.partition import Partition

# Luigi's scheduling is quadratic in the number of tasks. The batches do not depend on the number
# of workers, so that a run can resume with another.
MAX_BATCHES = 16


def teacher_batches(nb_teachers: int) -> list[range]:
    size = math.ceil(nb_teachers / MAX_BATCHES)
    return [range(first, min(first + size, nb_teachers)) for first in range(0, nb_teachers, size)]


@dataclass(frozen=True, eq=False)
class Ensemble:
    settings: TeacherSettings
    public: PublicData
    features: PublicFeatures | None  # None for teachers that see the images

    def ballots(self, teachers: Iterable[int], private: PrivateData, partition: Partition) -> np.ndarray:
        """Teachers x (pool rows, then scored rows): the class that each teacher votes for."""
        self._load_libraries()  # first, so that the limit below covers its libraries
        # One thread each: the batches already fill the cores, and votes then never depend on their number.
        with threadpool_limits(1):
            shards = ((teacher, partition.shard(teacher)) for teacher in teachers)
            return np.stack(
                [self.ballot(teacher, private.x[rows], private.y[rows]) for teacher, rows in shards]
            )

    def ballot(self, teacher: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """One teacher's votes, from its shard and public data alone."""
        nb_classes = len(self.public.classes)
        rng = np.random.default_rng([self.settings.seed, teacher])
        featurizer, pool, test = (
            (None, None, None)
            if self.features is None
            else (self.features.featurizer, self.features.pool, self.features.test)
        )
        queries = [Rows(self.public.pool, featurizer, pool), Rows(self.public.test_x, featurizer, test)]
        if len(y) == 0:
            # An empty shard guesses, so that many of them do not add up to a false majority.
            votes = rng.integers(nb_classes, size=sum(map(len, queries)))
        else:
            model = self.settings.learner.fit(Rows(x, featurizer), y, nb_classes, rng, self.settings.device)
            votes = np.concatenate([model.classes(rows) for rows in queries])
        return votes.astype(np.min_scalar_type(nb_classes))

    def _load_libraries(self) -> None:
        self.settings.learner.load_libraries()
        if self.features:
            self.features.featurizer.module  # noqa: B018


def read_ballots(folders: Iterable[Path]) -> Iterator[np.ndarray]:
    for folder in folders:
        yield from read_array(folder / "teacher_votes.npy")
