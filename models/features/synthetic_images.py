"""Images made from nothing, or from public ones, that show the features what images are like."""

import numpy as np
import scipy

from models.devices.image_geometry import sample_bilinear

MAX_IMAGES, MAX_PIXELS = 3000, 25_000_000
TURN, STRETCH, SHIFT = 0.25, 0.18, 0.035  # at most: radians, log scale, and share of the side


def how_many(shape: tuple[int, ...]) -> int:
    return min(MAX_IMAGES, MAX_PIXELS // (shape[0] * shape[1]))


def nudged(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each turned, stretched and shifted a little, which should not change its class."""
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
    """Made-up images, from which to learn what holds of any: that an edge resembles those beside it."""
    rng, (height, width) = np.random.default_rng(0), shape[:2]
    count = how_many(shape)
    field = rng.standard_normal((count, height, width), dtype=np.float32)
    field = scipy.ndimage.gaussian_filter(field, (0, height / 8, width / 8))
    inked = (field / field.std() * 4 - 2).clip(0, 1)
    return (
        inked.reshape(*inked.shape, *[1] * len(shape[2:])) * rng.uniform(100, 255, (count, 1, 1, *shape[2:]))
    ).astype(np.uint8)
