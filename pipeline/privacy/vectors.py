"""Contributors' vectors: what a noisy sum adds up, on one machine or across sites."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import scipy

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False, repr=False)
class Vectors:
    """One vector for each contributor (a unit or a teacher), which need not all be in memory."""

    lengths: np.ndarray  # at least each one's true length
    weighted_sum: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, ...]  # of each one

    def clipped_sum(self, bound: float) -> np.ndarray:
        """Add the vectors up, each scaled down to a length of at most `bound`.

        One whose length is not a number adds nothing, or it would show in the whole sum.

        >>> Vectors.of(np.array([[3.0, 4.0], [0.1, 0.0]])).clipped_sum(bound=1).round(2).tolist()
        [0.7, 0.8]
        """
        lengths = np.nan_to_num(self.lengths, nan=np.inf, posinf=np.inf)
        return self.weighted_sum(bound / np.maximum(lengths, bound))

    @classmethod
    def of(cls, vectors: np.ndarray) -> Self:
        """Wrap an array whose first axis runs over the contributors."""
        lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=tuple(range(1, vectors.ndim))))
        return cls(
            lengths, lambda weights: np.tensordot(weights, np.nan_to_num(vectors), 1), vectors.shape[1:]
        )

    @classmethod
    def already_clipped(cls, total: np.ndarray) -> Self:
        """Wrap the sum of vectors that the caller clipped one by one, as they are too many to hold."""
        return cls(np.zeros(1), lambda _: total, total.shape)

    @classmethod
    def of_sparse(cls, vectors: "csr_array") -> Self:
        """Wrap a sparse matrix, contributors x values."""
        lengths = np.sqrt((vectors * vectors).sum(axis=1))
        return cls(lengths, lambda weights: weights @ vectors, vectors.shape[1:])

    @classmethod
    def of_cells(cls, cells: np.ndarray, width: int) -> Self:
        """Make vectors of this width, in which each contributor adds 1 to each cell in its row of `cells`."""
        return cls.of_sparse(in_cells(cells, np.ones(cells.shape), width))


def in_cells(cells: np.ndarray, amounts: np.ndarray, width: int) -> "csr_array":
    """Return the sparse matrix, rows x `width`, in which each row has its `amounts` in its `cells`."""
    starts = np.arange(len(cells) + 1) * cells.shape[1]
    return scipy.sparse.csr_array((amounts.ravel(), cells.ravel(), starts), (len(cells), width))


class Noisy(NamedTuple):
    """A noisy sum, and the standard deviation of the noise in each of its values."""

    total: np.ndarray
    deviation: float


def nearest_with_total(counts: np.ndarray, variances: np.ndarray, total: float) -> np.ndarray:
    """Return the likeliest true counts behind noisy ones, given their `total` and that none is below 0.

    >>> nearest_with_total(np.array([70.0, 40.0, -20.0]), np.ones(3), 100).tolist()
    [65.0, 35.0, 0.0]
    """
    if total <= 0:
        return np.zeros(len(counts))
    is_free = np.ones(len(counts), bool)
    while True:
        shift = (total - counts[is_free].sum()) / variances[is_free].sum()
        shifted = np.where(is_free, counts + shift * variances, 0)
        if shifted.min() >= 0:
            return shifted
        is_free &= shifted > 0
