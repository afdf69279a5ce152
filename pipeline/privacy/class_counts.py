"""Noisy counts of the private rows, and how much of a unit with many rows to use."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.privacy.vectors import Vectors, in_cells

CAPS = 2 ** np.arange(13)
SIGNIFICANT = 3.5  # deviations


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """Two noisy histograms: the units' sizes (sensitivity 1), and the classes (sensitivity `cap`)."""

    cap: int  # the most rows that a unit counts for
    class_rows: np.ndarray
    rows_per_unit: float

    @classmethod
    def taken(cls, cohort: Cohort, sums: NoisySums, y: np.ndarray | None = None, nb_classes: int = 1) -> Self:
        """With no classes in `y`, all the rows count as one."""
        y = np.zeros(len(cohort.y), np.int64) if y is None else y
        cap, units, share = 1, 0.0, 0.5 if cohort.has_groups else 1.0
        if cohort.has_groups:
            sizes = np.searchsorted(CAPS, cohort.units.sizes).clip(max=len(CAPS) - 1)
            ones = Vectors.of_cells(sizes[:, None], len(CAPS))
            counts, deviation = sums.take(ones, bound=1, share=share)
            # Only sizes that are common enough to see: each doubling of the cap adds noise.
            seen = counts > SIGNIFICANT * deviation
            cap, units = int(CAPS[seen].max(initial=1)), counts[seen].sum()
        classes = in_cells(y[:, None], np.ones(len(y)), nb_classes)
        by_class = Vectors.of_sparse(cohort.units.summing(row_weights(cohort, cap)) @ classes)
        counts, deviation = sums.take(by_class, bound=cap, share=share)
        # A count that is lost in the noise is more likely small than nothing.
        counts = np.maximum(counts, min(deviation, max(1, counts.sum()) / (10 * len(counts))))
        return cls(cap, counts, float(np.clip(counts.sum() / units, 1, cap)) if units else 1.0)

    @property
    def rows(self) -> float:
        return float(self.class_rows.sum())

    @property
    def l2_bound(self) -> float:
        """How much longer than one row's vector a large unit's is, when its rows err independently."""
        return math.sqrt(self.cap)


def row_weights(cohort: Cohort, cap: int) -> np.ndarray:
    """Every row counts in full up to the cap. Giving each unit 1 in all would undercount the sickest."""
    weights, sizes = np.zeros(len(cohort.y)), cohort.units.sizes
    weights[cohort.units.rows] = np.repeat(cap / np.maximum(sizes, cap), sizes)
    return weights


def unit_vectors(cohort: Cohort, values: np.ndarray, weights: np.ndarray) -> Vectors:
    """Each unit's weighted sum of its rows' values."""
    return Vectors.of(cohort.units.summing(weights) @ np.nan_to_num(values, posinf=0, neginf=0))
