"""Kernel ridge classification of unit vectors, on a sample of landmark rows (the Nystrom method)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

LANDMARKS = 1500
PENALTY = 0.1
CHUNK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class KernelRidge:
    landmarks: np.ndarray  # features of public rows
    weights: np.ndarray  # landmarks x classes

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, nb_classes: int, seed: int) -> Self:
        landmarks = x[np.random.default_rng(seed).permutation(len(x))[:LANDMARKS]]
        # The small diagonal keeps this solvable when rows repeat.
        normal = PENALTY * _kernel(landmarks, landmarks) + 1e-4 * np.eye(len(landmarks))
        moments = np.zeros((len(landmarks), nb_classes))
        for start in range(0, len(x), CHUNK_ROWS):
            similarity = _kernel(x[start : start + CHUNK_ROWS], landmarks)
            normal += similarity.T @ similarity
            moments += similarity.T @ np.eye(nb_classes)[y[start : start + CHUNK_ROWS]]
        return cls(landmarks, np.linalg.solve(normal, moments))

    def scores(self, x: np.ndarray) -> np.ndarray:
        scores = np.empty((len(x), self.weights.shape[1]))
        for start in range(0, len(x), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            scores[rows] = _kernel(x[rows], self.landmarks) @ self.weights
        return scores


def _kernel(x: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """exp(-distance^2), for unit vectors."""
    return np.exp(2 * (x @ landmarks.T) - 2).astype(np.float64)
