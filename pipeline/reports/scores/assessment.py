"""All that a report says of a model's quality, whichever rows it was scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pipeline.reports.scores.classes import UNSCORED, score
from pipeline.reports.scores.noisy import Bins, many_class_keys, two_class_keys
from pipeline.reports.scores.risks import NO_RISKS, risk_keys, roc_curve
from pipeline.reports.scores.verdict import verdict
from pipeline.reports.subgroups import Grouping

TOO_FEW = "Too few units were held out for their scores to show through the noise."


@dataclass(frozen=True, eq=False)
class Assessment:
    classes: Sequence[str]
    positive: int | None  # the event's class, where there are two
    scored_on: str  # test or holdout
    scores: dict[str, Any]
    sizes: np.ndarray  # scored rows of each class
    confusion: np.ndarray | None = None  # truth x prediction
    roc: list[list[float]] = field(default_factory=list)
    notes: tuple[str, ...] = ()

    @classmethod
    def of_test_rows(
        cls,
        probabilities: np.ndarray,
        truth: np.ndarray,
        classes: Sequence[str],
        positive: int | None = None,
        groupings: Sequence[Grouping] = (),
    ) -> Self:
        scores, roc = score(probabilities, truth, classes), []
        confusion = np.zeros((len(classes), len(classes)), dtype=np.int64)
        np.add.at(confusion, (truth, probabilities.argmax(axis=1)), 1)
        if positive is not None and len(truth):
            risks, events = probabilities[:, positive], truth == positive
            scores, roc = scores | risk_keys(risks, events, groupings), roc_curve(risks, events)
        return cls(classes, positive, "test", scores, confusion.sum(axis=1), confusion, roc)

    @classmethod
    def of_holdout(cls, counts: dict[str, Any], classes: Sequence[str], positive: int | None) -> Self:
        sizes = held_out_rows(counts).round().astype(np.int64)
        if positive is None:
            scores = many_class_keys(counts, classes)
            return cls(classes, None, "holdout", scores, sizes, notes=(TOO_FEW,) * (not scores["recall"]))
        bins = Bins.of(counts["table"], counts["edges"], counts["deviation"], positive)
        if not bins.is_visible:
            return cls(classes, positive, "holdout", dict(UNSCORED), sizes, notes=(TOO_FEW,))
        confusion = (
            bins.confusion()[:: 1 if positive else -1, :: 1 if positive else -1].round().astype(np.int64)
        )
        scores = two_class_keys(counts, classes, positive)
        return cls(classes, positive, "holdout", scores, confusion.sum(axis=1), confusion, bins.roc_curve())

    def report_keys(self, noun: str) -> dict[str, Any]:
        scores = self.scores | {key: self.scores.get(key) for key in NO_RISKS}
        judged, is_scored = verdict(scores, self.classes[int(self.sizes.argmax())], noun), scores["recall"]
        return {
            "positive": None if self.positive is None else self.classes[self.positive],
            "scored_on": self.scored_on if is_scored else None,
            "scored_rows": int(self.sizes.sum()) if is_scored else 0,
            **scores,
            **judged,
            "findings": [*judged["findings"], *self.notes],
        }


def held_out_rows(counts: dict[str, Any]) -> np.ndarray:
    """Of each class, with noise."""
    if "by_class" in counts:
        return np.array(counts["by_class"]["table"])[:, :2].sum(axis=1).clip(min=0)
    return np.array(counts["table"])[:, :2].sum(axis=0).clip(min=0)
