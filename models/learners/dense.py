"""Linear models and MLPs as layers of weights, and the scikit-learn plumbing that they share with trees."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from models.features.rows import Rows
from models.learners import Context, Exported, Probabilities, Trained
from pipeline.errors import UserError

ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh, "logistic": expit, "identity": np.asarray}


def export_layers(
    weights: Sequence[np.ndarray], biases: Sequence[np.ndarray], activation: str = "relu"
) -> Exported:
    tensors = {f"weights_{layer}": values for layer, values in enumerate(weights)}
    tensors |= {f"biases_{layer}": values for layer, values in enumerate(biases)}
    return Exported("dense", tensors, {"layers": len(weights), "activation": activation})


def restore(exported: Exported, device: str = "auto") -> Probabilities:
    def probabilities(rows: Rows) -> np.ndarray:
        values = rows.linear(exported.tensors["weights_0"], exported.tensors["biases_0"])
        for layer in range(1, exported.settings["layers"]):
            values = ACTIVATIONS[exported.settings["activation"]](values)
            values = values @ exported.tensors[f"weights_{layer}"] + exported.tensors[f"biases_{layer}"]
        return from_scores(values)

    return probabilities


def trained(exported: Exported) -> Trained:
    return Trained(restore(exported), lambda: exported)


def from_scores(scores: np.ndarray) -> np.ndarray:
    """One score for each class or, for two classes, the second's log-odds."""
    scores = np.asarray(scores, dtype=np.float64).reshape(len(scores), -1)
    return expit(np.hstack([-scores, scores])) if scores.shape[1] == 1 else softmax(scores, axis=1)


def sharpness(nb_classes: int) -> float:
    """Scales least-squares scores, which run from 0 to 1, so that a score of 1 is a probability near 0.98."""
    return 4 + float(np.log(nb_classes - 1)) if nb_classes > 1 else 1.0


def least_squares_targets(y: np.ndarray, nb_classes: int) -> np.ndarray:
    return np.eye(nb_classes, dtype=np.float32)[y] if nb_classes > 1 else y[:, None].astype(np.float32)


def fit_estimator(kind: Any, rows: Rows, y: np.ndarray, context: Context) -> Any:
    from sklearn.exceptions import ConvergenceWarning

    try:
        estimator = kind(**{"random_state": context.seed(), **context.params})
        # Stopping early is part of the regularisation, and 250 teachers would each say so.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")  # usual in a small shard
            return estimator.fit(rows.features, y)
    except (TypeError, ValueError) as error:
        raise UserError(f"{kind.__name__} refused its parameters or its rows: {error}") from error


def estimated(estimator: Any, rows: Rows) -> np.ndarray:
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(rows.features)
    return from_scores(estimator.predict(rows.features))
