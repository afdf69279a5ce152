"""A label that is a number within a public range. Models see it rescaled to run from -REACH to REACH."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import Fields
from pipeline.outcomes.base import (
    TOO_FEW,
    Assessment,
    Counts,
    Defaults,
    LabelSource,
    LabelView,
    OnnxGraph,
    Outcome,
    ReportOptions,
    Scale,
    Tensor,
)
from pipeline.outcomes.number_sums import REACH, NoisyMeans, held_out_means, recalibrate_number
from pipeline.outcomes.one_score import OneScore
from pipeline.outcomes.recalibration import UNSCALED_PRIOR, Prior, Recalibration
from pipeline.outcomes.scores import numbers
from pipeline.outcomes.scores.intervals import MARGIN, Grouping, Z, described, is_enough
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.reading.base import Loaded
from pipeline.reading.encodings import LARGEST_FRACTION, Column, Encoding
from pipeline.reading.missing_codes import PRIVATE_ROWS, PRIVATE_SHARE, refuse_likely, suspects

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

SCALE_SHARE = 0.06  # of the Newton steps' cost, for the labels' mean and spread
OUTSIDE_SHARE = 0.05  # of the labels, beyond which those outside the range draw a warning
FURTHEST = 1e6  # of a label, in scores, so that its square is finite
MIN_SHARD_ROWS = 5  # a number tells a teacher more than a class does
ErrorBar = tuple[float, tuple[float, float]]  # a prediction, and the interval of what was observed there


@dataclass(frozen=True)
class Number(OneScore):
    """A number whose public range runs from `low` to `high`.

    >>> days = Number(0, 40)
    >>> days.rescaled(np.array([0, 20, 30])).tolist(), days.values(np.array([2.0, 9.0])).tolist()
    ([-4.0, 0.0, 2.0], [30.0, 40.0])
    """

    low: float
    high: float

    defaults: ClassVar = Defaults(
        linear_model="ridge",
        teacher_params={"ridge": {"alpha": 0.3}},
        aggregator="soft",
        vote_powers=(0.75, 0.0),
        soft_vote_prior=UNSCALED_PRIOR,
        pate_recalibration=(0.15, 0.15),  # soft votes give only the shape, and this buys the mean and scale
        gradient_recalibration=(0.2, 0.2),  # clipping pulls a skewed label towards its median
        # Its gradient does not fade as a probability's does, so a long step overshoots.
        sgd_rate=0.05,
        client_rate=0.7,
        highest_client_rate=0.05,
        has_intercept_on_images=True,
    )
    loss = "huber"
    noun = "a number"
    teacher_rows = (MIN_SHARD_ROWS, MIN_SHARD_ROWS)

    def __post_init__(self) -> None:
        if not (self.low < self.high and math.isfinite(self.high - self.low)):
            raise UserError(
                f"--label-range needs a low end below its high end, not {self.low:g},{self.high:g}."
            )

    @classmethod
    def parse(cls, items: Sequence[str | float]) -> Self:
        """Build the outcome from the two ends of a range, as the user wrote them."""
        try:
            low, high = map(float, items)
        except ValueError:
            written = ",".join(map(str, items))
            raise UserError(f"--label-range must be two numbers such as 0,40; not {written!r}.") from None
        return cls(low + 0.0, high + 0.0)  # adding 0 turns -0.0 into 0.0

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        return cls(*described["label_range"]) if described.get("label_range") else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"label_range": self.identity()}

    def identity(self) -> list[float]:
        return [self.low, self.high]

    @property
    def description(self) -> str:
        return f"a number from {self.low:g} to {self.high:g}"

    @property
    def middle(self) -> float:
        """The label whose score is 0."""
        return (self.low + self.high) / 2

    @property
    def step(self) -> float:
        """The change in the label when its score rises by 1."""
        return (self.high - self.low) / (2 * REACH)

    def rescaled(self, values: np.ndarray) -> np.ndarray:
        """Turn values in the label's own unit into scores."""
        return ((values - self.middle) / self.step).astype(np.float32)

    def unscaled(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into the label's own unit."""
        return self.middle + self.step * np.asarray(scores, np.float64)

    def values(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into predictions, in the label's own unit and clipped to the range."""
        return np.clip(self.unscaled(scores), self.low, self.high)

    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        if any(stated.get(name) for name in ("positive", "subgroups", "cutoffs")):
            raise UserError(
                "--cutoffs, --positive and --subgroups are for two classes, not a number. Leave them out."
            )
        has_soft_votes = stated.get("aggregator", "soft") == "soft"
        if method == "pate" and (not has_soft_votes or stated.get("calibration_share") == 0):
            raise UserError("A number needs --aggregator soft, and some --calibration-share. Leave both out.")
        if stated.get("partition") == "label-skew":
            raise UserError("--partition label-skew deals out classes, and the label is a number. Use iid.")

    def read(self, loaded: Loaded, source: LabelSource) -> tuple[np.ndarray, np.ndarray]:
        """Labels outside the range are kept, so that the model's mean and figures are of the real ones."""
        from pipeline.reading.quantities import label_values

        values = label_values(
            loaded, source.column, self.high, source.options, source.missing, drop_unknown=source.drop_unknown
        )
        self._check_within_range(values, source)
        scores = self.rescaled(np.nan_to_num(values))
        return scores.clip(-FURTHEST, FURTHEST), ~np.isnan(values)

    def _check_within_range(self, values: np.ndarray, source: LabelSource) -> None:
        """Refuse likely codes for a missing label, and refuse or warn if many labels are out of range."""
        encoding = Encoding(kind="table", shape=(1,), columns=(Column(source.column, "number"),))
        fewest = max(PRIVATE_ROWS, PRIVATE_SHARE * len(values)) if source.is_private else 0
        codes = [
            suspect
            for suspect in suspects(encoding, values[:, None], source.not_missing)
            if suspect.rows >= fewest and not self.low <= float(suspect.code) <= self.high
        ]
        refuse_likely(codes, source.file, is_private=source.is_private)
        outside = float(np.mean((values < self.low) | (values > self.high)))
        ends = f"{self.low:g} to {self.high:g}"
        words = f"{outside:.0%} of the labels in {source.file} are outside the range {ends}"
        if outside > 0.5:
            raise UserError(f"{words}. Check --label-range, and the label's unit.")
        if outside > OUTSIDE_SHARE:
            private = " (private)" if source.is_private else ""
            source.announce(f"Warning: {words}{private}, where no prediction goes.")

    def label_column(self, name: str) -> Column:
        return Column(name, "number", limits=(self.low, self.high), in_points=self.high > LARGEST_FRACTION)

    def dummy_labels(self, count: int) -> np.ndarray:
        return np.linspace(-1, 1, count, dtype=np.float32)

    def label_summary(self, y: np.ndarray) -> tuple[str, str]:
        lowest, highest, median = self.unscaled(np.quantile(y, [0, 1, 0.5]))
        return "Label (private)", f"{lowest:g} to {highest:g}, with median {median:g}"

    def two_commonest(self, y: np.ndarray) -> tuple[int, int]:
        """The two groups are the rows on either side of the median."""
        varied = min(len(y) // 2, int(np.count_nonzero(y != np.median(y))))
        return len(y) - varied, varied

    def label_views(self, y: np.ndarray) -> list[LabelView]:
        """The view holds the labels' ranks, so that a few extreme labels do not decide."""
        ranks = np.searchsorted(np.sort(y), y)[:, None] / len(y)
        return [LabelView(np.arange(len(y)), ranks, giveaway=0.98)]

    def scarce_rows(self, rows: int, second_commonest: int) -> str:
        return f"{rows:,} rows"

    def narrowed(self, y: np.ndarray) -> tuple[Outcome, np.ndarray, np.ndarray]:
        return self, np.arange(1), y.clip(-REACH, REACH)

    def label_scale(self, cohort: Cohort, counts: ClassCounts, sums: NoisySums) -> Scale:
        return NoisyMeans(cohort, counts).scale(cohort.y, sums.part(SCALE_SHARE))

    def residuals(self, scores: np.ndarray, y: np.ndarray, scale: Scale) -> np.ndarray:
        """The loss is squared error. Clipping the gradient then makes it a Huber loss."""
        return ((y.clip(-REACH, REACH) - scale.mean) / scale.spread)[:, None] - scores

    def curvatures(self, scores: np.ndarray, lengths: np.ndarray, clip: float, scale: Scale) -> np.ndarray:
        return np.full(scores.shape, min(1.0, clip))

    def recalibrate(
        self,
        scores: np.ndarray,
        cohort: Cohort,
        public_scores: np.ndarray,
        sums: NoisySums,
        prior: Prior,
        counts: ClassCounts | None = None,
    ) -> Recalibration:
        return recalibrate_number(scores[:, 0], cohort, public_scores[:, 0], sums, prior.slope, counts)

    def vote_residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The scores have no scale yet, so the shard's labels are regressed on them first."""
        design = np.column_stack([scores[:, 1], np.ones(len(y))])
        y = y.clip(-REACH, REACH)
        fitted = design @ np.linalg.lstsq(design, y)[0]
        return np.outer(y - fitted, [-1, 1])

    def student_labels(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(scores)), scores[:, 1].astype(np.float32)

    def score_columns(self, scores: np.ndarray, recalibration: Recalibration | None) -> dict[str, np.ndarray]:
        assert recalibration
        return {"label": self.values(recalibration(scores[:, 1])).round(6)}

    def simulated_outputs(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The simulated model's R² is 0.3."""
        return (y.mean() + 0.3 * (y - y.mean()) + 0.46 * y.std() * rng.standard_normal(len(y)))[:, None]

    def assess(self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions) -> Assessment:
        predicted = self.values(outputs[:, 0])
        truth = self.unscaled(y)
        if len(truth) < 2 or not np.ptp(truth):
            return self._assessment({}, [], asked.noun)
        stride = math.ceil(len(truth) / numbers.MAX_POINTS)
        points = np.column_stack([predicted, truth])[::stride]
        return self._assessment(numbers.exact_keys(predicted, truth), points.tolist(), asked.noun)

    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        return held_out_means(outputs[:, 0], cohort, sums)

    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        return is_enough("r2", units / MARGIN, numbers.R2_NOISE / mu)

    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        figures = numbers.noisy_keys(counts, self.middle, self.step)
        if figures is None:
            return self._assessment({}, [], asked.noun).with_finding(TOO_FEW)
        points = self.values(np.array(counts["points"])).tolist()
        margins = Z * self.step * np.array(counts.get("point_errors", []))
        bars = [(x, (y - margin, y + margin)) for (x, y), margin in zip(points, margins, strict=False)]
        return self._assessment(figures, points, asked.noun, bars)

    def _assessment(
        self, figures: Mapping[str, Any], points: list[list[float]], noun: str, bars: Sequence[ErrorBar] = ()
    ) -> Assessment:
        """`points` pair a prediction with what was observed, and `bars` with that one's interval."""
        beats = figures["r2_interval"][0] > 0 if figures else None
        keys = {
            **numbers.NO_FIGURES,
            "label_range": self.identity(),
            **figures,
            "judged_by": "r2" if figures else None,
            "beats_baseline": beats,
            "findings": [numbers.failing(figures, noun)] if beats is False else [],
        }
        page = {"template": "number.html.jinja", "reach": np.inf, "points": points, "bars": bars}
        return Assessment(keys, page)

    def measures(self, reports: Sequence[Mapping[str, Any]]) -> list[str]:
        return ["r2", "mae"]

    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        fit = described(report, "r2", ".3f", rows)
        error = "{mae:.4g}, where always guessing the median gets {mae_baseline:.4g}".format(**report)
        fields = [(f"{noun} R²", fit), ("Mean absolute error", error)]
        if report.get("observed_mean") is not None:
            means = "{predicted_mean:.4g}, where {observed_mean:.4g} is observed".format(**report)
            fields.append(("Mean prediction", means))
        return fields

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray:
        """The points are in the label's own unit."""
        points = self.step * weights[:, 0]
        points[-1] += self.middle
        return points

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        digits = 6 - min(0, math.floor(math.log10(self.step)))
        return {"prediction": self.values(outputs[:, 0]).round(digits)}

    def predicted(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.values(outputs[:, 0])

    def estimator_score(self, y: "ArrayLike", predicted: np.ndarray, weights: "ArrayLike | None") -> float:
        """The score is R²."""
        from sklearn.metrics import r2_score

        return float(r2_score(y, predicted, sample_weight=weights))

    def onnx_output(self, graph: OnnxGraph[Tensor], outputs: Tensor) -> Tensor:
        values = graph.Add(graph.Mul(outputs, self.step), self.middle)
        return graph.Min(graph.Max(values, self.low), self.high)
