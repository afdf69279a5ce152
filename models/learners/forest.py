"""A random forest."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from models.features.rows import Rows
from models.learners import Context, Exported, Trained
from models.learners.dense import fit_estimator, predictor_of
from models.learners.trees import export_trees


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    model = fit_estimator((RandomForestClassifier, RandomForestRegressor), rows, y, context)

    def export() -> Exported:
        shares = [tree.tree_.value[:, 0] / len(model.estimators_) for tree in model.estimators_]
        start = np.zeros(context.outcome.nb_outputs)
        return export_trees(model.estimators_, shares, start, as_scores=not hasattr(model, "predict_proba"))

    return Trained(predictor_of(model, context.outcome), export)
