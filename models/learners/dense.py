"""Linear models and MLPs as layers of weights, and the scikit-learn plumbing that they share with trees."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from models.features.rows import Rows
from models.learners import Context, Exported, Predictor, Trained
from pipeline.errors import UserError
from pipeline.outcomes.base import Outcome

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": lambda x: (1 + np.tanh(x / 2)) / 2,
    "identity": np.asarray,
}


def export_layers(
    weights: Sequence[np.ndarray], biases: Sequence[np.ndarray], activation: str = "relu"
) -> Exported:
    """Export dense layers, whose weights are inputs x outputs. The last layer has no activation."""
    tensors = {f"weights_{layer}": values for layer, values in enumerate(weights)}
    tensors |= {f"biases_{layer}": values for layer, values in enumerate(biases)}
    return Exported("dense", tensors, {"layers": len(weights), "activation": activation})


def _scores(exported: Exported, rows: Rows) -> np.ndarray:
    values = rows.linear(exported.tensors["weights_0"], exported.tensors["biases_0"])
    for layer in range(1, exported.settings["layers"]):
        values = ACTIVATIONS[exported.settings["activation"]](values)
        values = values @ exported.tensors[f"weights_{layer}"] + exported.tensors[f"biases_{layer}"]
    return values


def restore(exported: Exported, outcome: Outcome, device: str = "auto") -> Predictor:
    return lambda rows: outcome.link.inverse(_scores(exported, rows))


def trained(exported: Exported, outcome: Outcome) -> Trained:
    """Return the model that exported dense layers make."""

    def best_classes(rows: Rows) -> np.ndarray:
        scores = _scores(exported, rows)
        if scores.shape[1] > 1:
            return scores.argmax(axis=1)
        return (scores[:, 0] > 0).astype(np.int64)  # a single score is the second class's log-odds

    return Trained(restore(exported, outcome), lambda: exported, best_classes)


def fit_estimator(
    kinds: "Sequence[type[BaseEstimator]]", rows: Rows, y: np.ndarray, context: Context
) -> "BaseEstimator":
    """Fit whichever of these scikit-learn classes suits the outcome."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import get_tags

    kind = next(each for each in kinds if get_tags(each()).estimator_type == context.outcome.estimator_type)
    try:
        estimator = kind(**{"random_state": context.seed(), **context.params})
        # Stopping early is part of the regularisation, and 250 teachers would each say so.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")  # usual in a small shard
            return estimator.fit(rows.features, y)
    except (TypeError, ValueError) as error:
        raise UserError(f"{kind.__name__} refused its parameters or its rows: {error}") from error


def predictor_of(estimator: "BaseEstimator", outcome: Outcome) -> Predictor:
    """Return the predictor of a fitted scikit-learn estimator that models all the outcome's outputs."""
    return lambda rows: outcome.link.estimator_outputs(
        estimator, rows.features, np.arange(outcome.nb_outputs)
    )
