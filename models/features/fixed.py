"""Features of images that need no training. Released students depend on these exact formulas."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from models.features import Featurizer, in_chunks, unit_rows
from models.features.gradients import deskew, gradient_histograms, pooling
from pipeline.reading.encodings import Encoding

CHUNK_PIXELS = 100_000
COLOUR_WEIGHT = 1.0


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return {}, {}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    formula, rows = (
        FORMULAS[featurizer.name],
        max(1, CHUNK_PIXELS // math.prod(featurizer.encoding.shape[:2])),
    )
    return lambda images: in_chunks(lambda chunk: formula(chunk.astype(np.float32) / 255), images, rows)


def _edges(images: np.ndarray) -> np.ndarray:
    return unit_rows(gradient_histograms(_grey(images)))


def _edges_and_colour(images: np.ndarray) -> np.ndarray:
    """Edges alone cannot tell red from green, or dark from bright."""
    count, height, width = images.shape[:3]
    down, across = (
        weights / weights.sum(axis=1, keepdims=True) for weights in (pooling(height), pooling(width))
    )
    channels = np.moveaxis(images.reshape(count, height, width, -1), 3, 1)
    colour = np.sqrt(down @ channels @ across.T).reshape(count, -1)
    return np.hstack([_edges(images), colour * np.float32(COLOUR_WEIGHT / math.sqrt(colour.shape[1]))])


def _grey(images: np.ndarray) -> np.ndarray:
    return images.mean(axis=3) if images.ndim == 4 else images


FORMULAS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "strokes": lambda images: _edges(deskew(_grey(images))),
    "gradients": _edges,
    "gradients-colour": _edges_and_colour,
    "none": lambda images: images.reshape(len(images), -1),
}
