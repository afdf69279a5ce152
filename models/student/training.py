"""Training the student, on released labels and public rows alone."""

import math

import numpy as np

from models.features.directions import Directions
from models.learners.dense import export_layers, trained
from models.learners.learner import Fitted, Learner
from models.learners.recalibrating import raw_scores, recalibrated
from models.student.pool import Pool
from models.student.selection.schedule import typical_answers
from models.student.settings import RAMPS_STUDENT, StudentSettings
from models.student.spreading import FOLDS, folds, second_opinions, spread, trust
from pipeline.pate.aggregators.request import MAX_DIRECTIONS
from pipeline.pate.answers import SCORE_STEP, Answers
from pipeline.recalibration import Recalibration, matching

MAX_CHECKED_ANSWERS = 500
MAX_MATCHED_ROWS = 10_000
MAX_GRADED_ROWS, MAX_COPIES = 50_000, 10
LINEAR_MODELS = (Learner("logistic"), RAMPS_STUDENT, Learner("ridge"))
PLAIN_MODEL = Learner("kernel-ridge", {"landmarks": 500})


def calibrated_student(
    settings: StudentSettings, pool: Pool, answers: Answers, recalibration: Recalibration | None, device: str
) -> Fitted:
    """The draw recalibrated the default student. Any other is then matched to that one, on the pool."""
    if recalibration is None:
        return train_student(settings, pool, answers, device)
    default = recalibrated(default_student(pool, answers), recalibration)
    if settings == _default_settings(pool, answers):
        return default
    student, rows = train_student(settings, pool, answers, device), pool.rows[:MAX_MATCHED_ROWS]
    return recalibrated(student, matching(raw_scores(student, rows), default.probabilities(rows)))


def default_student(pool: Pool, answers: Answers) -> Fitted:
    """Stored recalibrations are of this model, so it must stay as it is."""
    return train_student(_default_settings(pool, answers), pool, answers, "cpu")


def _default_settings(pool: Pool, answers: Answers) -> StudentSettings:
    is_graphed = pool.rows.are_images and answers.scores is None
    features = pool.rows.featurizer.name if pool.rows.featurizer else ""
    return StudentSettings.parse(
        None, None, None, "images" if is_graphed else "table", features, pool.nb_classes == 1
    )


def train_student(settings: StudentSettings, pool: Pool, answers: Answers, device: str = "auto") -> Fitted:
    rows, labels = answers.labelled()
    if answers.scores is not None:
        scores = SCORE_STEP * answers.scores[:, -pool.nb_classes :]
        if settings.learner in LINEAR_MODELS:
            return _linear_student(pool, scores)
        if pool.nb_classes == 1:
            labels = scores[:, 0].astype(np.float32)
        if pool.nb_classes == 2:
            rows, labels = _graded_labels(answers.scores[:, 1] - answers.scores[:, 0])
    elif settings.rows != "answered":
        opinions = second_opinions(pool, answers)
        if settings.rows == "pool" or graph_follows_labels(pool, rows, labels, opinions.argmax(axis=1)):
            scores = spread(pool, answers, trust(opinions, labels))
            rows = np.flatnonzero(scores.any(axis=1))
            labels = scores[rows].argmax(axis=1)
    return settings.learner.fit(
        pool.rows[rows], labels, pool.nb_classes, np.random.default_rng(pool.seed), device
    )


def _linear_student(pool: Pool, scores: np.ndarray) -> Fitted:
    """Soft votes give scores that are linear in the features, so it can match them exactly."""
    directions = Directions.of(pool.features, MAX_DIRECTIONS)
    along = np.linalg.lstsq(directions.coordinates(pool.features), scores - scores.mean(axis=0))[0]
    weights = directions.axes / directions.spreads @ along
    model = trained(export_layers([weights], [scores.mean(axis=0) - directions.centre @ weights]))
    return Fitted(model, np.arange(pool.nb_classes), pool.nb_classes)


def _graded_labels(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row several times, the riskier the more often as the event, so that any model learns the order."""
    copies = int(np.clip(MAX_GRADED_ROWS // len(scores), 1, MAX_COPIES))
    ranks = np.searchsorted(np.sort(scores), scores) / len(scores)
    # Golden-ratio steps spread the cut-offs evenly, with no randomness.
    cutoffs = np.arange(1, copies * len(scores) + 1) * (math.sqrt(5) - 1) / 2 % 1
    rows = np.repeat(np.arange(len(scores)), copies)
    return rows, (ranks[rows] > cutoffs).astype(np.int64)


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
    # Queries that were chosen because the graph was unsure of them would be held against it.
    typical = typical_answers(pool, len(rows)) if pool.has_hard_queries else len(rows)
    lead = ((by_plain == labels).astype(int) - (by_graph == labels))[: min(typical, MAX_CHECKED_ANSWERS)]
    # A sign test at 2.5 deviations, so that chance alone seldom gives up the graph.
    return lead.sum() <= 2.5 * math.sqrt(np.count_nonzero(lead))
