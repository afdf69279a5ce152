"""Logistic regression."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from models.learners import Context, Trained
from models.learners.dense import export_layers, fit_estimator, trained
from models.rows import Rows


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    model = fit_estimator(LogisticRegression, rows, y, context)
    return trained(export_layers([model.coef_.T], [model.intercept_]))
