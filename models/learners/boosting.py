"""Gradient-boosted trees."""

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from models.features.rows import Rows
from models.learners import Context, Exported, Trained
from models.learners.dense import fit_estimator, predictor_of
from models.learners.trees import export_trees


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    model = fit_estimator((GradientBoostingClassifier, GradientBoostingRegressor), rows, y, context)

    def export() -> Exported:
        stages = model.estimators_  # stages x outputs
        outputs = model.learning_rate * np.eye(stages.shape[1])
        values = [
            tree.tree_.value[:, 0] * outputs[index] for stage in stages for index, tree in enumerate(stage)
        ]
        # The initial score is what is left of any row's score without the trees' part.
        row = rows.features[:1]
        tree_scores = sum(np.array([tree.predict(row)[0] for tree in stage]) for stage in stages)
        score_of = getattr(model, "decision_function", model.predict)
        start = score_of(row).ravel() - tree_scores * model.learning_rate
        scale = 2 if model.loss == "exponential" else 1  # whose score is half the log-odds
        leaf_values = [scale * leaves for leaves in values]
        return export_trees(list(stages.ravel()), leaf_values, scale * start, as_scores=True)

    return Trained(predictor_of(model, context.outcome), export)
