"""The private rows in the coordinates where Newton steps clip, and each unit's gradient there."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from models.features import Featurizer, in_chunks
from models.features.rows import Rows
from pipeline.privacy.units.partition import Cohort, Partition
from pipeline.privacy.vectors import Vectors

CHUNK_ROWS = 2000
SMALL_UNIT = 4  # rows. Up to here, projecting each once is cheaper than projecting their sum in every round


@dataclass(frozen=True, eq=False, repr=False)
class ProjectedRows:
    """The rows are `stored @ matrix`. Without a matrix, they are stored as they are."""

    stored: Any
    matrix: np.ndarray | None
    units: Partition
    scores: Callable[[np.ndarray], np.ndarray]  # given weights for the features, then the intercepts

    @classmethod
    def of(cls, rows: Rows, featurizer: Featurizer, projection: np.ndarray, cohort: Cohort) -> Self:
        if additive := featurizer.additive:
            spline_basis = additive.spline_basis(rows.x)

            def mapped(weights: np.ndarray) -> np.ndarray:
                return additive.linear(weights[:-1], weights[-1]).astype(np.float32)

            return cls(
                spline_basis,
                mapped(projection),
                cohort.units,
                lambda at: (spline_basis @ mapped(at)).astype(np.float64),
            )

        def linear(features: np.ndarray, weights: np.ndarray, **infinities: int) -> np.ndarray:
            narrow = weights.astype(np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                return np.nan_to_num(features @ narrow[:-1] + narrow[-1], **infinities)  # type: ignore[call-overload]

        def projected(features: np.ndarray) -> np.ndarray:
            # A row that overflows is left out, by what that row holds alone.
            return linear(features, projection, posinf=0, neginf=0).clip(-1e6, 1e6)

        stored = in_chunks(projected, rows.features, CHUNK_ROWS) if len(rows) else projected(rows.features)
        return cls(stored, None, cohort.units, lambda at: linear(rows.features, at).astype(np.float64))

    def gradients(self, errors: np.ndarray) -> Vectors:
        """Each unit's, over all its rows."""
        units = self.units
        summing = units.summing(np.ones(len(errors)))
        large = np.flatnonzero(units.sizes > SMALL_UNIT)
        squares = np.zeros(len(units))
        for owners, rows, products in self._small_units:
            squares[owners] = np.einsum("uic,uij,ujc->u", errors[rows], products, errors[rows]).clip(min=0)
        for column in errors.T if len(large) else ():
            weighted = units.summing(column.astype(np.float32))
            for chunk in _chunks(large):
                totals = self._projected(weighted[chunk] @ self.stored)
                squares[chunk] += np.einsum("ij,ij->i", totals, totals, dtype=np.float64)

        def weighted_sum(weights: np.ndarray) -> np.ndarray:
            # In 64 bits and in the units' own order, so that rounding neither adds to a unit's reach nor
            # depends on the order of the file.
            scaled = errors * (weights @ summing)[:, None]
            total = np.zeros((self.stored.shape[1], errors.shape[1]))
            for rows in _chunks(units.rows):
                total += self.stored[rows].T @ scaled[rows]
            return total if self.matrix is None else self.matrix.T @ total

        # The margin covers the rounding of a unit's own sum in 32 bits.
        return Vectors(
            np.sqrt(squares) * (1 + 1e-4),
            weighted_sum,
            (self._projected(self.stored[:0]).shape[1], errors.shape[1]),
        )

    @functools.cached_property
    def _small_units(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each size: the units, their rows, and the inner products of each unit's rows."""
        found = []
        for size in range(1, SMALL_UNIT + 1):
            owners = np.flatnonzero(self.units.sizes == size)
            rows, products = self.units.rows[self.units.starts[owners, None] + np.arange(size)], []
            for chunk in _chunks(rows) if len(rows) else ():
                projected = self._projected(self.stored[chunk.ravel()]).reshape(len(chunk), size, -1)
                # In 64 bits where the errors of a unit's rows can cancel.
                wide = projected.astype(np.float64) if size > 1 else projected
                products.append(np.vecdot(wide[:, :, None], wide[:, None]))
            found += [(owners, rows, np.concatenate(products))] if products else []
        return found

    def _projected(self, stored: Any) -> np.ndarray:
        return stored if self.matrix is None else stored.toarray() @ self.matrix


def _chunks(indices: np.ndarray) -> list[np.ndarray]:
    return np.split(indices, range(CHUNK_ROWS, len(indices), CHUNK_ROWS))
