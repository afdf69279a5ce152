"""Evening out the directions in which the public pool varies.

A few directions, such as overall brightness, would otherwise decide every distance, and a teacher with
a small shard could not learn to look past them.
"""

import numpy as np

MAX_DIRECTIONS = 256
STAND_INS, STAND_IN_PIXELS = 3000, 25_000_000
FLOOR = 0.01  # of the total variance, added to each direction's so that faint ones stay faint


def whitening(centred: np.ndarray) -> np.ndarray:
    """Features x directions, from the strongest direction down."""
    variances, directions = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    floor = FLOOR * variances.sum() or 1
    scaled = directions * np.sqrt(floor / (variances + floor))
    return np.ascontiguousarray(scaled[:, ::-1][:, :MAX_DIRECTIONS], dtype=np.float32)


def random_shapes(shape: tuple[int, ...]) -> np.ndarray:
    """Made-up images, from which to learn what holds of any: that an edge resembles those beside it."""
    from scipy.ndimage import gaussian_filter

    rng, (height, width) = np.random.default_rng(0), shape[:2]
    count = min(STAND_INS, STAND_IN_PIXELS // (height * width))
    field = rng.standard_normal((count, height, width), dtype=np.float32)
    field = gaussian_filter(field, (0, height / 8, width / 8))
    inked = (field / field.std() * 4 - 2).clip(0, 1)
    return (
        inked.reshape(*inked.shape, *[1] * len(shape[2:])) * rng.uniform(100, 255, (count, 1, 1, *shape[2:]))
    ).astype(np.uint8)
