"""The interface of an outcome: all that differs between predicting a class, a risk, a number and a time.

A model computes *scores*, rows x `nb_outputs`. The outcome's `inverse_link` turns them into *outputs*, which
for classes are probabilities. *Labels*, or `y`, are the private or test values as a model is trained on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import Announce, Fields
from pipeline.outcomes.recalibration import Curves, Prior, Recalibration
from pipeline.outcomes.scores.intervals import Grouping
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.reading.base import Loaded
from pipeline.reading.encodings import Column
from pipeline.reading.follow_up import missed_follow_up
from pipeline.reading.options import Codes, ReadOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TOO_FEW = "Too few units were scored for their figures to show through the noise."
Counts = dict[str, Any]  # noisy sums over held-out units, as the ledger's JSON stores them
Tensor = TypeVar("Tensor")


class OnnxGraph(Protocol[Tensor]):
    """What an outcome uses of `models.onnx.graph.Graph`, which this layer may not import."""

    def __getattr__(self, operator: str) -> Callable[..., Tensor]:
        """Return a function that adds the ONNX operator of this name to the graph."""

    def beside(self, values: list[Tensor]) -> Tensor:
        """Concatenate the columns of these tensors."""

    def blank_rows(self) -> Tensor:
        """Return zeros of shape rows x 1."""


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The settings that suit an outcome.

    They were chosen on validation rows, cut from the benchmarks' training data.
    """

    linear_model: str  # the usual teacher and student of a table
    teacher_params: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # by the teacher's name
    aggregator: str
    vote_powers: tuple[float, float]  # see `Projection`
    soft_vote_prior: Prior
    # Shares of a run's cost that go to recalibration: for a table or vectors, and for images.
    pate_recalibration: tuple[float, float]
    gradient_recalibration: tuple[float, float]
    # Learning rates of a linear model on features of length 1, and a cap on a client's for other models.
    sgd_rate: float
    client_rate: float
    highest_client_rate: float = np.inf
    has_intercept_on_images: bool  # in a ridge model


@dataclass(frozen=True, kw_only=True)
class LabelSource:
    """Where labels are being read from, and the flags that say how."""

    file: str
    column: str
    is_private: bool
    is_table: bool
    options: ReadOptions
    missing: Collection[str]
    missing_times: Collection[str]
    not_missing: Codes
    drop_unknown: bool
    others_censored: bool
    announce: Announce


@dataclass(frozen=True, eq=False)
class Assessment:
    """How good a model is: its keys of report.json, and what report.html draws beside them."""

    keys: dict[str, Any]
    page: dict[str, Any]

    def with_finding(self, finding: str) -> "Assessment":
        """Return a copy with one more sentence at the end of its findings."""
        return Assessment(self.keys | {"findings": [*self.keys["findings"], finding]}, self.page)


@dataclass(frozen=True, eq=False)
class ReportOptions:
    """What the user asked of an assessment."""

    noun: str = "model"  # what the findings call it
    groupings: Sequence[Grouping] = ()  # of the rows that are scored exactly
    cutoffs: Sequence[float] = ()


class Scale(NamedTuple):
    """The centre and spread of the labels, which Newton steps standardise them by."""

    mean: float
    spread: float
    life_table: "LifeTable | None" = None  # the baseline hazard of a time to an event


class LifeTable(NamedTuple):
    """A noisy estimate of the cumulative hazard, at each of `life_tables.KNOTS`."""

    hazards: np.ndarray
    deviations: np.ndarray  # of the hazards, from noise and chance
    event_share: float  # of the rows


class LabelView(NamedTuple):
    """The labels of some rows as numbers, for measuring how much a column or a model says about them."""

    rows: np.ndarray
    values: np.ndarray  # those rows x 1, or x classes
    giveaway: float  # the share of their variance that no honest predictor explains by itself


def risk_column(time: float) -> str:
    """Name the column that holds each row's risk of the event by this time, such as `risk_365`."""
    return f"risk_{np.format_float_positional(time, trim='-')}"


