"""The settings of PATE's teachers, which with the shards decide the votes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from models.features.names import features_identity
from models.learners.learner import Learner

MAX_TEACHERS = 100_000
VOTES = ("class", "risk")
RAMPS_TEACHERS = {"logistic": {"C": "auto"}}  # their parameters on ramps, which are many for a small shard
# A few texts say little, so a teacher would mostly vote for whichever class its shard has most of.
TOPIC_TEACHERS = {"logistic": {"class_weight": "balanced"}}
# Luigi's scheduling is quadratic in the number of tasks. The batches do not depend on the number
# of workers, so that a run can resume with another.
USUAL_BATCHES = 16
MAX_BATCHES = 256
# A linear teacher takes milliseconds, and starting a task takes as long as fitting several.
QUICK_TEACHERS = ("logistic", "ridge")
QUICK_BATCH_SIZES = {"images": 16, "table": 64, "vectors": 16}
TABLE_RIDGE_BATCH_SIZE = 200
UNIT_BATCHES = {"images": 4, "table": 2, "vectors": 2}  # of nearest votes, whose slow part is the features
GPU_BATCHES = 2  # each takes seconds to start CUDA, and memory of its own


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    """How many teachers there are, what they learn with, and how they vote."""

    nb_teachers: int
    learner: Learner
    features: str
    seed: int = 0
    device: str = "auto"
    vote: str = "class"
    directions: int | None = None  # of a soft vote, where there is one
    candidates: int | None = None  # the number of pool rows that they vote on, if not all

    @property
    def uses_features(self) -> bool:
        return self.learner.kind.uses_features or self.directions is not None

    @property
    def nb_shards(self) -> int:
        return self.nb_teachers

    @property
    def description(self) -> str:
        return f"{self.nb_teachers:,} {self.learner.name} teachers"

    def code_digest(self) -> str | None:
        """Return the digest of the code of a user's own teacher, if there is one."""
        return self.learner.code_digest()

    def preload(self) -> None:
        self.learner.preload()

    def ledger_settings(self) -> dict[str, Any]:
        """Return what decides the votes, with the exact text of a user's own file."""
        return self.to_json() | self.learner.to_json("teacher")

    def stream(self, teacher: int) -> np.random.Generator:
        """Return one teacher's own random generator, which does not depend on its batch."""
        return np.random.default_rng([self.seed, teacher])

    def to_json(self) -> dict[str, Any]:
        """Return what decides the votes. The device only decides how fast they come."""
        stored = {"nb_teachers": self.nb_teachers, **self.learner.key("teacher")}
        if self.uses_features:
            stored["features"] = features_identity(self.features)
        stored["seed"] = self.seed
        if self.vote != "class":
            stored["vote"] = self.vote
        if self.directions:
            stored["directions"] = self.directions
        if self.candidates:
            stored["candidates"] = self.candidates
        return stored


def teacher_batches(nb_teachers: int, most: int = USUAL_BATCHES) -> list[range]:
    """Split the teachers into at most `most` consecutive batches.

    >>> teacher_batches(5, most=2)
    [range(0, 3), range(3, 5)]
    """
    size = math.ceil(nb_teachers / most)
    return [range(first, min(first + size, nb_teachers)) for first in range(0, nb_teachers, size)]
