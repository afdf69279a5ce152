"""A prior on a linear model's weights, in which each column of a table earns its own variance.

The variances are learned from the same noisy observations as the weights (MacKay 1992), so a column that
shows no signal is shrunk away at no cost in privacy.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from models.features import Featurizer

KIND_SCALES = {"line": 0.73, "bend": 0.4, "flag": 1.0}  # a bend must earn its place against the straight line
ROUNDS, WEIGHT = 3, 3.0


@dataclass(frozen=True, eq=False)
class ColumnPrior:
    kinds: np.ndarray  # of each feature
    groups: np.ndarray  # its column and kind

    @classmethod
    def of(cls, featurizer: Featurizer, width: int) -> Self:
        """Features that are no table's are all alike."""
        meanings = featurizer.meanings()
        kinds = np.array([list(KIND_SCALES).index(each.kind) for each in meanings] or [0] * width)
        columns = np.array([each.column for each in meanings] or [0] * width)
        return cls(kinds, columns * len(KIND_SCALES) + kinds)

    @property
    def scales(self) -> np.ndarray:
        """Features are multiplied by these, so that all their weights start with one variance."""
        return np.array(list(KIND_SCALES.values()))[self.kinds]

    def posterior_mean(
        self,
        observed: np.ndarray,
        slopes: np.ndarray,
        errors: np.ndarray,
        variances: np.ndarray,
        usual: float,
    ) -> np.ndarray:
        """Of w, where observed = slopes @ w + N(0, errors). It also moves `variances`, which are w's prior.

        Those beyond the features, such as an intercept's, stay as they are.
        """
        own = slice(len(self.kinds))
        for _ in range(ROUNDS):
            solved = scipy.linalg.cho_solve(
                scipy.linalg.cho_factor((slopes * variances) @ slopes.T + errors), slopes
            )
            mean = variances * (observed @ solved)
            # Each column leans on the others of its kind.
            determined, squares = (variances * (slopes * solved).sum(axis=0))[own], mean[own] ** 2
            variance = np.full(len(squares), usual)
            for sets in (self.kinds, self.groups):
                size, count = (np.bincount(sets, values)[sets] for values in (squares, determined))
                variance = (size + WEIGHT * variance) / (count + WEIGHT)
            variances[own] = variance
        return mean
