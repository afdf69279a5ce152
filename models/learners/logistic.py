"""Logistic regression."""

import dataclasses
import inspect
import math

import numpy as np
from sklearn.linear_model import LogisticRegression

from models.learners import Context, Trained
from models.learners.dense import export_layers, fit_estimator, trained
from models.rows import Rows
from pipeline.errors import UserError


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    params = dict(context.params)
    # scikit-learn 1.10 replaces C by alpha. Either can be given, whichever version is installed.
    alpha = params.pop("alpha", 1 / params["C"] if params["C"] else math.inf)
    if not isinstance(alpha, int | float) or not 0 <= alpha < math.inf:
        raise UserError("The logistic model's C must be above 0, and its alpha at least 0.")
    if "alpha" in inspect.signature(LogisticRegression).parameters:
        del params["C"]
        params["alpha"] = alpha
    elif "alpha" in context.params:
        params["C"] = 1 / alpha if alpha else math.inf
    model = fit_estimator(LogisticRegression, rows, y, dataclasses.replace(context, params=params))
    return trained(export_layers([model.coef_.T], [model.intercept_]))
