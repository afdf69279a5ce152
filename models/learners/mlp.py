"""A multi-layer perceptron."""

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor

from models.features.rows import Rows
from models.learners import Context, Trained
from models.learners.dense import export_layers, fit_estimator, trained


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    model = fit_estimator((MLPClassifier, MLPRegressor), rows, y, context)
    return trained(export_layers(model.coefs_, model.intercepts_, model.activation), context.outcome)
