"""Ridge regression on one-hot labels, in closed form."""

import numpy as np

from models.learners import Context, Trained
from models.learners.dense import export_layers, restore, sharpness
from models.rows import Rows


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    targets = np.eye(context.nb_classes, dtype=np.float32)[y]
    # On images an intercept mostly fits the chance shares of the classes in a small shard.
    centre, shares = (values.mean(axis=0) * (not rows.are_images) for values in (rows.features, targets))
    x = rows.features - centre
    # Relative to the rows' size, so that one default suits features of any scale.
    penalty = context.params["alpha"] * (float(np.mean(np.sum(x**2, axis=1))) or 1)
    if len(x) < x.shape[1]:
        weights = x.T @ np.linalg.solve(
            x @ x.T + penalty * np.eye(len(x), dtype=np.float32), targets - shares
        )
    else:
        weights = np.linalg.solve(
            x.T @ x + penalty * np.eye(x.shape[1], dtype=np.float32), x.T @ (targets - shares)
        )
    scale = sharpness(context.nb_classes)
    exported = export_layers([scale * weights], [scale * (shares - centre @ weights)])
    return Trained(restore(exported), lambda: exported)
