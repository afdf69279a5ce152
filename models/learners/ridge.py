"""Ridge regression on one-hot labels or a number, in closed form."""

import numpy as np

from models.devices.gpu_arrays import beside, fetched
from models.features.rows import Rows
from models.learners import Context, Trained
from models.learners.dense import export_layers, least_squares_targets, restore, sharpness
from pipeline.datasets.image_geometry import library


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    features = rows.features_on(context.device)
    xp, targets = library(features), beside(least_squares_targets(y, context.nb_classes), features)
    # On images an intercept mostly fits the chance shares of the classes in a small shard.
    centre, shares = (
        values.mean(axis=0) * (not rows.are_images or context.nb_classes == 1)
        for values in (features, targets)
    )
    x = features - centre
    # Relative to the rows' size, so that one default suits features of any scale.
    size = float((x**2).sum(axis=1).mean()) or 1
    penalty = context.params["alpha"] * size * xp.eye(min(x.shape), dtype=xp.float32, device=x.device)
    if len(x) < x.shape[1]:
        weights = x.T @ xp.linalg.solve(x @ x.T + penalty, targets - shares)
    else:
        weights = xp.linalg.solve(x.T @ x + penalty, x.T @ (targets - shares))
    biases, scale = shares - centre @ weights, sharpness(context.nb_classes)
    exported = export_layers([scale * fetched(weights)], [scale * fetched(biases)])
    return Trained(
        restore(exported),
        lambda: exported,
        lambda queries: fetched((queries.features_on(context.device) @ weights + biases).argmax(axis=1)),
    )
