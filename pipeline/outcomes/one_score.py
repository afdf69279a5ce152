"""What the outcomes share whose model gives each row one score. Any regressor can be such a model."""

from typing import Any

import numpy as np

from pipeline.errors import UserError
from pipeline.outcomes.base import OnnxGraph, Outcome, Tensor
from pipeline.outcomes.number_sums import REACH
from pipeline.outcomes.recalibration import Recalibration
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort

MAX_OUTPUT = 100 * REACH


class OneScore(Outcome):
    """An outcome whose model gives each row one score, which is also its output."""

    estimator_type = "regressor"
    onnx_name = "prediction"
    constant_output = 0.0
    classes = ()
    nb_outputs = 1
    votes = ("risk",)
    vote_names = ("lower", "higher")  # than the teacher's own mean

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(scores, dtype=np.float64).reshape(len(scores), 1)

    def link(self, outputs: np.ndarray, smoothing: float) -> np.ndarray:
        return outputs

    def bounded(self, outputs: np.ndarray) -> np.ndarray:
        return np.nan_to_num(outputs).clip(-MAX_OUTPUT, MAX_OUTPUT)

    def least_squares_targets(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        return y[:, None].astype(np.float32), 1.0

    def estimator_outputs(self, estimator: Any, x: np.ndarray, present: np.ndarray) -> np.ndarray:
        return self.inverse_link(estimator.predict(x))

    def check_scores_shape(self, shape: tuple[int, ...]) -> None:
        if shape not in ((), (1,)):
            raise UserError(
                f"The torch module gives scores of shape {shape} for a row, but it must give one number."
            )

    def class_counts(self, cohort: Cohort, sums: NoisySums) -> ClassCounts:
        return ClassCounts.taken(cohort, sums)

    def matching(self, scores: np.ndarray, outputs: np.ndarray) -> Recalibration:
        design = np.column_stack([scores, np.ones(len(scores))])
        slope, intercept = np.linalg.lstsq(design, outputs[:, 0])[0].tolist()
        return Recalibration(slope, (intercept,))

    def counted_votes(self, outputs: np.ndarray, meaning: str, rng: np.random.Generator) -> np.ndarray:
        if not outputs.std() > 1e-12:  # the teacher saw one label, so it cannot rank
            return rng.integers(2, size=len(outputs))
        return outputs[:, 0] > outputs.mean()

    def vote_scores(self, outputs: np.ndarray) -> np.ndarray:
        """The score s is returned as (-s, s): a score for "lower", and one for "higher"."""
        return np.hstack([-outputs, outputs])

    def onnx_inverse_link(self, graph: OnnxGraph[Tensor], scores: Tensor, width: int) -> Tensor:
        return scores

    def onnx_link(self, graph: OnnxGraph[Tensor], outputs: Tensor, smoothing: float) -> Tensor:
        return outputs
