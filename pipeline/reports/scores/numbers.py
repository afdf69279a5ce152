"""How well a model predicts a number: R², and its mean absolute error against always guessing the median."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from pipeline.label_range import LabelRange
from pipeline.reports.scores.assessment import TOO_FEW
from pipeline.reports.scores.classes import UNSCORED
from pipeline.reports.scores.risks import NO_RISKS

NO_NUMBERS = dict.fromkeys(("r2", "r2_interval", "mae", "mae_interval", "mae_baseline"))
Z = 1.96
MAX_POINTS = 1000


@dataclass(frozen=True, eq=False)
class NumberAssessment:
    span: LabelRange
    scored_on: str | None = None
    rows: int = 0
    scores: dict[str, Any] = field(default_factory=lambda: dict(NO_NUMBERS))
    points: list[list[float]] = field(default_factory=list)  # predicted, and observed
    notes: tuple[str, ...] = ()

    @classmethod
    def of_test_rows(cls, predicted: np.ndarray, truth: np.ndarray, span: LabelRange) -> Self:
        if len(truth) < 2 or not np.ptp(truth):
            return cls(span)
        errors, deviations, root = np.abs(truth - predicted), (truth - truth.mean()) ** 2, np.sqrt(len(truth))
        left = (errors**2).mean() / deviations.mean()
        r2 = 1 - left, (errors**2 - left * deviations).std() / deviations.mean() / root  # the delta method
        scores = _keys(r2, (errors.mean(), errors.std() / root), np.abs(truth - np.median(truth)).mean())
        points = np.column_stack([predicted, truth])[:: -(-len(truth) // MAX_POINTS)]
        return cls(span, "test", len(truth), scores, points.tolist())

    @classmethod
    def of_holdout(cls, means: dict[str, Any], span: LabelRange) -> Self:
        (variance, blur), (explained, noise), (error, slack) = (
            means[key] for key in ("variance", "explained", "error")
        )
        if variance < 2.5 * blur:
            return cls(span, notes=(TOO_FEW,))
        r2, root = min(1, explained / variance), np.sqrt(means["rows"])
        doubt = np.linalg.norm([noise / variance, r2 * blur / variance, 1.2 / root])
        mae = span.step * max(0, error), span.step * np.hypot(slack, error / root)
        scores = _keys((r2, doubt), mae, max(0, mae[0] + span.step * means["error_saved"][0]))
        return cls(
            span, "holdout", round(means["rows"]), scores, span.values(np.array(means["points"])).tolist()
        )

    def report_keys(self, noun: str) -> dict[str, Any]:
        scores = self.scores
        beats = None if scores["r2"] is None else scores["r2_interval"][0] > 0
        failing = "The {}'s predictions (R² {:.3f}) are, allowing for chance, no better than their mean."
        return {
            **UNSCORED,
            **dict.fromkeys((*NO_RISKS, "positive")),
            "label_range": self.span.to_json(),
            "scored_on": self.scored_on,
            "scored_rows": self.rows,
            **scores,
            "judged_by": self.scored_on and "r2",
            "beats_baseline": beats,
            "findings": [*([failing.format(noun, scores["r2"])] if beats is False else []), *self.notes],
        }


def _keys(r2: tuple[Any, Any], mae: tuple[Any, Any], baseline: float) -> dict[str, Any]:
    """Each pair is a figure and its standard error."""
    return {
        "r2": float(r2[0]),
        "r2_interval": [float(r2[0] - Z * r2[1]), float(min(1, r2[0] + Z * r2[1]))],
        "mae": float(mae[0]),
        "mae_interval": [float(max(0, mae[0] - Z * mae[1])), float(mae[0] + Z * mae[1])],
        "mae_baseline": float(baseline),
    }
