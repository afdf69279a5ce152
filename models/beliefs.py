"""The model that guides a draw between rounds. It is fixed, so that a new --student reuses the answers."""

import numpy as np

from models.learner import Learner
from models.pool import Pool
from models.spreading import spread_beliefs
from pipeline.answers import Answers

TABLE_MODEL = Learner("logistic", {"C": 1.0})


def beliefs(pool: Pool, answers: Answers) -> np.ndarray:
    """Class probabilities for each pool row."""
    if pool.rows.are_images:
        return spread_beliefs(pool, answers)
    rows, labels = answers.labelled()
    if len(np.unique(labels)) < 2:
        return np.full((len(pool.rows), pool.nb_classes), 1 / pool.nb_classes)
    model = TABLE_MODEL.fit(pool.rows[rows], labels, pool.nb_classes, np.random.default_rng(pool.seed))
    return model.probabilities(pool.rows)
