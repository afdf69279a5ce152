"""What the mechanism gave out. These are public: students and query selection see nothing else."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

ABSTAIN = -1


def _nothing() -> np.ndarray:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Answers:
    rows: np.ndarray = field(default_factory=_nothing)  # pool rows, in the order asked
    labels: np.ndarray = field(default_factory=_nothing)  # a class index for each, or ABSTAIN

    @property
    def answered(self) -> np.ndarray:
        return self.labels != ABSTAIN

    @property
    def nb_asked(self) -> int:
        return len(self.rows)

    @property
    def nb_answered(self) -> int:
        return int(self.answered.sum())

    def labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have a label, and those labels."""
        return self.rows[self.answered], self.labels[self.answered]

    def followed_by(self, later: "Answers") -> "Answers":
        return Answers(np.concatenate([self.rows, later.rows]), np.concatenate([self.labels, later.labels]))

    def to_json(self) -> dict[str, Any]:
        return {"rows": self.rows.tolist(), "labels": self.labels.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: np.array(values, dtype=np.int64) for name, values in stored.items()})
