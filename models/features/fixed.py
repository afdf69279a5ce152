"""Features of images that need no training. Released students depend on these exact formulas."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from models.devices.gpu_arrays import as_array_like, to_device, to_numpy, uses_gpu
from models.devices.image_geometry import Array, library
from models.features import Featurizer, in_chunks, unit_rows
from models.features.gradients import deskew, evened, gradient_histograms, pooling
from pipeline.reading.encodings import Encoding

CHUNK_PIXELS = 100_000  # to stay in the cache
GPU_CHUNK_PIXELS = 2_000_000
COLOUR_WEIGHT = 1.0


@dataclass(frozen=True)
class Edges:
    """A release stores these. One that has none was made with the defaults."""

    grid: int = 7
    brightened: bool = False  # by a square root, which brings out dark objects
    evened: bool = False

    def __call__(self, images: Array) -> Array:
        grey = library(images).sqrt(_grey(images)) if self.brightened else _grey(images)
        histograms = gradient_histograms(grey, self.grid)
        return unit_rows((evened(histograms) if self.evened else histograms).reshape(len(images), -1))


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    edges = Edges(evened=True) if name == "strokes" else Edges(grid=9, brightened=True, evened=True)
    return ({} if name == "none" else dataclasses.asdict(edges)), {}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    formula = FORMULAS[featurizer.name]
    edges = Edges(**featurizer.settings)
    device = featurizer.device
    pixels = GPU_CHUNK_PIXELS if uses_gpu(device) else CHUNK_PIXELS
    rows = max(1, pixels // math.prod(featurizer.encoding.shape[:2]))
    return lambda images: in_chunks(
        lambda chunk: to_numpy(formula(to_device(chunk.astype(np.float32), device) / 255, edges)),
        images,
        rows,
    )


def _edges_and_colour(images: Array, edges: Edges) -> Array:
    """Edges alone cannot tell red from green, or dark from bright."""
    xp, (count, height, width) = library(images), images.shape[:3]
    down, across = (
        as_array_like(weights / weights.sum(axis=1, keepdims=True), images)
        for weights in (pooling(height, edges.grid), pooling(width, edges.grid))
    )
    channels = xp.moveaxis(images.reshape(count, height, width, -1), 3, 1)
    colour = xp.sqrt(down @ channels @ across.T).reshape(count, -1)
    return xp.hstack([edges(images), colour * (COLOUR_WEIGHT / math.sqrt(colour.shape[1]))])


def _grey(images: Array) -> Array:
    return images.mean(axis=3) if images.ndim == 4 else images


FORMULAS: dict[str, Callable[[Array, Edges], Array]] = {
    "strokes": lambda images, edges: edges(deskew(_grey(images))),
    "gradients": lambda images, edges: edges(images),
    "gradients-colour": _edges_and_colour,
    "none": lambda images, edges: images.reshape(len(images), -1),
}
