"""Ridge regression on one-hot labels or a number, in closed form."""

import numpy as np

from models.devices.gpu_arrays import as_array_like, to_numpy
from models.devices.image_geometry import library
from models.features.rows import Rows
from models.learners import Context, Trained
from models.learners.dense import export_layers, restore


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    features = rows.features_on(context.device)
    xp = library(features)
    labels, scale = context.outcome.loss.least_squares_targets(y)
    targets = as_array_like(labels, features)
    has_intercept = context.outcome.defaults.has_intercept_on_images or not rows.are_images
    # Without an intercept, nothing is centred.
    centring = 1 if has_intercept else 0
    centre = features.mean(axis=0) * centring
    target_mean = targets.mean(axis=0) * centring
    x = features - centre
    # Relative to the rows' size, so that one default suits features of any scale.
    size = float((x**2).sum(axis=1).mean()) or 1
    penalty = context.params["alpha"] * size * xp.eye(min(x.shape), dtype=xp.float32, device=x.device)
    if len(x) < x.shape[1]:  # the dual form is the smaller system
        weights = x.T @ xp.linalg.solve(x @ x.T + penalty, targets - target_mean)
    else:
        weights = xp.linalg.solve(x.T @ x + penalty, x.T @ (targets - target_mean))
    biases = target_mean - centre @ weights
    exported = export_layers([scale * to_numpy(weights)], [scale * to_numpy(biases)])

    def best_classes(queries: Rows) -> np.ndarray:
        asked = queries.features_on(context.device)
        if len(biases) == 2:  # a product with one vector is several times quicker than one with two
            lead = asked @ (weights[:, 1] - weights[:, 0]) + (biases[1] - biases[0])
            return to_numpy(lead > 0).astype(np.int64)
        return to_numpy((asked @ weights + biases).argmax(axis=1))

    return Trained(restore(exported, context.outcome), lambda: exported, best_classes)
