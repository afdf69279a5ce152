"""A table's features without writing them out: each row is a sparse mix of a small table's rows.

Ramps are straight between a column's knots, so a number is a mix of the two knots around it, and a category
or a missing cell is one row of the table.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.sparse import block_diag, csr_array

if TYPE_CHECKING:
    from models.features import Featurizer

CHUNK_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Additive:
    """`mixes(x) @ table` gives the features."""

    table: csr_array
    # Of each column's rows in the table. The first is for missing, and then come its knots.
    starts: np.ndarray
    knots: dict[int, np.ndarray]  # of the columns that are not categories

    @classmethod
    def of(cls, featurizer: "Featurizer") -> Self:
        columns, meanings = featurizer.encoding.columns, featurizer.meanings()
        owners, knots, values = np.array([each.column for each in meanings]), {}, []
        for index, column in enumerate(columns):
            if column.type != "category":
                ends = [value for at in np.flatnonzero(owners == index) for value in meanings[at].values]
                knots[index] = np.unique(np.array(ends or [0, 1], np.float32))
            values.append(np.append(np.nan, knots.get(index, np.arange(len(column.categories) + 1))))
        probes = np.zeros((max(map(len, values)), len(columns)), np.float32)
        for index, own in enumerate(values):
            probes[: len(own), index] = own
        features = featurizer(probes).astype(np.float64)
        blocks = block_diag([features[: len(own), owners == index] for index, own in enumerate(values)])
        in_order = csr_array(blocks)[:, np.argsort(np.argsort(owners, kind="stable"))]
        return cls(in_order, np.cumsum([0, *map(len, values)], dtype=np.int32), knots)

    def spline_basis(self, x: np.ndarray) -> csr_array:
        """The weights of each column add up to 1."""
        width = x.shape[1] + len(self.knots)
        slots, weights = np.empty((len(x), width), np.int32), np.ones((len(x), width), np.float32)
        for start in range(0, len(x), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            self._fill(np.asarray(x[rows]), slots[rows], weights[rows])
        starts = np.arange(0, slots.size + 1, width, dtype=np.int32 if slots.size < 2**31 else np.int64)
        return csr_array((weights.ravel(), slots.ravel(), starts), shape=(len(x), self.starts[-1]))

    def linear(self, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """The same linear map, of the mixes."""
        mapped = self.table @ weights
        mapped[: self.starts[1]] += intercepts
        return mapped

    def _fill(self, x: np.ndarray, slots: np.ndarray, weights: np.ndarray) -> None:
        slots[:, : x.shape[1]] = np.fmin(np.fmax(x + 1, 0), np.diff(self.starts).astype(np.float32) - 1)
        slots[:, : x.shape[1]] += self.starts[:-1]
        for upper, (index, knots) in enumerate(self.knots.items(), x.shape[1]):
            position = np.nan_to_num(np.interp(x[:, index], knots, np.arange(1, len(knots) + 1)))
            below = position.astype(np.int32)
            slots[:, index] = self.starts[index] + below
            slots[:, upper] = self.starts[index] + np.minimum(below + 1, len(knots))
            weights[:, upper] = position - below
            weights[:, index] -= weights[:, upper]
