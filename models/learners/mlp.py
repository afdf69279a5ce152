"""A multi-layer perceptron."""

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor

from models.features.rows import Rows
from models.learners import Context, Trained
from models.learners.dense import export_layers, fit_estimator, restore


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    model = fit_estimator(MLPClassifier if context.nb_classes > 1 else MLPRegressor, rows, y, context)
    exported = export_layers(model.coefs_, model.intercepts_, model.activation)
    return Trained(restore(exported), lambda: exported)
