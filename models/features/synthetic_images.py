"""Images made from nothing, or from public ones, that show the features what images are like."""

import numpy as np
import scipy

from models.devices.image_geometry import sample_bilinear

MAX_IMAGES = 3000
MAX_PIXELS = 25_000_000
# The most that jitter changes an image.
TURN = 0.25  # radians
STRETCH = 0.18  # on a log scale
SHIFT = 0.035  # of the side


def sample_size(shape: tuple[int, ...]) -> int:
    """Return how many images of this shape to make or to jitter."""
    return min(MAX_IMAGES, MAX_PIXELS // (shape[0] * shape[1]))


def jittered(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return 8-bit images each turned, stretched and shifted a little, which should not change its class."""
    count, height, width = images.shape[:3]
    turn, tall, wide, lower, right = rng.uniform(-1, 1, (5, count, 1, 1)).astype(np.float32)
    down = (np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2) * np.exp(STRETCH * tall)
    across = (np.arange(width, dtype=np.float32) - (width - 1) / 2) * np.exp(STRETCH * wide)
    cos, sin = np.cos(TURN * turn), np.sin(TURN * turn)
    rows = (cos * down + sin * across + (height - 1) * (0.5 + SHIFT * lower)).clip(0, height - 1)
    columns = (cos * across - sin * down + (width - 1) * (0.5 + SHIFT * right)).clip(0, width - 1)
    channels = np.moveaxis(images.reshape(count, height, width, -1), 3, 0)
    moved = np.stack([sample_bilinear(channel, rows, columns) for channel in channels], axis=3)
    return np.rint(moved).astype(np.uint8).reshape(images.shape)


def random_shapes(shape: tuple[int, ...]) -> np.ndarray:
    """Return 8-bit images of random blobs.

    They teach what holds of any image: that an edge resembles those beside it.
    """
    rng = np.random.default_rng(0)
    height, width = shape[:2]
    count = sample_size(shape)
    field = rng.standard_normal((count, height, width), dtype=np.float32)
    field = scipy.ndimage.gaussian_filter(field, (0, height / 8, width / 8))
    inked = (field / field.std() * 4 - 2).clip(0, 1)
    channels = shape[2:]  # empty for grey images
    if channels:
        inked = inked[..., None]
    colours = rng.uniform(100, 255, (count, 1, 1, *channels))
    return (inked * colours).astype(np.uint8)
