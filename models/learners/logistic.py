"""Logistic regression."""

import dataclasses
import inspect
import math

import numpy as np
from sklearn.linear_model import LogisticRegression

from models.features.rows import Rows
from models.learners import Context, Trained
from models.learners.dense import export_layers, fit_estimator, trained
from pipeline.errors import UserError

AUTO_C_RANGE = (2, 20)
MAX_PAIRED_ROWS = 500


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    """Fit scikit-learn's logistic regression. With C=auto, `suited_c` chooses C from these rows."""
    params = dict(context.params)
    if params["C"] == "auto":
        params["C"] = suited_c(rows.features, y)
    # scikit-learn 1.10 replaces C by alpha. Either can be given, whichever version is installed.
    alpha = params.pop("alpha", 1 / params["C"] if params["C"] else math.inf)
    if not isinstance(alpha, int | float) or not 0 <= alpha < math.inf:
        raise UserError("The logistic model's C must be above 0, and its alpha at least 0.")
    if "alpha" in inspect.signature(LogisticRegression).parameters:
        del params["C"]
        params["alpha"] = alpha
    elif "alpha" in context.params:
        params["C"] = 1 / alpha if alpha else math.inf
    model = fit_estimator([LogisticRegression], rows, y, dataclasses.replace(context, params=params))
    return trained(export_layers([model.coef_.T], [model.intercept_]), context.outcome)


def suited_c(features: np.ndarray, y: np.ndarray) -> float:
    """Return twice the weights' variance, estimated from how far the labels follow the features.

    Only what goes beyond chance counts, so a teacher is held back more where its own rows show a weak signal.
    """
    x = features - features.mean(axis=0)
    one_hot = np.eye(y.max() + 1, dtype=np.float32)[y]
    residuals = one_hot - one_hot.mean(axis=0)
    if one_hot.shape[1] == 2:  # two classes have one set of weights
        residuals = residuals[:, 1:]
    label_covariance = (residuals.T @ residuals / len(y)).astype(np.float64)
    squares = np.einsum("ij,ij->i", x, x, dtype=np.float64)
    # The sum of all pairs' squared products, from those of the first rows. A shard's order is that of hashes.
    count = min(len(x), MAX_PAIRED_ROWS)
    pairs = np.square(x[:count] @ x[:count].T, dtype=np.float64).sum() - np.square(squares[:count]).sum()
    products = pairs * len(x) * (len(x) - 1) / max(1, count * (count - 1)) + np.square(squares).sum()
    observed = np.square(x.T @ residuals, dtype=np.float64).sum()
    by_chance = np.trace(label_covariance) * squares.sum()
    per_unit_variance = np.square(label_covariance).sum() * products
    return float(np.clip(2 * (observed - by_chance) / (per_unit_variance or 1), *AUTO_C_RANGE))
