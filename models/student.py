"""Training the student, on released labels and public rows alone."""

import math

import numpy as np

from models.learner import Fitted, Learner
from models.pool import Pool
from models.settings import StudentSettings
from models.spreading import FOLDS, folds, second_opinions, spread, trust
from pipeline.answers import Answers

MAX_CHECKED_ANSWERS = 500
PLAIN_MODEL = Learner("kernel-ridge", {"landmarks": 500})


def train_student(settings: StudentSettings, pool: Pool, answers: Answers, device: str = "auto") -> Fitted:
    rows, labels = answers.labelled()
    if settings.rows != "answered":
        opinions = second_opinions(pool, answers)
        if settings.rows == "pool" or graph_follows_labels(pool, rows, labels, opinions.argmax(axis=1)):
            scores = spread(pool, answers, trust(opinions, labels))
            rows = np.flatnonzero(scores.any(axis=1))
            labels = scores[rows].argmax(axis=1)
    return settings.learner.fit(
        pool.rows[rows], labels, pool.nb_classes, np.random.default_rng(pool.seed), device
    )


def graph_follows_labels(pool: Pool, rows: np.ndarray, labels: np.ndarray, by_graph: np.ndarray) -> bool:
    """False if held-out answers are predicted clearly better without the graph.

    That happens when similar rows differ in class, and spreading would then ruin good answers.
    """
    if len(rows) < 2 * FOLDS:
        return True
    by_plain = np.empty_like(labels)
    for held in folds(len(rows)):
        plain = PLAIN_MODEL.fit(
            pool.rows[rows[~held]], labels[~held], pool.nb_classes, np.random.default_rng(0), "cpu"
        )
        by_plain[held] = plain.classes(pool.rows[rows[held]])
    lead = ((by_plain == labels).astype(int) - (by_graph == labels))[:MAX_CHECKED_ANSWERS]
    # A sign test at 2.5 deviations, so that chance alone seldom gives up the graph.
    return lead.sum() <= 2.5 * math.sqrt(np.count_nonzero(lead))
