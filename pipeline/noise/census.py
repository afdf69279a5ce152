"""Noisy counts of the private rows, and how much of a unit with many rows to use."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pipeline.noise.sums import NoisySums
from pipeline.noise.vectors import Vectors, in_cells
from pipeline.units.partition import Partition

CAPS = 2 ** np.arange(13)
SIGNIFICANT = 3.5  # deviations


@dataclass(frozen=True, eq=False)
class Cohort:
    """The private rows that a mechanism may use, by unit. A row that no unit lists takes no part."""

    units: Partition
    y: np.ndarray = field(repr=False)
    nb_classes: int
    has_groups: bool  # whether a unit may have several rows. It comes from the flags

    @property
    def classes(self) -> np.ndarray:
        """A number's rows are all of one class."""
        return self.y if self.nb_classes > 1 else np.zeros(len(self.y), np.int64)

    def vectors(self, values: np.ndarray, weights: np.ndarray) -> Vectors:
        """Each unit's weighted sum of its rows' values."""
        finite = np.nan_to_num(values, posinf=0, neginf=0)
        return Vectors.of(self.units.summing(weights) @ finite)


@dataclass(frozen=True, eq=False)
class Census:
    cap: int  # the most rows that a unit counts for
    class_rows: np.ndarray
    rows_per_unit: float

    @classmethod
    def taken(cls, cohort: Cohort, sums: NoisySums) -> Self:
        cap, units, share = 1, 0.0, 0.5 if cohort.has_groups else 1.0
        if cohort.has_groups:
            sizes = np.searchsorted(CAPS, cohort.units.sizes).clip(max=len(CAPS) - 1)
            ones = Vectors.of_cells(sizes[:, None], len(CAPS))
            counts, deviation = sums.take(ones, bound=1, share=share)
            # Only sizes that are common enough to see: each doubling of the cap adds noise.
            seen = counts > SIGNIFICANT * deviation
            cap, units = int(CAPS[seen].max(initial=1)), counts[seen].sum()
        classes = in_cells(cohort.classes[:, None], np.ones(len(cohort.y)), cohort.nb_classes)
        by_class = Vectors.of_sparse(cohort.units.summing(row_weights(cohort, cap)) @ classes)
        counts, deviation = sums.take(by_class, bound=cap, share=share)
        # A count that is lost in the noise is more likely small than nothing.
        counts = np.maximum(counts, min(deviation, max(1, counts.sum()) / (10 * len(counts))))
        return cls(cap, counts, float(np.clip(counts.sum() / units, 1, cap)) if units else 1.0)

    @property
    def rows(self) -> float:
        return float(self.class_rows.sum())

    @property
    def reach(self) -> float:
        """How much longer than one row's vector a large unit's is, when its rows err independently."""
        return math.sqrt(self.cap)


def row_weights(cohort: Cohort, cap: int) -> np.ndarray:
    """Every row counts in full up to the cap. Giving each unit 1 in all would undercount the sickest."""
    weights, sizes = np.zeros(len(cohort.y)), cohort.units.sizes
    weights[cohort.units.rows] = np.repeat(cap / np.maximum(sizes, cap), sizes)
    return weights
