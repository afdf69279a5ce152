"""The metrics of two classes, one of which is an event."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.messages import Fields
from pipeline.outcomes.holdout_counts import Counter, Counts
from pipeline.outcomes.parts.metrics.base import Assessment, ReportOptions
from pipeline.outcomes.parts.metrics.classes import ClassMetrics, confusion_page
from pipeline.outcomes.scores.bins import Bins
from pipeline.outcomes.scores.intervals import MARGIN, Grouping, described, is_enough
from pipeline.outcomes.scores.noisy import two_class_keys
from pipeline.outcomes.scores.risks import risk_keys, roc_curve
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.reading.options import fold_value


@dataclass(frozen=True)
class RiskMetrics(ClassMetrics):
    """Also judges a model as a risk score, by its ranking and its calibration."""

    positive: int | None  # the event's class

    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        counter = Counter.of(cohort, sums)
        return counter.by_risk(self.link.bounded(outputs)[:, 1], cohort.y == 1, groupings, sums.rest())

    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        sizes = [classes[name] for name in map(fold_value, self.classes) if name in classes]
        if not sizes:  # the survey spells them another way
            sizes = list(classes.values())
        rarer = min(sizes) if len(sizes) > 1 else units - sum(sizes)
        return is_enough("auroc", rarer / MARGIN, 2.2 / mu)  # the noise of about four bins

    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        assert self.positive is not None
        bins = Bins.of(counts, self.positive)
        sizes = held_out_rows(counts).round().astype(np.int64)
        figures: dict[str, object] = {"positive": self.classes[self.positive]}
        if not bins.is_visible:
            return self._assessment(figures, "holdout", sizes, asked.noun, {})
        confusion = bins.confusion().round().astype(np.int64)
        if not self.positive:  # the bins have the event second, and the page keeps the classes' order
            confusion = confusion[::-1, ::-1]
        figures |= two_class_keys(bins, counts, self.classes, self.positive, asked.cutoffs)
        page = confusion_page(confusion) | {"roc": bins.roc_curve()}
        return self._assessment(figures, "holdout", confusion.sum(axis=1), asked.noun, page)

    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        brier = "{brier:.4f}, where a constant gets {brier_baseline:.4f}"
        risk = "{predicted_rate:.1%} of {positive!r}, where {observed_rate:.1%} is observed"
        own = [
            ("Brier score", brier.format(**report)),
            ("Mean risk", risk.format(**report)),
            ("Calibration slope", described(report, "calibration_slope", ".2f")),
        ]
        if report["judged_by"] != "auroc":
            return [*super().summary(report, noun, rows), *own]
        accuracy = "{accuracy:.1%}, majority baseline {majority_baseline:.1%}".format(**report)
        return [
            (f"{noun} AUROC", described(report, "auroc", ".3f", rows)),
            *own,
            (f"{noun} accuracy", accuracy),
        ]

    def _more_figures(
        self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions
    ) -> tuple[dict[str, object], dict[str, object]]:
        if self.positive is None:
            return {}, {}
        figures: dict[str, object] = {"positive": self.classes[self.positive]}
        risks = outputs[:, self.positive]
        events = y == self.positive
        if len(y):
            figures |= risk_keys(risks, events, asked.groupings, asked.cutoffs)
        return figures, {"roc": roc_curve(risks, events)}


def held_out_rows(counts: Counts) -> np.ndarray:
    """Return the noisy number of rows in each class."""
    return np.array(counts["table"])[:, :2].sum(axis=0).clip(min=0)