class Outcome(ABC):
    """A kind of label: how it is read, modelled, voted on, scored and released.

    Each kind is a frozen dataclass.
    """

    defaults: ClassVar[Defaults]
    estimator_type: ClassVar[str]  # as scikit-learn names it
    loss: ClassVar[str]  # a key of `models.learners.networks.LOSSES`
    votes: ClassVar[tuple[str, ...]] = ("class",)  # what a teacher's vote may mean, the usual one first
    has_event: ClassVar[bool] = False  # whether a model's use is to rank rows by one event's risk
    onnx_name: ClassVar[str]  # of an exported model's output
    constant_output: ClassVar[float]  # that of a model whose rows all had one label
    classes: tuple[str, ...]  # empty if the labels are not classes

    # What it is.

    @classmethod
    @abstractmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        """Build the outcome from its JSON description, or return None if that is of another kind."""

    def to_json(self) -> dict[str, Any]:
        """Describe the outcome for a release or a ledger's entry. Every kind has these three keys."""
        return {"classes": self.classes, "label_range": None, "positive": None}

    @abstractmethod
    def identity(self) -> Sequence[str | float]:
        """Return the outcome's part of a ledger's keys, which must never change."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What is predicted, as a phrase such as "a number from 0 to 40"."""

    @property
    @abstractmethod
    def nb_outputs(self) -> int:
        """The number of scores that a model gives each row."""

    @abstractmethod
    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        """Refuse the stated flags that make no sense for this outcome."""

    def follow_up_warning(
        self, label: str, header: Collection[str], numbers: Mapping[str, np.ndarray], y: np.ndarray
    ) -> str | None:
        """Return a warning if the file seems to hold another kind of outcome than this.

        `header` names its other columns, and `numbers` has the private cells of those that are numbers.
        """
        return missed_follow_up(label, header, self.classes)

    # Labels.

    @abstractmethod
    def read(self, loaded: Loaded, source: LabelSource) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's label, and a mask of the rows that have one.

        A label follows from its own row by a fixed rule, and never depends on other rows.
        """

    @abstractmethod
    def label_column(self, name: str) -> Column:
        """Return the label's column as a schema would state it."""

    @abstractmethod
    def dummy_labels(self, count: int) -> np.ndarray:
        """Return `count` labels for trying a model out before anything is paid for."""

    @abstractmethod
    def label_summary(self, y: np.ndarray) -> tuple[str, str]:
        """Return the heading and text of a dry run's line about the labels. The text is private."""

    @abstractmethod
    def two_commonest(self, y: np.ndarray) -> tuple[int, int]:
        """Return the private sizes of the two largest groups of rows that a model must tell apart."""

    @abstractmethod
    def label_views(self, y: np.ndarray) -> list[LabelView]:
        """Return the labels as numbers, in one or more ways.

        The first view covers all the rows, and is what a model's outputs should rank.
        """

    @abstractmethod
    def scarce_rows(self, rows: int, second_commonest: int) -> str:
        """Describe, for a message, the rows whose number limits what can be learned."""

    # Models.

    @abstractmethod
    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into outputs, rows x `nb_outputs`."""

    @abstractmethod
    def link(self, outputs: np.ndarray, smoothing: float) -> np.ndarray:
        """Turn outputs into scores. `smoothing` keeps the score of a probability of exactly 0 finite."""

    @abstractmethod
    def bounded(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs with nothing infinite or missing, whatever a model made of an odd row."""

    @abstractmethod
    def narrowed(self, y: np.ndarray) -> tuple["Outcome", np.ndarray, np.ndarray]:
        """Reduce the problem to what these labels show, such as the classes that occur in a shard.

        Returns the reduced outcome, the indices of the outputs that it models, and its labels.
        """

    @abstractmethod
    def least_squares_targets(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """Return a ridge model's targets, rows x `nb_outputs`, and the factor from its fit to scores."""

    @abstractmethod
    def estimator_outputs(self, estimator: Any, x: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return the outputs of a fitted scikit-learn-style estimator, rows x `nb_outputs`.

        `present` holds the indices of the outputs that it models.
        """

    @abstractmethod
    def check_scores_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse a user's torch module whose scores for one row have this shape."""

    # Newton steps and recalibration. Whatever takes `sums` learns of the private rows only through them.

    @abstractmethod
    def class_counts(self, cohort: Cohort, sums: NoisySums) -> ClassCounts:
        """Take a noisy count of the rows in each class. Labels that are not classes count as one class."""

    def label_scale(self, cohort: Cohort, counts: ClassCounts, sums: NoisySums) -> Scale:
        """Estimate the labels' scale. Newton steps then fit (label - mean) / spread."""
        return Scale(0, 1)

    @property
    def fitted_outputs(self) -> range:
        """The indices of the outputs whose weights Newton steps move."""
        return range(self.nb_outputs)

    @abstractmethod
    def residuals(self, scores: np.ndarray, y: np.ndarray, scale: Scale) -> np.ndarray:
        """Return minus the gradient of each row's loss in its scores, rows x `nb_outputs`."""

    @abstractmethod
    def curvatures(self, scores: np.ndarray, lengths: np.ndarray, clip: float, scale: Scale) -> np.ndarray:
        """Return the expected second derivative of each row's loss in each fitted score, after clipping.

        `lengths` is a column of the rows' lengths, in the coordinates where they are clipped.
        """

    @abstractmethod
    def recalibrate(
        self,
        scores: np.ndarray,
        cohort: Cohort,
        public_scores: np.ndarray,
        sums: NoisySums,
        prior: Prior,
        counts: ClassCounts | None = None,
    ) -> Recalibration:
        """Fit a slope and intercepts to the private rows. `counts` saves paying for them twice."""

    @abstractmethod
    def matching(self, scores: np.ndarray, outputs: np.ndarray) -> Recalibration:
        """Return the recalibration that brings these scores closest to another model's outputs.

        It adds no noise, so it is for public rows.
        """

    def with_curves(self, curves: Curves | None) -> Self:
        """Return the outcome with a `Recalibration`'s curves, which a release then stores as part of it."""
        return self

    def refitted(self, scores: np.ndarray, y: np.ndarray) -> Recalibration:
        """Return the recalibration that fits these rows best, with no noise."""
        targets, _ = self.least_squares_targets(y)
        return self.matching(scores, targets.astype(np.float64))

    # PATE.

    @property
    def vote_names(self) -> tuple[str, ...]:
        """The choices between which a teacher votes."""
        return self.classes

    @property
    @abstractmethod
    def teacher_rows(self) -> tuple[int, int]:
        """The number of rows at which a teacher starts to learn, and the fewest that draw no warning."""

    @abstractmethod
    def counted_votes(self, outputs: np.ndarray, meaning: str, rng: np.random.Generator) -> np.ndarray:
        """Return one teacher's vote on each pool row, as an index into `vote_names`.

        `meaning` is one of `votes`.
        """

    @abstractmethod
    def vote_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Return one teacher's scores for a soft vote: pool rows x `vote_names`, each row adding up to 0."""

    @abstractmethod
    def vote_residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the residuals of the soft votes' scores so far on one shard, shaped as `vote_scores`."""

    @abstractmethod
    def student_labels(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return indices of pool rows and their labels, which teach any model the soft votes' scores."""

    @abstractmethod
    def score_columns(self, scores: np.ndarray, recalibration: Recalibration | None) -> dict[str, np.ndarray]:
        """Return the soft votes' columns of labels.csv."""

    # Judging a model.

    @abstractmethod
    def simulated_outputs(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Simulate a fair model's outputs, from which a dry run forecasts the figures' precision."""

    @abstractmethod
    def assess(self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions) -> Assessment:
        """Score the outputs exactly, on rows that need no protection. With no rows, every figure is None."""

    @abstractmethod
    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        """Take the noisy sums over held-out units that `assess_counts` turns into figures."""

    @abstractmethod
    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        """Say whether so many held-out units, with so many of each label, would give a headline figure."""

    @abstractmethod
    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        """Estimate the figures of `assess` from the noisy counts of held-out units."""

    @abstractmethod
    def measures(self, reports: Sequence[Mapping[str, Any]]) -> list[str]:
        """Return the keys by which to compare the models of these reports, the one to judge by first."""

    @abstractmethod
    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        """Return a scored report's lines for the terminal. `rows` says what it was scored on."""

    # The release.

    def with_event(self, name: str) -> "Outcome":
        """Return the outcome with the class that --positive names as its event."""
        raise UserError(f"--positive is for two classes, not {self.noun}. Leave it out.")

    def with_usual_event(
        self, counts: Counts | None, y: np.ndarray, typical: Callable[[], np.ndarray]
    ) -> "Outcome":
        """Return the outcome with the rarer class as its event, if it needs one and has none.

        That is judged by held-out `counts`, or else by test labels, or else by the outputs on typical rows.
        """
        return self

    @property
    @abstractmethod
    def noun(self) -> str:
        """The kind of outcome, in two or three words."""

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return a linear model's columns of weights.csv.

        `weights` is (features, then the intercept) x scores.
        """
        return {}

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray | None:
        """Return a linear model's weights as the points of a scorecard, or None if one would not do."""
        return None

    def tables(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the columns of any more CSV files of a release, by the files' names."""
        return {}

    def risks_at(self, outputs: np.ndarray, times: Sequence[float]) -> np.ndarray:
        """Return each row's risk of the event by each time, rows x times."""
        raise UserError(f"--at is for a time to an event, and this model predicts {self.noun}. Leave it out.")

    @abstractmethod
    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns that Predict writes."""

    def flagged(self, outputs: np.ndarray, cutoff: float) -> dict[str, np.ndarray]:
        """Return the columns that --cutoff adds or replaces."""
        raise UserError(
            f"--cutoff is for a model of two classes, and this has {len(self.classes) or 'none'}."
        )

    @abstractmethod
    def predicted(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Compute an estimator's `predict`. `labels` are the user's own values for the classes."""

    @abstractmethod
    def estimator_score(self, y: "ArrayLike", predicted: np.ndarray, weights: "ArrayLike | None") -> float:
        """Compute an estimator's `score`, from the user's own labels and the result of `predicted`."""

    # The same steps inside an ONNX graph.

    @abstractmethod
    def onnx_inverse_link(self, graph: OnnxGraph[Tensor], scores: Tensor, width: int) -> Tensor:
        """Add `inverse_link` to the graph, for scores of shape rows x `width`."""

    @abstractmethod
    def onnx_link(self, graph: OnnxGraph[Tensor], outputs: Tensor, smoothing: float) -> Tensor:
        """Add `link` to the graph."""

    @property
    def onnx_width(self) -> int:
        """The number of columns that `onnx_output` gives."""
        return self.nb_outputs

    def onnx_output(self, graph: OnnxGraph[Tensor], outputs: Tensor) -> Tensor:
        """Turn a model's outputs into what the exported model returns."""
        return outputs
