"""A time to an event, which may be censored, modelled by proportional hazards up to a public horizon.

A score is a row's log hazard against the baseline. `FollowUp` says how one label holds a time and a status.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import Fields
from pipeline.outcomes.base import (
    TOO_FEW,
    Assessment,
    Counts,
    LabelSource,
    LabelView,
    OnnxGraph,
    Outcome,
    ReportOptions,
    Scale,
    Tensor,
    risk_column,
)
from pipeline.outcomes.life_tables import KNOTS, FollowUp, event_chances, life_table, recalibrate_hazards
from pipeline.outcomes.number import Number
from pipeline.outcomes.number_sums import REACH, NoisyMeans
from pipeline.outcomes.one_score import OneScore
from pipeline.outcomes.recalibration import Curves, Prior, Recalibration
from pipeline.outcomes.scores import survival as exact
from pipeline.outcomes.scores.intervals import MARGIN, Grouping, Z, described, is_enough, keyed
from pipeline.outcomes.scores.numbers import NO_FIGURES
from pipeline.outcomes.scores.verdict import USEFUL_AUROC, drift
from pipeline.outcomes.survival_counts import counted_keys, survival_counts
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort, Partition
from pipeline.reading import follow_up
from pipeline.reading.base import Loaded
from pipeline.reading.encodings import Column
from pipeline.reading.options import fold_value

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FIRST_TABLE_SHARE = 0.06  # of the Newton steps' cost
RESIDUAL_UNIT = 0.7  # so Newton steps clip a residual sooner than a risk's, since it has no lower bound
COUNTS_SHARE = 0.04  # of a recalibration's cost, for counting the rows
LONGEST = 1e6  # of a time, in horizons
MAX_SCORE = 30  # so that a relative hazard is finite
SECONDS_A_DAY = 86_400
FEWEST_WITHIN = 0.05  # of the events, that must fall within the horizon
FEWEST_FOLLOWED = 0.02  # of the rows, that must reach the horizon to draw no warning
MECHANISM_FLAGS = {"threshold", "sigma1", "sigma2", "lap_scale", "queries", "max_answers"}


@dataclass(frozen=True)
class Survival(OneScore):
    """A time to an event, whose risk is predicted up to `horizon`.

    >>> Survival(horizon=10).risks_at(np.log([[1.0], [2.0]]), [5, 10]).round(2).tolist()
    [[0.39, 0.63], [0.63, 0.86]]
    """

    horizon: float
    event: str | None = None  # the label's value for it, unless that is 1, true or yes
    time: str | None = None  # its column's name
    # At each knot: the baseline's cumulative hazard, and the private rows' own with its deviation.
    curves: Curves | None = dataclasses.field(default=None, repr=False)

    defaults: ClassVar = dataclasses.replace(
        Number.defaults,
        teacher_params={"ridge": {"alpha": 1.0}},
        aggregator="confident-gnmax",
        pate_recalibration=(0.2, 0.2),
        gradient_recalibration=(0.25, 0.25),
        client_rate=3.0,
    )
    onnx_width = 2
    loss = "hazard"
    noun = "a time to an event"
    has_event = True
    teacher_rows = (2, 10)

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        return cls(**described["survival"]) if described.get("survival") else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"survival": dataclasses.asdict(self)}

    def identity(self) -> list[str | float]:
        return ["survival", self.horizon, self._event_code]

    @property
    def _event_code(self) -> str:
        """The event's value, in one spelling however the user wrote it."""
        event = self.event or "1"
        return follow_up.DIGITS.get(event, event)

    @property
    def description(self) -> str:
        return f"the time to an event, up to {self.horizon:g}"

    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        states_mechanism = method == "pate" and not MECHANISM_FLAGS.isdisjoint(stated)
        if (states_mechanism and "calibration_share" not in stated) or stated.get("calibration_share") == 0:
            raise UserError(
                "A time to an event needs some --calibration-share, such as 0.2, for its baseline."
            )
        refused = {
            "cutoffs": stated.get("cutoffs"),
            "vote": stated.get("vote") == "class",
            "partition": stated.get("partition") == "label-skew",
            "student-rows": "student_rows" in stated,
        }
        for name, is_given in refused.items():
            if is_given:
                raise UserError(f"That --{name} is for classes, not a time to an event. Leave it out.")

    def follow_up_warning(
        self, label: str, header: Collection[str], numbers: Mapping[str, np.ndarray], y: np.ndarray
    ) -> str | None:
        return follow_up.late_entry(header, numbers, FollowUp.of(y, until=math.inf).times * self.horizon)

    def read(self, loaded: Loaded, source: LabelSource) -> tuple[np.ndarray, np.ndarray]:
        from pipeline.reading.quantities import label_values

        name = self.time or "time"
        events = follow_up.statuses(
            loaded, source.column, self.event, source.missing, others_censored=source.others_censored
        )
        written = follow_up.as_labels(loaded, name)

        def read_times(*, drop_unknown: bool) -> np.ndarray:
            return label_values(
                written,
                name,
                math.inf,
                source.options,
                source.missing_times,
                drop_unknown=drop_unknown,
                noun="time",
            )

        times = read_times(drop_unknown=True)
        follow_up.check_nobody_is_lost(times, events, name, source.column, source.file)
        follow_up.check_no_code_for_missing(times, name, source.file, source.not_missing, source.is_private)
        if np.isnan(times).any() and not source.drop_unknown:
            read_times(drop_unknown=False)  # which raises an error that names the first such cell

        is_known = (times >= 0) & ~np.isnan(events)
        if not (is_known.all() or source.drop_unknown):
            row = int(is_known.argmin())
            fault = "time is negative" if times[row] < 0 else "status is blank"
            raise UserError(
                f"The {fault} in {loaded.place(row)}. Correct it, or leave such rows out with "
                "--drop-unknown-labels."
            )
        # A time is read in 32 bits, so the horizon is too, or one that equals it might fall on either side.
        shares = (np.where(is_known, times, 0) / np.float32(self.horizon)).clip(max=LONGEST)
        if source.is_private:
            self._check_horizon(shares[is_known], events[is_known] == 1, source)
        return ((1 + shares) * np.where(events == 1, 1, -1)).astype(np.float32), is_known

    def _check_horizon(self, times: np.ndarray, events: np.ndarray, source: LabelSource) -> None:
        """Refuse a horizon that seems to be in another unit than the times, which are shares of it."""
        unit = f"Give --horizon in the unit of the column {self.time!r}."
        if events.any() and np.mean(times[events] <= 1) < FEWEST_WITHIN:
            if np.median(times) > SECONDS_A_DAY / 100:
                unit += (
                    " A duration, such as '349 days', is read as seconds, so for "
                    f"{self.horizon:g} days give --horizon {self.horizon * SECONDS_A_DAY:.0f}."
                )
            raise UserError(
                f"Nearly no event in {source.file} falls within the horizon of {self.horizon:g}. {unit}"
            )
        if times.max(initial=0) < 0.5:
            raise UserError(
                f"Nobody in {source.file} is followed for even half the horizon of {self.horizon:g}. {unit}"
            )
        if np.mean(times >= 1) < FEWEST_FOLLOWED:
            source.announce(
                "Warning: few rows (private) are followed to the horizon, so its risks will be unsure."
            )

    def label_column(self, name: str) -> Column:
        if self.event:
            return Column(name, "category", (self.event,))
        return Column(name, "category", tuple(sorted({"0", "1", *follow_up.DIGITS})))

    def dummy_labels(self, count: int) -> np.ndarray:
        signs = 1 - np.arange(count) % 2 * 2  # every second row is censored
        return (np.linspace(1, 2.2, count) * signs).astype(np.float32)

    def label_summary(self, y: np.ndarray) -> tuple[str, str]:
        times, events = FollowUp.of(y)
        return "Events (private)", (
            f"{events.mean():.1%} have the event ({self.event or 1}) within {self.horizon:g}, and "
            f"{np.mean(~events & (times < 1)):.1%} are censored before then"
        )

    def two_commonest(self, y: np.ndarray) -> tuple[int, int]:
        """Where most rows have an event, the earlier half is still to be told from the later."""
        events = min(int(FollowUp.of(y).events.sum()), len(y) // 2)
        return len(y) - events, events

    def label_views(self, y: np.ndarray) -> list[LabelView]:
        """The views are the martingale residuals, whether there is an event, and the order of the events."""
        times, events = FollowUp.of(y, until=math.inf)
        everyone = np.arange(len(y))
        cases = np.flatnonzero(events)
        order = np.searchsorted(np.sort(times[cases]), times[cases]) / max(1, len(cases))
        return [
            LabelView(everyone, exact.martingale_residuals(*FollowUp.of(y))[:, None], giveaway=0.98),
            LabelView(everyone, events[:, None].astype(np.float64), giveaway=0.92),
            LabelView(cases, order[:, None], giveaway=0.98),
        ]

    def scarce_rows(self, rows: int, second_commonest: int) -> str:
        return f"the {second_commonest:,} events within the horizon"

    def narrowed(self, y: np.ndarray) -> tuple[Outcome, np.ndarray, np.ndarray]:
        """Regressing the martingale residuals is the first step of Cox's fit. Any regressor can take it."""
        residuals = exact.martingale_residuals(*FollowUp.of(y)).astype(np.float32)
        return Number(-REACH, REACH), np.arange(1), residuals

    def label_scale(self, cohort: Cohort, counts: ClassCounts, sums: NoisySums) -> Scale:
        return Scale(0, 1, life_table(NoisyMeans(cohort, counts), sums, FIRST_TABLE_SHARE))

    def residuals(self, scores: np.ndarray, y: np.ndarray, scale: Scale) -> np.ndarray:
        """A residual is the event, less the cumulative hazard that the row went through."""
        assert scale.life_table is not None
        times, events = FollowUp.of(y)
        baseline = np.interp(times, KNOTS, scale.life_table.hazards)
        expected = baseline * np.exp(scores[:, 0].clip(max=MAX_SCORE))
        return (events - expected)[:, None] / RESIDUAL_UNIT

    def curvatures(self, scores: np.ndarray, lengths: np.ndarray, clip: float, scale: Scale) -> np.ndarray:
        """The expected cumulative hazard of a row is its chance of an event."""
        assert scale.life_table is not None
        chances = event_chances(np.exp(scores.clip(-MAX_SCORE, MAX_SCORE)), scale.life_table.event_share)
        return min(1.0, clip) * chances.clip(min=1e-5) / RESIDUAL_UNIT

    def recalibrate(
        self,
        scores: np.ndarray,
        cohort: Cohort,
        public_scores: np.ndarray,
        sums: NoisySums,
        prior: Prior,
        counts: ClassCounts | None = None,
    ) -> Recalibration:
        means = NoisyMeans(cohort, counts or ClassCounts.taken(cohort, sums.part(COUNTS_SHARE)))
        return recalibrate_hazards(scores[:, 0], means, public_scores[:, 0], sums, prior.slope)

    def with_curves(self, curves: Curves | None) -> Self:
        return dataclasses.replace(self, curves=curves)

    def matching(self, scores: np.ndarray, outputs: np.ndarray) -> Recalibration:
        return dataclasses.replace(super().matching(scores, outputs), curves=self.curves)

    def refitted(self, scores: np.ndarray, y: np.ndarray) -> Recalibration:
        cohort = Cohort(Partition(np.arange(len(y)), np.arange(len(y) + 1)), y, has_groups=False)
        means = NoisyMeans(cohort, ClassCounts(1, np.array([len(y)]), 1))
        sums = NoisySums(1e6, NoiseSource.none())
        return recalibrate_hazards(scores[:, 0], means, scores[:, 0], sums, 1.0, steps=8)

    def vote_residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        number, _, residuals = self.narrowed(y)
        return number.vote_residuals(scores, residuals)

    def student_labels(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Everyone has an event within the horizon, and the riskier the sooner."""
        ranks = np.searchsorted(np.sort(scores[:, 1]), scores[:, 1]) / len(scores)
        return np.arange(len(scores)), (2 - ranks).astype(np.float32)

    def score_columns(self, scores: np.ndarray, recalibration: Recalibration | None) -> dict[str, np.ndarray]:
        assert recalibration
        recalibrated = self.with_curves(recalibration.curves)
        return {"risk": recalibrated._risks(recalibration(scores[:, 1:])).round(6)}

    def simulated_outputs(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        events = FollowUp.of(y).events
        return (events + rng.standard_normal(len(y)) + np.log(events.mean() + 1e-3) - 0.7)[:, None]

    def assess(self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions) -> Assessment:
        times, events = FollowUp.of(y, until=math.inf)
        if not (events.any() and times[events].min() < times.max()):
            return self._assessment({}, asked.noun)
        shown = np.linspace(0, min(1, times.max()), exact.CURVE_POINTS + 1)
        figures = exact.survival_keys(self._risks(outputs), outputs[:, 0], times, events, asked.groupings)
        curve = exact.curve_keys(shown * self.horizon, exact.kaplan_meier(times, events, shown))
        figures |= {"scored_on": "test", "scored_rows": len(y), "scored_curve": curve}
        return self._assessment(figures, asked.noun)

    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        return survival_counts(self._risks(self.bounded(outputs)), cohort, groupings, sums)

    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        """A survey cannot tell which events come within the horizon, so two in three are taken to."""
        events = sum(
            size for name, size in classes.items() if follow_up.DIGITS.get(name, name) == self._event_code
        )
        return is_enough("c_index", events * 2 / 3 / MARGIN, 5 / mu)

    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        counted = counted_keys(counts)
        if counted is None:
            return self._assessment({}, asked.noun).with_finding(TOO_FEW)
        figures, survival = counted
        figures |= {"scored_on": "holdout", "scored_curve": exact.curve_keys(self.times, survival)}
        return self._assessment(figures, asked.noun)

    def _assessment(self, figures: Mapping[str, object], noun: str) -> Assessment:
        """Fill in the figures that are missing, and add the verdict."""
        keys: dict[str, Any] = {**NO_FIGURES, **keyed(c_index=None), "scored_curve": None, **figures}
        findings = drift(keys, noun)
        beats = None
        if figures:
            low, high = keys["c_index_interval"] or (0, 1)
            beats = low > 0.5
            if not beats and high >= USEFUL_AUROC:
                findings.insert(0, f"Too few events were scored to judge the {noun}.")
            elif not beats:
                ranking = f"The {noun}'s ranking (C {keys['c_index']:.3f})"
                findings.insert(0, f"{ranking} is, allowing for chance, no better than a coin toss.")
        rate = keys["observed_rate"]
        keys |= {
            "horizon": self.horizon,
            "event": self.event,
            "kaplan_meier": self._private_rows_curve(),
            "brier_baseline": None if rate is None else rate * (1 - rate),
            "judged_by": "c_index" if figures else None,
            "beats_baseline": beats,
            "findings": findings,
        }
        return Assessment(keys, {"template": "survival.html.jinja", "reach": 10})

    def _private_rows_curve(self) -> list[dict[str, object]] | None:
        """Return the survival curve, with 95% limits, that recalibration found. It is None before that."""
        if not self.curves:
            return None
        _, hazards, deviations = np.array(self.curves)
        survival = np.exp(-(hazards + np.outer([0, Z, -Z], deviations)).clip(min=0))
        return exact.curve_keys(self.times, np.minimum.accumulate(survival, axis=1))

    def measures(self, reports: Sequence[Mapping[str, Any]]) -> list[str]:
        return ["c_index", "auroc", "brier"]

    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        by = f"by {self.horizon:g}"
        return [
            (f"{noun} C", described(report, "c_index", ".3f", rows)),
            (f"AUROC {by}", described(report, "auroc", ".3f")),
            (f"Brier score {by}", described(report, "brier", ".4f")),
            (f"Mean risk {by}", described(report, "predicted_rate", ".1%")),
            ("Kaplan-Meier risk", described(report, "observed_rate", ".1%")),
        ]

    def with_event(self, name: str) -> Self:
        return dataclasses.replace(self, event=fold_value(name))

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {"log_hazard_ratio": weights[:, 0]}

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray:
        return weights[:, 0]

    @property
    def times(self) -> np.ndarray:
        """The times between which the baseline hazard is constant, in the user's unit."""
        return KNOTS * self.horizon

    @property
    def _baseline(self) -> np.ndarray:
        """The cumulative baseline hazard at each of `times`. Until recalibration, the hazard is constant."""
        return np.array(self.curves[0]) if self.curves else KNOTS

    def tables(self) -> dict[str, dict[str, np.ndarray]]:
        hazards = {"cumulative_hazard": self._baseline.round(9), "survival": np.exp(-self._baseline).round(9)}
        return {"baseline_survival.csv": {"time": self.times, **hazards}}

    def risks_at(self, outputs: np.ndarray, times: Sequence[float]) -> np.ndarray:
        for time in times:
            if not 0 <= time <= self.horizon:
                raise UserError(
                    f"This model predicts from time 0 to its horizon of {self.horizon:g}, "
                    f"and not at {time:g}."
                )
        relative_hazards = np.exp(outputs.clip(max=MAX_SCORE))
        return -np.expm1(-relative_hazards * np.interp(times, self.times, self._baseline))

    def _risks(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's risk of the event by the horizon."""
        return self.risks_at(outputs, [self.horizon])[:, 0]

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """The columns are the score, which still ranks rows whose risks all round to 1, and the risk."""
        return {
            "prediction": outputs[:, 0].round(6),
            risk_column(self.horizon): self._risks(outputs).round(6),
        }

    def flagged(self, outputs: np.ndarray, cutoff: float) -> dict[str, np.ndarray]:
        return self.predictions(outputs) | {"flagged": (self._risks(outputs).round(6) >= cutoff).astype(int)}

    def predicted(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def estimator_score(self, y: "ArrayLike", predicted: np.ndarray, weights: "ArrayLike | None") -> float:
        """The score is Harrell's C."""
        if weights is not None:
            raise UserError("Harrell's C takes no sample_weight. Leave it out.")
        (status, statuses), (_, times) = follow_up.two_columns(y, None, self.time)
        loaded = Loaded(predicted, str, list(map(str, statuses)))
        events = follow_up.statuses(loaded, status or "", self.event, (), others_censored=False) == 1
        estimate = None
        if events.any():
            estimate = exact.concordance(np.asarray(times, float), events, predicted)
        if estimate is None:
            raise UserError("No event comes before another row's time, so these rows cannot be scored.")
        return estimate[0]

    def onnx_output(self, graph: OnnxGraph[Tensor], outputs: Tensor) -> Tensor:
        alive = graph.Exp(graph.Mul(graph.Exp(outputs), -float(self._baseline[-1])))
        return graph.beside([outputs, graph.Sub(1.0, alive)])
