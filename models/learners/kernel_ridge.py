"""Ridge regression with a Gaussian kernel, on a sample of landmark rows (the Nystrom method)."""

import numpy as np

from models.features import in_chunks
from models.learners import Context, Exported, Probabilities, Trained
from models.learners.dense import from_scores, sharpness
from models.rows import Rows

CHUNK_ROWS = 2048


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    x, params = rows.features, context.params
    landmarks = x[context.rng.permutation(len(x))[: params["landmarks"]]]
    # Relative to the rows' spread, so that one default suits features of any scale.
    gamma = params["gamma"] / (float(landmarks.var(axis=0).sum()) or 1)
    # The small diagonal keeps this solvable when rows repeat.
    normal = params["alpha"] * _kernel(landmarks, landmarks, gamma) + 1e-4 * np.eye(len(landmarks))
    moments = np.zeros((len(landmarks), context.nb_classes))
    for start in range(0, len(x), CHUNK_ROWS):
        similarity = _kernel(x[start : start + CHUNK_ROWS], landmarks, gamma)
        normal += similarity.T @ similarity
        moments += similarity.T @ np.eye(context.nb_classes)[y[start : start + CHUNK_ROWS]]
    weights = sharpness(context.nb_classes) * np.linalg.solve(normal, moments)
    exported = Exported("kernel-ridge", {"landmarks": landmarks, "weights": weights}, {"gamma": gamma})
    return Trained(restore(exported), lambda: exported)


def restore(exported: Exported, device: str = "auto") -> Probabilities:
    def scores(x: np.ndarray) -> np.ndarray:
        return (
            _kernel(x, exported.tensors["landmarks"], exported.settings["gamma"])
            @ exported.tensors["weights"]
        )

    return lambda rows: from_scores(in_chunks(scores, rows.features, CHUNK_ROWS))


def _kernel(x: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    centre = landmarks.mean(axis=0)  # or unscaled features would lose their differences to rounding
    x, landmarks = x - centre, landmarks - centre
    distances = np.sum(x**2, axis=1)[:, None] + np.sum(landmarks**2, axis=1) - 2 * (x @ landmarks.T)
    return np.exp(-gamma * np.maximum(distances, 0)).astype(np.float64)
