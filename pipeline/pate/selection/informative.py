"""For a table's two classes: ask the rows whose answers would most reduce the doubt in all the pool's scores.

A row near the boundary but also near the centre says little about the weights, and its noisy answer is
almost a coin toss. So this goes by the variance of a logistic regression (Schein and Ungar 2007). If S is
the covariance of its weights, C that of the pool, and w = p (1 - p), then asking the row z takes

    w z' S C S z / (1 + w z' S z)

from the scores' mean variance. Its constants were chosen on rows cut from the benchmarks' training data.
"""

from collections.abc import Callable

import numpy as np

from models.features.directions import Directions
from pipeline.pate.answers import Answers
from pipeline.pate.semi_supervised.pool import Pool, later_round
from pipeline.pate.semi_supervised.spreading import table_probabilities

DIRECTIONS, MOST_CANDIDATES = 64, 5000
SHARPENING = 2.5  # of the log-odds, which a model of few answers understates


def selector(pool: Pool, nb_answers: int) -> Callable[[Answers], np.ndarray]:
    directions, size = Directions.of(pool.features, DIRECTIONS), later_round(nb_answers)
    variances = np.append(directions.spreads**2, 0)  # the intercept changes no ranking

    def design(rows: np.ndarray) -> np.ndarray:
        along = (pool.features[rows] - directions.centre) @ directions.axes
        return np.column_stack([along, np.ones(len(rows))])

    def next_rows(answers: Answers) -> np.ndarray:
        unasked = np.setdiff1d(np.arange(len(pool.rows)), answers.rows)
        candidates = unasked[:: max(1, len(unasked) // max(MOST_CANDIDATES, size))]
        chances = table_probabilities(pool, answers) ** SHARPENING
        weights, answered = chances.prod(axis=1) / chances.sum(axis=1) ** 2, answers.labelled()[0]
        known = design(answered)
        covariance = np.linalg.inv(known.T * weights[answered] @ known + np.eye(len(variances)))
        return candidates[
            most_informative(design(candidates), weights[candidates], covariance, variances, size)
        ]

    return next_rows


def most_informative(
    z: np.ndarray, weights: np.ndarray, covariance: np.ndarray, variances: np.ndarray, count: int
) -> list[int]:
    """One at a time, each as if those before it were answered. So the second here is not the first's twin.

    >>> z = np.array([[2.0, 0.0], [1.9, 0.0], [0.0, 1.5]])
    >>> most_informative(z, np.full(3, 0.25), np.eye(2), np.ones(2), 2)
    [0, 2]
    """
    moved, picked = z @ covariance, list[int]()
    for _ in range(min(count, len(z))):
        shrinking = weights / (1 + weights * np.einsum("ij,ij->i", moved, z))
        gains = shrinking * (moved**2 @ variances)
        gains[picked] = -1
        picked.append(best := int(gains.argmax()))
        moved -= np.outer(moved @ z[best], shrinking[best] * moved[best])
    return picked
