"""Training the student, on released labels and public rows alone."""

import math

import numpy as np

from models.learner import Fitted, Learner
from models.pool import Pool
from models.settings import StudentSettings
from models.spreading import spread
from pipeline.answers import Answers

FOLDS = 5
MAX_CHECKED_ANSWERS = 500


def train_student(settings: StudentSettings, pool: Pool, answers: Answers, device: str = "auto") -> Fitted:
    rows, labels = answers.labelled()
    if settings.rows == "pool" or (settings.rows == "auto" and graph_follows_labels(pool, rows, labels)):
        scores = spread(pool, answers)
        rows = np.flatnonzero(scores.any(axis=1))
        labels = scores[rows].argmax(axis=1)
    return settings.learner.fit(
        pool.rows[rows], labels, pool.nb_classes, np.random.default_rng(pool.seed), device
    )


def graph_follows_labels(pool: Pool, rows: np.ndarray, labels: np.ndarray) -> bool:
    """False if held-out answers are predicted clearly better without the graph.

    That happens when similar rows differ in class, and spreading would then ruin good answers.
    """
    rows, labels = rows[:MAX_CHECKED_ANSWERS], labels[:MAX_CHECKED_ANSWERS]
    if len(rows) < 2 * FOLDS:
        return True
    lead = np.zeros(len(rows))
    for fold in range(FOLDS):
        held = np.arange(len(rows)) % FOLDS == fold
        by_graph = spread(pool, Answers(rows[~held], labels[~held]))[rows[held]].argmax(axis=1)
        plain = Learner("kernel-ridge").fit(
            pool.rows[rows[~held]], labels[~held], pool.nb_classes, np.random.default_rng(0)
        )
        lead[held] = (plain.classes(pool.rows[rows[held]]) == labels[held]).astype(int) - (
            by_graph == labels[held]
        )
    # A sign test at 2.5 deviations, so that chance alone seldom gives up the graph.
    return lead.sum() <= 2.5 * math.sqrt(np.count_nonzero(lead))
