"""Training the student, on released labels and public rows alone."""

import numpy as np

from models.learner import Fitted
from models.pool import Pool
from models.settings import StudentSettings
from models.spreading import spread
from pipeline.answers import Answers


def train_student(settings: StudentSettings, pool: Pool, answers: Answers, device: str = "auto") -> Fitted:
    rows, labels = answers.labelled()
    if settings.rows == "pool":
        scores = spread(pool, answers)
        rows = np.flatnonzero(scores.any(axis=1))
        labels = scores[rows].argmax(axis=1)
    return settings.learner.fit(
        pool.rows[rows], labels, pool.nb_classes, np.random.default_rng(pool.seed), device
    )
