"""Ridge regression on one-hot labels or a number, in closed form."""

import numpy as np

from models.devices.gpu_arrays import as_array_like, to_numpy
from models.devices.image_geometry import library
from models.features.rows import Rows
from models.learners import Context, Trained
from models.learners.dense import export_layers, restore


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    features = rows.features_on(context.device)
    xp, (labels, scale) = library(features), context.outcome.least_squares_targets(y)
    targets = as_array_like(labels, features)
    has_intercept = context.outcome.defaults.has_intercept_on_images
    centre, shares = (
        each.mean(axis=0) * (has_intercept or not rows.are_images) for each in (features, targets)
    )
    x = features - centre
    # Relative to the rows' size, so that one default suits features of any scale.
    size = float((x**2).sum(axis=1).mean()) or 1
    penalty = context.params["alpha"] * size * xp.eye(min(x.shape), dtype=xp.float32, device=x.device)
    if len(x) < x.shape[1]:
        weights = x.T @ xp.linalg.solve(x @ x.T + penalty, targets - shares)
    else:
        weights = xp.linalg.solve(x.T @ x + penalty, x.T @ (targets - shares))
    biases = shares - centre @ weights
    exported = export_layers([scale * to_numpy(weights)], [scale * to_numpy(biases)])
    return Trained(
        restore(exported, context.outcome),
        lambda: exported,
        lambda queries: to_numpy((queries.features_on(context.device) @ weights + biases).argmax(axis=1)),
    )
