"""Features of images that need no training. Released students depend on these exact formulas."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from models.features import Featurizer, in_chunks, unit_rows
from models.features.gradients import deskew, gradient_histograms, pooling
from models.gpu import beside, fetched, placed, uses_gpu
from pipeline.images import Array, library
from pipeline.reading.encodings import Encoding

CHUNK_PIXELS = 100_000  # to stay in the cache
GPU_CHUNK_PIXELS = 2_000_000
COLOUR_WEIGHT = 1.0


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return {}, {}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    formula, device = FORMULAS[featurizer.name], featurizer.device
    pixels = GPU_CHUNK_PIXELS if uses_gpu(device) else CHUNK_PIXELS
    rows = max(1, pixels // math.prod(featurizer.encoding.shape[:2]))
    return lambda images: in_chunks(
        lambda chunk: fetched(formula(placed(chunk.astype(np.float32), device) / 255)), images, rows
    )


def _edges(images: Array) -> Array:
    return unit_rows(gradient_histograms(_grey(images)))


def _edges_and_colour(images: Array) -> Array:
    """Edges alone cannot tell red from green, or dark from bright."""
    xp, (count, height, width) = library(images), images.shape[:3]
    down, across = (
        beside(weights / weights.sum(axis=1, keepdims=True), images)
        for weights in (pooling(height), pooling(width))
    )
    channels = xp.moveaxis(images.reshape(count, height, width, -1), 3, 1)
    colour = xp.sqrt(down @ channels @ across.T).reshape(count, -1)
    return xp.hstack([_edges(images), colour * (COLOUR_WEIGHT / math.sqrt(colour.shape[1]))])


def _grey(images: Array) -> Array:
    return images.mean(axis=3) if images.ndim == 4 else images


FORMULAS: dict[str, Callable[[Array], Array]] = {
    "strokes": lambda images: _edges(deskew(_grey(images))),
    "gradients": _edges,
    "gradients-colour": _edges_and_colour,
    "none": lambda images: images.reshape(len(images), -1),
}
