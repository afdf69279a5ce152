"""A random forest."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from models.features.rows import Rows
from models.learners import Context, Exported, Trained
from models.learners.dense import estimated, fit_estimator
from models.learners.trees import export_trees


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    is_number = context.nb_classes == 1
    model = fit_estimator(RandomForestRegressor if is_number else RandomForestClassifier, rows, y, context)

    def export() -> Exported:
        shares = [tree.tree_.value[:, 0] / len(model.estimators_) for tree in model.estimators_]
        return export_trees(model.estimators_, shares, np.zeros(context.nb_classes), as_scores=is_number)

    return Trained(lambda queries: estimated(model, queries), export)
