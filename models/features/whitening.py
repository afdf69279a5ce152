"""Evening out the directions in which the public pool varies.

A few directions, such as overall brightness, would otherwise decide every distance, and a teacher with
a small shard could not learn to look past them.
"""

import numpy as np

MAX_DIRECTIONS = 256
FLOOR = 0.01  # of the total variance, added to each direction's so that faint ones stay faint
EMBEDDING_FLOOR = 0.03  # a good backbone's strong directions are its classes
WOBBLE_FLOOR = 4  # times the mean variance


def whitening(centred: np.ndarray, share: float = FLOOR) -> np.ndarray:
    """Features x directions, from the strongest direction down."""
    variances, directions = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    floor = share * variances.sum() or 1
    scaled = directions * np.sqrt(floor / (variances + floor))
    return np.ascontiguousarray(scaled[:, ::-1][:, :MAX_DIRECTIONS], dtype=np.float32)


def steadying(whitened: np.ndarray, wobble: np.ndarray) -> np.ndarray:
    """Damps the directions that `wobble`, the change from nudging an image, mostly moves. Strongest first."""
    variances, directions = np.linalg.eigh((wobble.T @ wobble).astype(np.float64))
    floor = WOBBLE_FLOOR * variances.mean() or 1
    damping = directions * np.sqrt(floor / (variances + floor))
    order = np.linalg.eigh(damping.T @ (whitened.T @ whitened) @ damping).eigenvectors[:, ::-1]
    return (damping @ order).astype(np.float32)
