"""The public pool as a nearest-neighbour graph, on which classes show up as clusters."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import scipy.sparse

from pipeline.pate.semi_supervised.neighbours import nearest
from pipeline.storage.files import read_array

NEIGHBOURS = 10
COMPONENTS = 60
WALK_DIVISOR = 3  # a walk along the graph lasts rows / (WALK_DIVISOR x answers) steps, on average
MAX_STEPS = 150


@dataclass(frozen=True, eq=False)
class PoolGraph:
    """Links each row of the pool to its nearest neighbours."""

    adjacency: scipy.sparse.csr_array  # symmetric, normalised by degree
    embedding: np.ndarray  # the rows' leading principal components

    @classmethod
    def of(cls, features: np.ndarray, nb_classes: int, *, strongest_first: bool = False) -> Self:
        """Build the graph of `features`, rows x features.

        With `strongest_first`, the features are taken to be principal components already.
        """
        adjacency = _adjacency(nearest(features, min(NEIGHBOURS, len(features) - 1)))
        count = max(COMPONENTS, nb_classes)
        if strongest_first:
            return cls(adjacency, features[:, :count])
        return cls(adjacency, _principal_components(features, count))

    def diffused(self, values: np.ndarray, nb_answers: int) -> np.ndarray:
        """Mix each row's `values` with those around it. With fewer answers, each must reach further.

        The result is the sum over steps k of ((1 - decay) adjacency)^k values, cut short. Like `values`, it
        has one row for each row of the pool.
        """
        decay = float(np.clip(WALK_DIVISOR * nb_answers / len(values), 0.01, 0.2))
        values = np.ascontiguousarray(values, dtype=np.float32)
        mixed = values
        onward = self.adjacency * np.float32(1 - decay)
        for _ in range(min(MAX_STEPS, math.ceil(4 / decay))):
            mixed = onward @ mixed + values
        return mixed

    def save(self, folder: Path) -> None:
        scipy.sparse.save_npz(folder / "adjacency.npz", self.adjacency, compressed=False)
        np.save(folder / "embedding.npy", self.embedding)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(scipy.sparse.load_npz(folder / "adjacency.npz"), read_array(folder / "embedding.npy"))


def _adjacency(neighbours: np.ndarray) -> scipy.sparse.csr_array:
    """Return the normalised adjacency matrix of `neighbours`, which is rows x ranks.

    A link weighs 1 / its rank, from each of its ends, since the far ones are those that cross classes.
    """
    size, count = neighbours.shape
    weights = np.tile(1 / np.arange(1, count + 1, dtype=np.float32), size)
    starts = np.arange(0, neighbours.size + 1, count)
    links = scipy.sparse.csr_array((weights, neighbours.ravel(), starts), shape=(size, size))
    links = links + links.T
    scale = scipy.sparse.diags_array(links.sum(axis=1) ** -0.5)
    return (scale @ links @ scale).tocsr()


def _principal_components(features: np.ndarray, count: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    left, singular_values, _ = randomized_svd(features - features.mean(axis=0), count, random_state=0)
    return left * singular_values
