"""A table's features without writing them out, as a sparse linear spline basis times a small matrix.

Ramps are straight between a column's knots, so a number is a weighted mean of the matrix's rows for the two
knots around it. A category or a missing cell is one row of the matrix.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.sparse import block_diag, csr_array

if TYPE_CHECKING:
    from models.features import Featurizer

CHUNK_ROWS = 4096
CHUNK_COLUMNS = 32  # which are transposed together, and stay in the cache


@dataclass(frozen=True, eq=False)
class Additive:
    """A table's ramps in factored form: `spline_basis(x) @ table` gives the features."""

    table: csr_array  # basis functions x features
    # Where each column's rows start in `table`. Its first is for missing, and then come its knots.
    starts: np.ndarray
    knots: dict[int, np.ndarray]  # of the columns that are not categories

    @classmethod
    def of(cls, featurizer: "Featurizer") -> Self:
        """Factor a featurizer, by applying it to every knot and category of every column."""
        columns = featurizer.encoding.columns
        meanings = featurizer.meanings()
        feature_columns = np.array([each.column for each in meanings])
        knots = {}
        values = []  # of each column, one for each of its basis functions
        for index, column in enumerate(columns):
            if column.type == "category":
                values.append(np.append(np.nan, np.arange(len(column.categories) + 1)))
                continue
            ends = [end for at in np.flatnonzero(feature_columns == index) for end in meanings[at].values]
            knots[index] = np.unique(np.array(ends or [0, 1], np.float32))
            values.append(np.append(np.nan, knots[index]))
        probes = np.zeros((max(map(len, values)), len(columns)), np.float32)
        for index, own in enumerate(values):
            probes[: len(own), index] = own
        features = featurizer(probes).astype(np.float64)
        blocks = [features[: len(own), feature_columns == index] for index, own in enumerate(values)]
        feature_order = np.argsort(np.argsort(feature_columns, kind="stable"))
        table = csr_array(block_diag(blocks))[:, feature_order]
        return cls(table, np.cumsum([0, *map(len, values)], dtype=np.int32), knots)

    def spline_basis(self, x: np.ndarray) -> csr_array:
        """Return the sparse basis, as rows x basis functions. A row's weights for each column add up to 1."""
        width = x.shape[1] + len(self.knots)
        slots = np.empty((len(x), width), np.int32)
        weights = np.ones((len(x), width), np.float32)
        for start in range(0, len(x), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            self._fill(np.asarray(x[rows]), slots[rows], weights[rows])
        index_type = np.int32 if slots.size < 2**31 else np.int64
        starts = np.arange(0, slots.size + 1, width, dtype=index_type)
        return csr_array((weights.ravel(), slots.ravel(), starts), shape=(len(x), self.starts[-1]))

    def linear(self, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """Turn a linear map of the features into the same map of the spline basis, intercepts included."""
        mapped = self.table @ weights
        mapped[: self.starts[1]] += intercepts
        return mapped

    def _fill(self, x: np.ndarray, slots: np.ndarray, weights: np.ndarray) -> None:
        """Write each row's basis functions into `slots`, and their values into `weights`.

        Every column has one slot. After those, every numeric column has a second, for the knot above.
        """
        width = x.shape[1]
        sizes = np.diff(self.starts).astype(np.float32)
        slots[:, :width] = np.fmin(np.fmax(x + 1, 0), sizes - 1)
        slots[:, :width] += self.starts[:-1]
        numeric = list(self.knots)
        for first in range(0, len(numeric), CHUNK_COLUMNS):
            columns = numeric[first : first + CHUNK_COLUMNS]
            # A number's position among its knots counts from 1, and a missing one's is 0.
            positions = np.empty((len(columns), len(x)))
            for position, values, index in zip(positions, x.T[columns], columns, strict=True):
                knots = self.knots[index]
                np.fmax(np.interp(values, knots, np.arange(1.0, len(knots) + 1)), 0, out=position)
            below = positions.astype(np.int32)
            above = np.minimum(below + 1, sizes[columns, None].astype(np.int32) - 1)
            share_above = (positions - below).astype(np.float32)
            uppers = slice(width + first, width + first + len(columns))
            slots[:, columns] = (self.starts[columns, None] + below).T
            slots[:, uppers] = (self.starts[columns, None] + above).T
            weights[:, columns] = (1 - share_above).T
            weights[:, uppers] = share_above.T
