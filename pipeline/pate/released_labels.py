"""Released labels with their guarantee: all that the public side learns from the private data."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pipeline.pate.aggregators import mechanism_from_json
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.answers import Answers
from pipeline.privacy.accounting.costs import cost_from_json
from pipeline.privacy.accounting.extras import release_epsilon
from pipeline.storage.files import read_json, write_json

LABELS_FORMAT = 2
NOISE_STD_KEY = "doubt"  # in stored entries and labels


@dataclass(frozen=True, kw_only=True)
class ReleasedLabels:
    answers: Answers
    mechanism: Aggregator
    settings: dict[str, Any]  # the public settings behind the draw
    epsilon: float | None  # the worst case, of the sanitized epsilon too; None if the noise was seeded
    delta: float
    sanitized: dict[str, Any] | None = None  # the sanitized epsilon, with its public parameters
    recalibration: dict[str, Any] | None = None  # of the default student, whichever student is trained
    cost: dict[str, Any] | None = None  # of the draw, as the ledger has it
    noise_std: list[float] | None = (
        None  # the deviation of soft votes' last score along each direction of the pool
    )

    @classmethod
    def from_entries(cls, entries: list[dict[str, Any]], delta: float) -> Self:
        """The public part of a draw's ledger entries."""
        labels, *sanitized = entries
        costs = [cost_from_json(entry["cost"]) for entry in entries]
        return cls(
            answers=Answers.from_json(labels["answers"]),
            mechanism=mechanism_from_json(labels["mechanism"]),
            settings=labels["settings"],
            epsilon=None if labels["insecure"] else release_epsilon(costs, labels["settings"], delta),
            delta=delta,
            sanitized=_sanitized_at(sanitized[0], delta) if sanitized else None,
            recalibration=labels.get("recalibration"),
            cost=labels["cost"],
            noise_std=labels.get(NOISE_STD_KEY),
        )

    def save(self, folder: Path) -> None:
        encoded = {"answers": self.answers.to_json(), "mechanism": self.mechanism.to_json()}
        stored = {"format": LABELS_FORMAT, **vars(self), **encoded}
        stored[NOISE_STD_KEY] = stored.pop("noise_std")
        write_json(folder / "labels.json", stored)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / "labels.json")
        del stored["format"]
        stored["noise_std"] = stored.pop(NOISE_STD_KEY, None)
        decoded = {
            "answers": Answers.from_json(stored["answers"]),
            "mechanism": mechanism_from_json(stored["mechanism"]),
        }
        return cls(**{**stored, **decoded})


def _sanitized_at(entry: dict[str, Any], delta: float) -> dict[str, Any]:
    """Only the conversion depends on delta, so another delta needs no second draw."""
    hundredths = round(100 * entry["sanitized_epsilon"])
    hundredths += math.ceil(100 * math.log(entry["delta"] / delta) / (entry["order"] - 1))
    return {"epsilon": max(0, hundredths) / 100, "order": entry["order"], "cost": entry["cost"]}
