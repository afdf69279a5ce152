"""Features of images that need no training. Released students depend on these exact formulas."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from models.devices.gpu import uses_gpu
from models.devices.gpu_arrays import as_array_like, to_device, to_numpy
from models.devices.image_geometry import Array, library
from models.features import Featurizer, in_chunks, unit_rows
from models.features.gradients import contrast_normalised, deskew, gradient_histograms, pooling
from pipeline.reading.encodings import Encoding

CHUNK_PIXELS = 100_000  # to stay in the cache
GPU_CHUNK_PIXELS = 2_000_000
COLOUR_WEIGHT = 1.0


@dataclass(frozen=True)
class Edges:
    """The settings of the histograms of oriented gradients.

    A release stores these. One that has none was made with the defaults.
    """

    grid: int = 7
    brightened: bool = False  # by a square root, which brings out dark objects
    evened: bool = False  # normalised for contrast

    def __call__(self, images: Array) -> Array:
        """Return images x features, each row of length 1, given images with values from 0 to 1."""
        grey = _grey(images)
        if self.brightened:
            grey = library(images).sqrt(grey)
        histograms = gradient_histograms(grey, self.grid)
        if self.evened:
            histograms = contrast_normalised(histograms)
        return unit_rows(histograms.reshape(len(images), -1))


def fit(name: str, pool: np.ndarray, encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the settings of the features of this name. They learn nothing from the pool."""
    if name == "none":
        return {}, {}
    if name == "strokes":
        return dataclasses.asdict(Edges(evened=True)), {}
    return dataclasses.asdict(Edges(grid=9, brightened=True, evened=True)), {}


def transformer(featurizer: Featurizer) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from 8-bit images to images x features."""
    formula = FORMULAS[featurizer.name]
    edges = Edges(**featurizer.settings)
    device = featurizer.device
    pixels = GPU_CHUNK_PIXELS if uses_gpu(device) else CHUNK_PIXELS
    rows = max(1, pixels // math.prod(featurizer.encoding.shape[:2]))

    def transform(chunk: np.ndarray) -> np.ndarray:
        images = to_device(chunk.astype(np.float32), device) / 255
        return to_numpy(formula(images, edges))

    return lambda images: in_chunks(transform, images, rows)


def _edges_and_colour(images: Array, edges: Edges) -> Array:
    """Add each cell's mean colour, since edges alone cannot tell red from green, or dark from bright."""
    xp = library(images)
    count, height, width = images.shape[:3]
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
