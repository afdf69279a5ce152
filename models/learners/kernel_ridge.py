"""Ridge regression with a Gaussian kernel, on a sample of landmark rows (the Nystrom method)."""

import numpy as np

from models.devices.gpu_arrays import as_array_like, to_device, to_numpy
from models.devices.image_geometry import Array, library
from models.features import in_chunks
from models.features.rows import Rows
from models.learners import Context, Exported, Predictor, Trained
from pipeline.outcomes.base import Outcome

CHUNK_ROWS = 3072
BLOCK_ROWS = 32  # of the kernel, whose steps then stay in a CPU's cache
JITTER = 1e-4  # on the diagonal, which keeps the system solvable when rows repeat


def fit(rows: Rows, y: np.ndarray, context: Context) -> Trained:
    labels, scale = context.outcome.loss.least_squares_targets(y)
    return fit_scores(rows, labels, context, scale)


def fit_scores(rows: Rows, scores: np.ndarray, context: Context, scale: float = 1.0) -> Trained:
    """Solve (K' K + alpha L) w = K' y, for the kernel K of rows with landmarks and L of the landmarks."""
    x = rows.features
    params = context.params
    landmarks = x[context.rng.permutation(len(x))[: params["landmarks"]]]
    # Relative to the rows' spread, so that one default suits features of any scale.
    gamma = params["gamma"] / (float(landmarks.var(axis=0).sum()) or 1)
    centres = to_device(landmarks, context.device)
    xp = library(centres)
    normal = _kernel(centres, centres, gamma)
    normal *= params["alpha"]
    normal.reshape(-1)[:: len(centres) + 1] += JITTER  # on the diagonal
    moments = 0
    targets = scores.astype(np.float64)
    for start in range(0, len(x), CHUNK_ROWS):
        similarity = _kernel(as_array_like(x[start : start + CHUNK_ROWS], centres), centres, gamma)
        normal += similarity.T @ similarity
        moments += similarity.T @ as_array_like(targets[start : start + CHUNK_ROWS], centres)
    weights = scale * to_numpy(xp.linalg.solve(normal, moments))
    exported = Exported("kernel-ridge", {"landmarks": landmarks, "weights": weights}, {"gamma": gamma})
    return Trained(restore(exported, context.outcome, context.device), lambda: exported)


def restore(exported: Exported, outcome: Outcome, device: str = "auto") -> Predictor:
    centres, weights = (to_device(exported.tensors[name], device) for name in ("landmarks", "weights"))

    def scores(x: np.ndarray) -> np.ndarray:
        return to_numpy(_kernel(as_array_like(x, centres), centres, exported.settings["gamma"]) @ weights)

    return lambda rows: outcome.link.inverse(in_chunks(scores, rows.features, CHUNK_ROWS))


def _kernel(x: Array, landmarks: Array, gamma: float) -> Array:
    """Return exp(-gamma x squared distance), as rows x landmarks in 64 bits."""
    xp = library(x)
    centre = landmarks.mean(axis=0)  # uncentred features would lose differences to rounding
    x, landmarks = x - centre, landmarks - centre
    squares = (landmarks**2).sum(axis=1)
    products = x @ landmarks.T
    kernel = xp.empty(products.shape, dtype=xp.float64, device=x.device)
    block_rows = BLOCK_ROWS if xp is np else len(x)
    for start in range(0, len(x), block_rows):
        rows = slice(start, start + block_rows)
        distances = (x[rows] ** 2).sum(axis=1)[:, None] + squares - 2 * products[rows]
        kernel[rows] = xp.exp(-gamma * distances.clip(min=0))
    return kernel
