"""Interactive-GNMax (arXiv:1802.08908): spend answers only where the teachers disagree with the student.

It is Confident-GNMax with the test on max_j (n_j - s_j), where s is the student's probabilities, rounded to
whole votes. The student is public, so the sensitivity and the cost are Confident-GNMax's.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.target import Target


@dataclass(frozen=True, kw_only=True)
class InteractiveGNMax(ConfidentGNMax):
    """Confident-GNMax in rounds, which answers where the teachers back a class more than the student."""

    name = "interactive-gnmax"
    title = "Interactive-GNMax"
    consults_student = True

    threshold_share = 0.4
    noise_ratio = 1.5
    queries_per_answer = 2.0

    rounds: int = 5
    confidence: float = 0.9  # above it, a query that the teachers leave keeps the student's own label

    @classmethod
    def for_target(cls, request: MechanismRequest, sizes: Sizes, target: Target) -> Self:
        # These two do not change the cost.
        free = {name: value for name, value in request.given().items() if name in ("rounds", "confidence")}
        return dataclasses.replace(super().for_target(request, sizes, target), **free)

    @property
    def round_size(self) -> int:
        return math.ceil(self.queries / self.rounds)

    @property
    def most_labels(self) -> int:
        return self.queries

    def tested_counts(self, votes: VoteCounts) -> np.ndarray:
        """Return, for each query, the most by which the teachers back a class more than the student does."""
        if votes.student_votes is None:
            raise ValueError("Interactive-GNMax needs the student's votes.")
        return np.maximum(0, (votes.counts - votes.student_votes).max(axis=1))

    def keeps_student_label(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(axis=1) > self.confidence
