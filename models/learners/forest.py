"""A random forest."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from models.features.rows import Rows
from models.learners import Context, Exported, Trained
from models.learners.dense import fit_estimator
from models.learners.trees import export_trees


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    model = fit_estimator(RandomForestClassifier, rows, y, context)

    def export() -> Exported:
        shares = [tree.tree_.value[:, 0] / len(model.estimators_) for tree in model.estimators_]
        return export_trees(model.estimators_, shares, np.zeros(context.nb_classes), as_scores=False)

    return Trained(lambda queries: model.predict_proba(queries.features), export)
