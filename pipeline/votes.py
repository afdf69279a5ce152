"""Teachers' votes. They are private, so they stay out of reprs and messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

COUNTS_FILE = "vote_counts.npy"


@dataclass(frozen=True, eq=False)
class VoteCounts:
    counts: np.ndarray = field(repr=False)  # queries x classes

    def __post_init__(self) -> None:
        # Gaps between unsigned counts would wrap around.
        object.__setattr__(self, "counts", np.asarray(self.counts, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: np.ndarray | slice) -> "VoteCounts":
        return VoteCounts(self.counts[rows])

    @property
    def nb_classes(self) -> int:
        return self.counts.shape[1]

    def save(self, folder: Path) -> None:
        np.save(folder / COUNTS_FILE, self.counts)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(np.load(folder / COUNTS_FILE))


def tally(ballots: Iterable[np.ndarray], nb_queries: int, nb_classes: int) -> VoteCounts:
    """Count ballots, each of which is one teacher's class for every query."""
    counts = np.zeros((nb_queries, nb_classes), dtype=np.int64)
    queries = np.arange(nb_queries)
    for ballot in ballots:
        if ballot.shape != (nb_queries,) or ballot.min() < 0 or ballot.max() >= nb_classes:
            raise ValueError("A teacher must cast exactly one vote per query, for a listed class.")
        counts[queries, ballot] += 1
    return VoteCounts(counts)


def teacher_accuracy(ballots: Iterable[np.ndarray], truth: np.ndarray) -> list[float]:
    """Each teacher's share of right votes on the scored rows; empty if there are none."""
    return [float(np.mean(ballot == truth)) for ballot in ballots] if len(truth) else []
