"""The interface of an outcome: all that differs between predicting a class, a risk, a number and a time.

A model computes *scores*, rows x `nb_outputs`. The outcome's `link` turns them into *outputs*, which for
classes are probabilities. *Labels* are the private or test values as a model is trained on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import Announce, Fields
from pipeline.outcomes.recalibration import Prior, Recalibration
from pipeline.outcomes.scores.intervals import Grouping
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.reading.base import Loaded
from pipeline.reading.encodings import Column
from pipeline.reading.follow_up import missed_follow_up
from pipeline.reading.options import Codes, ReadOptions

TOO_FEW = "Too few units were scored for their figures to show through the noise."
Counts = dict[str, Any]  # noisy sums over held-out units, as the ledger stores them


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
        return Assessment(self.keys | {"findings": [*self.keys["findings"], finding]}, self.page)


@dataclass(frozen=True, eq=False)
class ReportOptions:
    """What the user asked of an assessment."""

    noun: str = "model"  # what the findings call it
    groupings: Sequence[Grouping] = ()  # of the rows that are scored exactly
    cutoffs: Sequence[float] = ()


class Scale(NamedTuple):
    mean: float
    spread: float
    curve: Any = None  # whatever else an outcome learns of its labels beforehand


class LabelView(NamedTuple):
    """The labels of some rows as numbers, for measuring how much a column or a model says about them."""

    rows: np.ndarray
    values: np.ndarray  # those rows x 1, or x classes
    giveaway: float  # the share of their variance that no honest predictor explains by itself


def risk_column(time: float) -> str:
    return f"risk_{np.format_float_positional(time, trim='-')}"


class Outcome(ABC):
    """Each kind is a frozen dataclass."""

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
        """None if the description is of another kind."""

    def to_json(self) -> dict[str, Any]:
        return {"classes": self.classes, "label_range": None, "positive": None}

    @abstractmethod
    def identity(self) -> list[Any]:
        """Its part of a ledger's keys, which must never change."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    @abstractmethod
    def nb_outputs(self) -> int: ...

    @abstractmethod
    def check_flags(self, method: str, stated: Mapping[str, Any]) -> None:
        """Refuse the stated flags that make no sense for it."""

    def follow_up_warning(
        self, label: str, header: Collection[str], numbers: Mapping[str, np.ndarray], y: np.ndarray
    ) -> str | None:
        """Why the file seems to hold another kind of outcome than this, if it does.

        `header` names its other columns, and `numbers` has the private cells of those that are numbers.
        """
        return missed_follow_up(label, header, self.classes)

    # Labels.

    @abstractmethod
    def read(self, loaded: Loaded, source: LabelSource) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, by a fixed rule of that cell alone, and whether the row has one."""

    @abstractmethod
    def label_column(self, name: str) -> Column:
        """The label as a schema would state it."""

    @abstractmethod
    def dummy_labels(self, count: int) -> np.ndarray:
        """For trying a model out before anything is paid for."""

    @abstractmethod
    def label_summary(self, y: np.ndarray) -> tuple[str, str]:
        """A line of a dry run. It is private."""

    @abstractmethod
    def two_commonest(self, y: np.ndarray) -> tuple[int, int]:
        """The sizes of the two largest groups of rows that a model must tell apart. They are private."""

    @abstractmethod
    def label_views(self, y: np.ndarray) -> list[LabelView]:
        """The first is of all the rows, and is what a model's outputs should rank."""

    @abstractmethod
    def scarce_rows(self, rows: int, second_commonest: int) -> str:
        """In words, the rows whose number limits what can be learned."""

    # Models.

    @abstractmethod
    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        """Scores to outputs."""

    @abstractmethod
    def link(self, outputs: np.ndarray, smoothing: float) -> np.ndarray:
        """Outputs to scores. `smoothing` keeps a probability of exactly 0 finite."""

    @abstractmethod
    def bounded(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs with nothing infinite or missing, whatever a model made of an odd row."""

    @abstractmethod
    def narrowed(self, y: np.ndarray) -> tuple["Outcome", np.ndarray, np.ndarray]:
        """For a model of only what these labels show: its outcome, the outputs it has, and its labels."""

    @abstractmethod
    def least_squares_targets(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """What a ridge model fits, and the factor that turns its fitted values into scores."""

    @abstractmethod
    def estimator_outputs(self, estimator: Any, x: np.ndarray, present: np.ndarray) -> np.ndarray:
        """The outputs of a fitted scikit-learn-style estimator, which models those that are `present`."""

    @abstractmethod
    def check_scores_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse a user's torch module whose scores for one row have this shape."""

    # Newton steps and recalibration. Whatever takes `sums` learns of the private rows only through them.

    @abstractmethod
    def class_counts(self, cohort: Cohort, sums: NoisySums) -> ClassCounts: ...

    def label_scale(self, cohort: Cohort, counts: ClassCounts, sums: NoisySums) -> Scale:
        """Newton steps fit (label - mean) / spread."""
        return Scale(0, 1)

    @property
    def fitted_outputs(self) -> range:
        """Those whose weights Newton steps move."""
        return range(self.nb_outputs)

    @abstractmethod
    def residuals(self, scores: np.ndarray, y: np.ndarray, scale: Scale) -> np.ndarray:
        """Minus the gradient of each row's loss in its scores."""

    @abstractmethod
    def curvatures(self, scores: np.ndarray, lengths: np.ndarray, clip: float, scale: Scale) -> np.ndarray:
        """The expected second derivative of each row's loss in each score, once its gradient is clipped.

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
        """The recalibration that brings these scores closest to another model's outputs, on public rows."""

    def with_curves(self, curves: Any) -> Self:
        """With those of a `Recalibration`, which a release then stores as part of its outcome."""
        return self

    def refitted(self, scores: np.ndarray, y: np.ndarray) -> Recalibration:
        """The recalibration that fits these rows best, with no noise."""
        return self.matching(scores, self.least_squares_targets(y)[0].astype(np.float64))

    # PATE.

    @property
    def vote_names(self) -> tuple[str, ...]:
        return self.classes

    @property
    @abstractmethod
    def teacher_rows(self) -> tuple[int, int]:
        """The rows at which a teacher starts to learn, and the fewest that draw no warning."""

    @abstractmethod
    def counted_votes(self, outputs: np.ndarray, meaning: str, rng: np.random.Generator) -> np.ndarray:
        """One teacher's vote on each pool row, as an index into `vote_names`."""

    @abstractmethod
    def vote_scores(self, outputs: np.ndarray) -> np.ndarray:
        """One teacher's scores for a soft vote: pool rows x `vote_names`, each row adding up to 0."""

    @abstractmethod
    def vote_residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How the soft votes' scores so far err on one teacher's shard, in the shape of `vote_scores`."""

    @abstractmethod
    def student_labels(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pool rows and labels, from which any model learns what the soft votes' scores say."""

    @abstractmethod
    def score_columns(self, scores: np.ndarray, recalibration: Recalibration | None) -> dict[str, Any]:
        """The soft votes' columns of labels.csv."""

    # Judging a model.

    @abstractmethod
    def simulated_outputs(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Those of a fair model, from which a dry run forecasts how precise the figures will be."""

    @abstractmethod
    def assess(self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions) -> Assessment:
        """Exactly, on rows that need no protection. With no rows, every figure is None."""

    @abstractmethod
    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts: ...

    @abstractmethod
    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        """Whether so many held-out units, with so many of each label, would give a headline figure."""

    @abstractmethod
    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        """The same figures, from noisy counts of held-out units."""

    @abstractmethod
    def measures(self, reports: Sequence[Mapping[str, Any]]) -> list[str]:
        """The keys by which to compare the models of these reports, the one to judge by first."""

    @abstractmethod
    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        """A scored report's lines for the terminal. `rows` says what it was scored on."""

    # The release.

    def with_event(self, name: str) -> "Outcome":
        """With the class that --positive names as its event."""
        raise UserError(f"--positive is for two classes, not {self.noun}. Leave it out.")

    def with_usual_event(
        self, counts: Counts | None, y: np.ndarray, typical: Callable[[], np.ndarray]
    ) -> "Outcome":
        """With the rarer class as its event, if it needs one and has none.

        That is judged by held-out `counts`, or else by test labels, or else by the outputs on typical rows.
        """
        return self

    @property
    @abstractmethod
    def noun(self) -> str:
        """What it is, in two or three words."""

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """A linear model's columns of weights.csv. `weights` is (features, then the intercept) x scores."""
        return {}

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray | None:
        """The same weights as the points of one scorecard, where one says it all."""
        return None

    def tables(self) -> dict[str, dict[str, Any]]:
        """Any more CSV files of a release, by their names."""
        return {}

    def risks_at(self, outputs: np.ndarray, times: Sequence[float]) -> np.ndarray:
        """Rows x times."""
        raise UserError(f"--at is for a time to an event, and this model predicts {self.noun}. Leave it out.")

    @abstractmethod
    def predictions(self, outputs: np.ndarray) -> dict[str, Any]:
        """The columns that Predict writes."""

    def flagged(self, outputs: np.ndarray, cutoff: float) -> dict[str, Any]:
        """The columns that --cutoff adds or replaces."""
        raise UserError(
            f"--cutoff is for a model of two classes, and this has {len(self.classes) or 'none'}."
        )

    @abstractmethod
    def predicted(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """What an estimator's `predict` returns. `labels` are the user's own values for the classes."""

    @abstractmethod
    def estimator_score(self, y: Any, predicted: np.ndarray, weights: Any) -> float:
        """What an estimator's `score` returns."""

    # The same steps inside an ONNX graph, which is a `models.onnx.graph.Graph`.

    @abstractmethod
    def onnx_inverse_link(self, graph: Any, scores: Any, width: int) -> Any: ...

    @abstractmethod
    def onnx_link(self, graph: Any, outputs: Any, smoothing: float) -> Any: ...

    @property
    def onnx_width(self) -> int:
        return self.nb_outputs

    def onnx_output(self, graph: Any, outputs: Any) -> Any:
        return outputs
