"""Ridge regression on one-hot labels, in closed form."""

import numpy as np

from models.teachers import Context, Predict

PENALTY = 0.3


def fit(x: np.ndarray, y: np.ndarray, context: Context) -> Predict:
    targets = np.eye(context.nb_classes, dtype=np.float32)[y]
    rows, columns = x.shape
    if rows < columns:
        weights = x.T @ np.linalg.solve(x @ x.T + PENALTY * np.eye(rows, dtype=np.float32), targets)
    else:
        weights = np.linalg.solve(x.T @ x + PENALTY * np.eye(columns, dtype=np.float32), x.T @ targets)
    return lambda queries: np.argmax(queries @ weights, axis=1)
