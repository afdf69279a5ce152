"""The settings of PATE's teachers, which with the shards decide the votes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from models.features.names import features_identity
from models.learners.learner import Learner

MAX_TEACHERS = 100_000
VOTES = ("class", "risk")
RAMPS_TEACHER = Learner("logistic", {"C": "auto"})
NUMBER_TEACHER = Learner("ridge", {"alpha": 0.3})


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    nb_teachers: int
    learner: Learner
    features: str
    seed: int = 0
    device: str = "auto"
    vote: str = "class"
    directions: int | None = None  # of a soft vote, where there is one

    @property
    def uses_features(self) -> bool:
        return self.learner.kind.uses_features or self.directions is not None

    def stream(self, teacher: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, teacher])

    def to_json(self) -> dict[str, Any]:
        """What decides the votes. The device only decides how fast they come."""
        features = {"features": features_identity(self.features)} if self.uses_features else {}
        return {
            "nb_teachers": self.nb_teachers,
            **self.learner.to_json("teacher"),
            **features,
            "seed": self.seed,
            **({} if self.vote == "class" else {"vote": self.vote}),
            **({"directions": self.directions} if self.directions else {}),
        }
