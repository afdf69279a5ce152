"""The public pool as a nearest-neighbour graph, on which classes show up as clusters."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import eigsh

NEIGHBOURS = 10
EIGENVECTORS = 60
BLOCK_CELLS = 4_000_000  # of the similarity matrix, held at one time


@dataclass(frozen=True, eq=False)
class PoolGraph:
    adjacency: scipy.sparse.csr_array  # symmetric, normalised by degree
    embedding: np.ndarray  # its leading eigenvectors, the smoothest first

    @classmethod
    def of(cls, features: np.ndarray, nb_classes: int) -> Self:
        adjacency = _adjacency(_nearest(features, min(NEIGHBOURS, len(features) - 1)))
        return cls(adjacency, _eigenvectors(adjacency, max(EIGENVECTORS, 2 * nb_classes)))

    def save(self, folder: Path) -> None:
        scipy.sparse.save_npz(folder / "adjacency.npz", self.adjacency, compressed=False)
        np.save(folder / "embedding.npy", self.embedding)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(scipy.sparse.load_npz(folder / "adjacency.npz"), np.load(folder / "embedding.npy"))


def _nearest(features: np.ndarray, count: int) -> np.ndarray:
    """Each row's nearest others, by Euclidean distance."""
    nearest = np.empty((len(features), count), dtype=np.int64)
    block = max(1, BLOCK_CELLS // len(features))
    features = features - features.mean(axis=0)
    half_norms = np.sum(features**2, axis=1) / 2
    for start in range(0, len(features), block):
        similarity = features[start : start + block] @ features.T
        similarity -= half_norms
        np.fill_diagonal(similarity[:, start:], -np.inf)
        nearest[start : start + block] = np.argpartition(similarity, -count, axis=1)[:, -count:]
    return np.sort(nearest, axis=1)


def _adjacency(nearest: np.ndarray) -> scipy.sparse.csr_array:
    size, count = nearest.shape
    starts = np.arange(0, nearest.size + 1, count)
    links = scipy.sparse.csr_array(
        (np.ones(nearest.size, np.float32), nearest.ravel(), starts), shape=(size, size)
    )
    links = links.maximum(links.T)
    scale = scipy.sparse.diags_array(links.sum(axis=1) ** -0.5)
    return (scale @ links @ scale).tocsr()


def _eigenvectors(adjacency: scipy.sparse.csr_array, count: int) -> np.ndarray:
    size = adjacency.shape[0]
    if size <= 4 * count:
        vectors = np.linalg.eigh(adjacency.toarray()).eigenvectors[:, -count:]
    else:
        start = np.random.default_rng(0).standard_normal(size)
        vectors = eigsh(adjacency.astype(np.float64), count, which="LA", v0=start, tol=1e-4)[1]
    return np.ascontiguousarray(vectors[:, ::-1], dtype=np.float32)
