"""Fixed features. A row's features depend on that row and on the public pool's mean, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from models.features.gradients import gradient_histograms, stroke_histograms
from pipeline.files import read_array, read_json, write_json

# Each maps float32 images, from 0 to 1, to one vector each.
FEATURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "strokes": stroke_histograms,
    "gradients": gradient_histograms,
    "none": lambda images: images.reshape(len(images), -1),
}
CHUNK_ROWS = 128  # keeps the working arrays small


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


@dataclass(frozen=True, eq=False)
class Featurizer:
    name: str
    pool_mean: np.ndarray

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Unit vectors for uint8 images."""
        if len(images) == 0:
            return np.empty((0, len(self.pool_mean)), dtype=np.float32)
        return self.centre(_uncentred(self.name, images))

    def centre(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows(vectors - self.pool_mean)


@dataclass(frozen=True, eq=False)
class PublicFeatures:
    featurizer: Featurizer
    pool: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, name: str, pool: np.ndarray, test: np.ndarray) -> Self:
        vectors = _uncentred(name, pool)
        featurizer = Featurizer(name, vectors.mean(axis=0, dtype=np.float64).astype(np.float32))
        return cls(featurizer, featurizer.centre(vectors), featurizer(test))

    def save(self, folder: Path) -> None:
        write_json(folder / "features.json", {"name": self.featurizer.name})
        for name, array in (("mean", self.featurizer.pool_mean), ("pool", self.pool), ("test", self.test)):
            np.save(folder / f"{name}.npy", array)

    @classmethod
    def load(cls, folder: Path) -> Self:
        mean, pool, test = (read_array(folder / f"{name}.npy") for name in ("mean", "pool", "test"))
        return cls(Featurizer(read_json(folder / "features.json")["name"], mean), pool, test)


def _uncentred(name: str, images: np.ndarray) -> np.ndarray:
    chunks = (images[start : start + CHUNK_ROWS] for start in range(0, len(images), CHUNK_ROWS))
    return np.concatenate([unit_rows(FEATURES[name](chunk.astype(np.float32) / 255)) for chunk in chunks])
