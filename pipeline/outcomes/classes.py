"""A label that is one of several classes. Scores are logits, and outputs are probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import Fields, first_few
from pipeline.outcomes import class_recalibration, holdout_counts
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
from pipeline.outcomes.recalibration import LOOSE_PRIOR, Prior, Recalibration, softmax
from pipeline.outcomes.scores.classes import UNSCORED, score
from pipeline.outcomes.scores.intervals import MARGIN, Grouping, described, is_enough, is_too_few
from pipeline.outcomes.scores.noisy import many_class_keys
from pipeline.outcomes.scores.risks import NO_RISKS
from pipeline.outcomes.scores.verdict import verdict
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.reading.base import Loaded
from pipeline.reading.classes import UNKNOWN, match_labels, quantity_advice
from pipeline.reading.encodings import Column
from pipeline.reading.options import fold_value

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MIN_SHARD_ROWS = 20
VOTE_SMOOTHING = 0.5  # of a class's mean probability, so that a tree's exact 0 does not decide its vote
CAUTION = 1.3  # the factor by which `curvatures` are overstated
MAX_LOG_ODDS = 10  # that a scorecard's plots show
MAX_TABLE_CLASSES = 12  # with more, the confusion matrix is drawn as a picture
LISTED_MISTAKES = 15


def rows_needed(nb_classes: int) -> int:
    """Return the fewest rows from which a teacher can be expected to learn anything."""
    return max(MIN_SHARD_ROWS, 2 * nb_classes)


@dataclass(frozen=True)
class Classes(Outcome):
    """A label that is one of `classes`, and is held as its index among them.

    >>> Classes(("cat", "dog", "fox")).inverse_link(np.log([[1.0, 1.0, 2.0]]))
    array([[0.25, 0.25, 0.5 ]])
    """

    classes: tuple[str, ...]

    defaults: ClassVar = Defaults(
        linear_model="logistic",
        aggregator="confident-gnmax",
        vote_powers=(0.75, 0.25),
        soft_vote_prior=LOOSE_PRIOR,
        pate_recalibration=(0.08, 0.0),  # on images it would take a second student, and every row's features
        gradient_recalibration=(0.08, 0.03),
        sgd_rate=0.22,
        client_rate=18.0,
        has_intercept_on_images=False,  # it would mostly fit the chance shares of classes in a small shard
    )
    estimator_type = "classifier"
    loss = "cross-entropy"
    onnx_name = "probabilities"
    constant_output = 1.0

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        return cls(tuple(described["classes"])) if len(described["classes"]) > 1 else None

    def identity(self) -> list[str]:
        return list(map(fold_value, self.classes))

    @property
    def description(self) -> str:
        return " or ".join(self.classes)

    @property
    def noun(self) -> str:
        return f"{len(self.classes):,} classes"

    @property
    def nb_outputs(self) -> int:
        return len(self.classes)

    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        if stated.get("vote", "class") not in self.votes:
            raise UserError(f"--vote risk is for two classes, and there are {self.nb_outputs}. Leave it out.")
        for name in ("subgroups", "cutoffs"):
            if stated.get(name):
                raise UserError(f"--{name} is for a table with two classes. Leave it out.")

    def read(self, loaded: Loaded, source: LabelSource) -> tuple[np.ndarray, np.ndarray]:
        try:
            y = match_labels(
                loaded, self.classes, drop_unknown=source.drop_unknown, is_private=source.is_private
            )
        except UserError as error:
            if quantity_advice(set(loaded.labels or ()), is_table=source.is_table) is None:
                raise
            # The advice's own range is left out, since it may come from private labels.
            advice = (
                "The label looks like a quantity. To predict it as a number, give --label-range LOW,HIGH."
            )
            raise UserError(f"{advice}\n{str(error).splitlines()[0]}") from None
        return y, y != UNKNOWN

    def label_column(self, name: str) -> Column:
        return Column(name, "category", tuple(sorted(self.identity())))

    def dummy_labels(self, count: int) -> np.ndarray:
        return np.arange(count) % self.nb_outputs

    def label_summary(self, y: np.ndarray) -> tuple[str, str]:
        sizes = zip(self.classes, np.bincount(y, minlength=self.nb_outputs), strict=True)
        return "Classes (private)", first_few([f"{name} {size / len(y):.1%}" for name, size in sizes])

    def two_commonest(self, y: np.ndarray) -> tuple[int, int]:
        *_, second, first = np.sort(np.bincount(y, minlength=2)).tolist()
        return first, second

    def label_views(self, y: np.ndarray) -> list[LabelView]:
        return [LabelView(np.arange(len(y)), np.eye(self.nb_outputs)[y], giveaway=0.92)]

    def scarce_rows(self, rows: int, second_commonest: int) -> str:
        return f"the {second_commonest:,} rows of the second commonest class"

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        """A model of two classes may give one score, the second class's log-odds."""
        scores = np.asarray(scores, dtype=np.float64).reshape(len(scores), -1)
        if scores.shape[1] == 1:
            scores = np.hstack([0 * scores, scores])
        return softmax(scores)

    def link(self, outputs: np.ndarray, smoothing: float) -> np.ndarray:
        return np.log(outputs + smoothing)

    def bounded(self, outputs: np.ndarray) -> np.ndarray:
        return np.nan_to_num(outputs, nan=1 / self.nb_outputs).clip(0, 1)

    def narrowed(self, y: np.ndarray) -> tuple[Outcome, np.ndarray, np.ndarray]:
        present, renumbered = np.unique(y, return_inverse=True)
        return Classes(tuple(self.classes[index] for index in present)), present, renumbered

    def least_squares_targets(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        """The targets are one-hot labels. The factor makes a fitted value of 1 a probability near 0.98."""
        return np.eye(self.nb_outputs, dtype=np.float32)[y], 4 + math.log(self.nb_outputs - 1)

    def estimator_outputs(self, estimator: Any, x: np.ndarray, present: np.ndarray) -> np.ndarray:
        outputs = np.zeros((len(x), self.nb_outputs))
        if hasattr(estimator, "predict_proba"):
            outputs[:, present] = estimator.predict_proba(x)
        elif hasattr(estimator, "decision_function"):
            outputs[:, present] = self.inverse_link(estimator.decision_function(x))
        else:
            predicted = np.asarray(estimator.predict(x)).reshape(len(x))
            if not np.isin(predicted, np.arange(len(present))).all():
                raise ValueError("predict() must return one of the classes that fit() was given")
            outputs[np.arange(len(x)), present[predicted.astype(np.int64)]] = 1
        return outputs

    def check_scores_shape(self, shape: tuple[int, ...]) -> None:
        is_log_odds = self.nb_outputs == 2 and shape in ((), (1,))
        if shape != (self.nb_outputs,) and not is_log_odds:
            raise UserError(
                f"The torch module gives scores of shape {shape} for a row, but there are {self.noun}."
            )

    def class_counts(self, cohort: Cohort, sums: NoisySums) -> ClassCounts:
        return ClassCounts.taken(cohort, sums, cohort.y, self.nb_outputs)

    def residuals(self, scores: np.ndarray, y: np.ndarray, scale: Scale) -> np.ndarray:
        """A residual is the one-hot label less the probabilities, as for any cross-entropy."""
        errors = -softmax(scores)
        errors[np.arange(len(errors)), y] += 1
        return errors

    def curvatures(self, scores: np.ndarray, lengths: np.ndarray, clip: float, scale: Scale) -> np.ndarray:
        """The curvature is p (1 - p), times the share of the gradient that the clip keeps.

        That share depends on the row's label, so it is averaged over the labels that the model expects. The
        result is overstated by `CAUTION`, since a step too long costs more than one too short.
        """
        chances = softmax(scores)
        fitted = self.fitted_outputs
        # The squared length of the residual, if the label is each class in turn.
        squares = (chances[:, fitted] ** 2).sum(axis=1, keepdims=True)
        squares = squares + np.where(np.isin(np.arange(self.nb_outputs), fitted), 1 - 2 * chances, 0)
        kept = np.minimum(1, clip / (np.sqrt(squares.clip(min=1e-12)) * lengths))
        kept_otherwise = (chances * kept).sum(axis=1, keepdims=True) - chances * kept
        kept_otherwise /= (1 - chances).clip(min=1e-9)
        parts = chances * (1 - chances) * ((1 - chances) * kept + chances * kept_otherwise)
        return CAUTION * parts[:, fitted].clip(min=1e-5)

    def recalibrate(
        self,
        scores: np.ndarray,
        cohort: Cohort,
        public_scores: np.ndarray,
        sums: NoisySums,
        prior: Prior,
        counts: ClassCounts | None = None,
    ) -> Recalibration:
        counts = counts or self.class_counts(cohort, sums.part(class_recalibration.COUNTS_SHARE))
        return class_recalibration.recalibrate(scores, cohort, public_scores, sums, prior, counts)

    def matching(self, scores: np.ndarray, outputs: np.ndarray) -> Recalibration:
        return class_recalibration.matching(scores, outputs)

    @property
    def teacher_rows(self) -> tuple[int, int]:
        return self.nb_outputs, rows_needed(self.nb_outputs)

    def counted_votes(self, outputs: np.ndarray, meaning: str, rng: np.random.Generator) -> np.ndarray:
        return outputs.argmax(axis=1)

    def vote_scores(self, outputs: np.ndarray) -> np.ndarray:
        scores = np.log(outputs + VOTE_SMOOTHING * outputs.mean(axis=0) + 1e-12)
        return scores - scores.mean(axis=1, keepdims=True)

    def vote_residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.residuals(scores, y, Scale(0, 1))

    def student_labels(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(scores)), scores.argmax(axis=1)

    def score_columns(self, scores: np.ndarray, recalibration: Recalibration | None) -> dict[str, np.ndarray]:
        return {f"score_{name}": scores[:, index].round(6) for index, name in enumerate(self.classes)}

    def simulated_outputs(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw normal scores, and weigh them by Bayes' rule. With two classes the AUROC is 0.8."""
        gap = 0.84 * math.log2(self.nb_outputs)
        shares = np.bincount(y, minlength=self.nb_outputs) + 0.5
        signals = rng.standard_normal((len(y), self.nb_outputs)) + gap * np.eye(self.nb_outputs)[y]
        return softmax(gap * signals + np.log(shares))

    def assess(self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions) -> Assessment:
        confusion = np.zeros((self.nb_outputs, self.nb_outputs), dtype=np.int64)
        np.add.at(confusion, (y, outputs.argmax(axis=1)), 1)
        figures, page = self._more_figures(outputs, y, asked)
        figures = score(outputs, y, self.classes) | figures
        page = confusion_page(confusion) | page
        return self._assessment(figures, "test", confusion.sum(axis=1), asked.noun, page)

    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        probabilities = self.bounded(outputs)
        counter = holdout_counts.Counter.of(cohort, sums)
        return holdout_counts.by_class(probabilities, counter, sums)

    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        return is_enough("accuracy", units / MARGIN, 2.2 * math.sqrt(self.nb_outputs) / mu)

    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        sizes = np.array(counts["by_class"]["table"])[:, :2].sum(axis=1).clip(min=0).round().astype(np.int64)
        return self._assessment(many_class_keys(counts, self.classes), "holdout", sizes, asked.noun, {})

    def measures(self, reports: Sequence[Mapping[str, Any]]) -> list[str]:
        if any(report["judged_by"] == "auroc" for report in reports):  # the event is rare
            return ["auroc", "brier", "accuracy"]
        return ["accuracy", "auroc", "brier"]

    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        accuracy = described(report, "accuracy", ".1%", rows)
        others = []
        if report["balanced_accuracy"] is not None:
            others.append(f"balanced accuracy {report['balanced_accuracy']:.1%}")
        others.append(f"majority baseline {report['majority_baseline']:.1%}")
        if not is_too_few("auroc", report["auroc_interval"], report["scored_on"]):
            others.append(f"AUROC {report['auroc']:.3f}")
        return [(f"{noun} accuracy", accuracy), ("", ", ".join(others))]

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The columns hold each class's log-odds against the first."""
        log_odds = weights if weights.shape[1] == 1 else weights[:, 1:] - weights[:, :1]
        return {f"log_odds_{name}": log_odds[:, index] for index, name in enumerate(self.classes[1:])}

    def predictions(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "prediction": self.predicted(outputs, np.array(self.classes, object)),
            **{f"probability_{name}": outputs[:, index].round(6) for index, name in enumerate(self.classes)},
        }

    def predicted(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return labels[outputs.argmax(axis=1)]

    def estimator_score(self, y: "ArrayLike", predicted: np.ndarray, weights: "ArrayLike | None") -> float:
        """The score is accuracy. Labels are compared as they are in files, so 1 is the class "1"."""
        guesses = _folded(predicted)
        truth = _folded(y)
        if unknown := set(truth.tolist()) - set(self.identity()):
            raise UserError(
                f"The label {min(unknown)!r} is not among the classes ({', '.join(self.classes)})."
            )
        sample_weights = None if weights is None else np.asanyarray(weights)
        return float(np.average(guesses == truth, weights=sample_weights))

    def onnx_inverse_link(self, graph: OnnxGraph[Tensor], scores: Tensor, width: int) -> Tensor:
        if width == 1:
            scores = graph.beside([graph.blank_rows(), scores])
        return graph.Softmax(scores)

    def onnx_link(self, graph: OnnxGraph[Tensor], outputs: Tensor, smoothing: float) -> Tensor:
        return graph.Log(graph.Add(outputs, smoothing))

    def _more_figures(
        self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions
    ) -> tuple[dict[str, object], dict[str, object]]:
        """Return the keys of the report, and the parts of its page, that a subclass adds for test rows."""
        return {}, {}

    def _assessment(
        self,
        figures: dict[str, object],
        scored_on: str,
        sizes: np.ndarray,
        noun: str,
        page: dict[str, object],
    ) -> Assessment:
        """Fill in the figures that are missing, and add the verdict. `sizes` counts each class's rows."""
        is_scored = figures.get("accuracy") is not None
        figures = {"positive": None, **UNSCORED, **NO_RISKS, **figures}
        keys = {
            "scored_on": scored_on if is_scored else None,
            "scored_rows": int(sizes.sum()) if is_scored else 0,
            **figures,
            **verdict(figures, self.classes[int(sizes.argmax())], noun),
        }
        blank = {
            "template": "classes.html.jinja",
            "reach": MAX_LOG_ODDS,
            "confusion": None,
            "cells": [],
            "roc": [],
        }
        assessment = Assessment(keys, blank | page | {"sizes": sizes.tolist()})
        if is_scored or scored_on == "test":
            return assessment
        return assessment.with_finding(TOO_FEW)


def _folded(labels: "ArrayLike") -> np.ndarray:
    return np.array([fold_value(str(label)) for label in np.ravel(labels)])


class ConfusionCell(TypedDict):
    """A cell of the confusion matrix that is not empty."""

    row: int  # the true class
    column: int  # the predicted class
    count: int
    share: float  # of its row


def confusion_page(confusion: np.ndarray) -> dict[str, object]:
    """Return what report.html needs to draw a confusion matrix, which is truth x prediction."""
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    cells = [
        ConfusionCell(row=row, column=column, count=confusion[row, column], share=shares[row, column])
        for row, column in np.argwhere(confusion).tolist()
    ]
    mistakes = [cell for cell in cells if cell["row"] != cell["column"]]
    mistakes.sort(key=lambda cell: -cell["count"])
    table = confusion.tolist() if len(confusion) <= MAX_TABLE_CLASSES else None
    return {"confusion": table, "cells": cells, "mistakes": mistakes[:LISTED_MISTAKES]}
