"""The interim student that guides a draw between rounds. It is fixed, so a new --student is free."""

import numpy as np

from models.learners.learner import Learner
from models.student.pool import Pool
from models.student.spreading import spread_probabilities
from pipeline.pate.answers import Answers

TABLE_MODEL = Learner("logistic", {"C": 1.0})


def interim_probabilities(pool: Pool, answers: Answers) -> np.ndarray:
    """Class probabilities for each pool row."""
    if pool.rows.are_images:
        return spread_probabilities(pool, answers)
    rows, labels = answers.labelled()
    if len(np.unique(labels)) < 2:
        return np.full((len(pool.rows), pool.nb_classes), 1 / pool.nb_classes)
    model = TABLE_MODEL.fit(pool.rows[rows], labels, pool.nb_classes, np.random.default_rng(pool.seed))
    return model.probabilities(pool.rows)
