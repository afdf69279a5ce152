"""The principal directions of public rows' features."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

MAX_ROWS = 20_000
MAX_EXACT_WIDTH = 1500  # above which a randomised SVD is used
FAINTEST = 1e-3  # of the strongest direction's spread


@dataclass(frozen=True, eq=False)
class Directions:
    """A principal component analysis of some rows."""

    centre: np.ndarray
    axes: np.ndarray  # features x directions, from the strongest down
    spreads: np.ndarray  # the rows' deviation along each

    @classmethod
    def of(cls, features: np.ndarray, most: int) -> Self:
        """Find up to `most` principal directions of rows x features, or fewer if the rows vary in fewer."""
        stride = math.ceil(len(features) / MAX_ROWS)
        rows = np.asarray(features[::stride], dtype=np.float64)
        centre = rows.mean(axis=0)
        rows = (rows - centre) / np.sqrt(len(rows))
        if rows.shape[1] <= MAX_EXACT_WIDTH:
            variances, axes = np.linalg.eigh(rows.T @ rows)
            spreads = np.sqrt(variances.clip(min=0))[::-1]
            axes = axes[:, ::-1]
        else:
            from sklearn.utils.extmath import randomized_svd

            _, spreads, transposed = randomized_svd(rows, most, random_state=0)
            axes = transposed.T
        count = int(np.clip(np.count_nonzero(spreads > FAINTEST * spreads[0]), 1, most))
        axes = axes[:, :count]
        # A sign is arbitrary, and teachers on other machines must agree on it.
        signs = np.sign(np.random.default_rng(0).random(len(axes)) @ axes)
        return cls(centre, axes * signs, spreads[:count].clip(min=1e-12))

    def coordinates(self, features: np.ndarray) -> np.ndarray:
        """Return rows x directions. Each coordinate has a deviation of 1 over the public rows."""
        return (features - self.centre) @ (self.axes / self.spreads)

    @functools.cached_property
    def linear_map(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the intercepts that turn features into `coordinates`."""
        weights = self.axes / self.spreads
        return weights, -self.centre @ weights
