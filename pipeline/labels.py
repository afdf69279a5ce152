"""Released labels with their guarantee: all that the public side learns from the private data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pipeline.aggregation import mechanism_from_json
from pipeline.aggregation.base import Mechanism
from pipeline.answers import Answers
from pipeline.files import read_json, write_json

LABELS_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class ReleasedLabels:
    answers: Answers
    mechanism: Mechanism
    settings: dict[str, Any]  # the public settings behind the draw
    epsilon: float | None  # the worst case; None if the noise was seeded
    delta: float

    def save(self, folder: Path) -> None:
        stored = {
            "format": LABELS_FORMAT,
            "answers": self.answers.to_json(),
            "mechanism": self.mechanism.to_json(),
            "settings": self.settings,
            "epsilon": self.epsilon,
            "delta": self.delta,
        }
        write_json(folder / "labels.json", stored)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "labels.json")
        return cls(
            answers=Answers.from_json(stored["answers"]),
            mechanism=mechanism_from_json(stored["mechanism"]),
            settings=stored["settings"],
            epsilon=stored["epsilon"],
            delta=stored["delta"],
        )
